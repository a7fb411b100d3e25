"""What the disk has of one prompt, on its way into a slot."""

from collections import deque
from concurrent.futures import Future
from functools import partial
from typing import Any

from ollama_native.engine.cache import CHECKPOINT_TAILS_TOKENS, PrefixCache, Slot
from ollama_native.engine.saved.blocks import Blocks, Disk, in_background, state_chain
from ollama_native.engine.sequence import Sequence

READ_AHEAD_BLOCKS = 3


class Transfer:
    """Each block is of use as soon as it has come."""

    def __init__(self, blocks: Blocks, cache: PrefixCache, sequence: Sequence, slot: Slot) -> None:
        self.slot = slot
        self.chain = blocks.chain(sequence)
        self.awaited: deque[Future[Any]] = deque()
        """The first is what `take` needs. Once there is none, the transfer is over."""
        self._blocks = blocks
        self._cache = cache
        self._tokens = sequence.tokens
        # The last token is always evaluated, for its logits.
        self._goal = min(len(self.chain) * blocks.block_tokens, len(sequence.tokens) - 1)
        self._discarding = False

    def start(self) -> None:
        # Most prompts are not there, so one block is asked for at first.
        self._read_ahead(1)

    def take(self) -> None:
        result = self.awaited.popleft().result()
        if result is None or self._discarding:
            self.awaited.clear()
        else:
            self._take(result)

    def finish(self) -> list[int]:
        """After how many blocks a recurrent state is to be saved, in rising order."""
        return []

    def _take(self, result: Any) -> None:
        index = self._position // self._blocks.block_tokens
        stop = min(self._blocks.stop(index), self._goal)
        while not self._blocks.cells.import_cells(self.slot.id, result, stop):
            if self._cache.free_cells() >= self._blocks.block_tokens:
                # It had room, so it is not for this cache after all.
                self._discard(self.chain, index)
                return
            if not self._cache.evict():
                self.awaited.clear()
                return
        self._keep(stop)
        self._read_ahead(READ_AHEAD_BLOCKS)

    @property
    def _position(self) -> int:
        return len(self.slot.tokens) + self.slot.staged

    def _keep(self, stop: int) -> None:
        self._cache.extend(self.slot, self._tokens[len(self.slot.tokens) : stop])

    def _read_ahead(self, count: int) -> None:
        if self._position < self._goal:
            first, last = (position // self._blocks.block_tokens for position in (self._position, self._goal - 1))
            for index in range(first + len(self.awaited), min(first + count, last + 1)):
                self.awaited.append(in_background(partial(self._blocks.disk.read, self.chain, index)))

    def _discard(self, chain: list[bytes], index: int) -> None:
        """It is waited for, or the saver might still find the file and not write it anew."""
        self._discarding = True
        self.awaited = deque([in_background(partial(self._blocks.disk.discard, chain, index))])


class RecurrentTransfer(Transfer):
    """Looks for the last saved state, stages the blocks before it, and then takes the state."""

    _shared: int | None = None
    """How many blocks the disk has of the prompt, once it has been asked."""

    def start(self) -> None:
        first, last = (position // self._blocks.block_tokens for position in (self._position, self._goal))
        if first < last:
            self.awaited.append(in_background(partial(_survey, self._blocks.disk, self.chain[:last], first)))

    def finish(self) -> list[int]:
        self._cache.unstage(self.slot)
        # As for the cache's own checkpoints: near the prompt's end, and where it leaves a known one.
        size = self._blocks.block_tokens
        places = {*self.slot.stops, *(len(self._tokens) - tail for tail in CHECKPOINT_TAILS_TOKENS)}
        counts = {self._shared or 0, *(min(place // size, len(self.chain)) for place in places)}
        ahead = sorted(count for count in counts if count * size > len(self.slot.tokens))
        for count in ahead:
            self._cache.keep_fork(self.slot, count * size)
        return ahead

    def _take(self, result: Any) -> None:
        if self._shared is None:
            self._shared, count = result
            self._goal = count * self._blocks.block_tokens
            self._read_ahead(READ_AHEAD_BLOCKS)
        elif self._position < self._goal:
            super()._take(result)
        elif self._blocks.cells.import_state(self.slot.id, result, self._goal):
            self._cache.settle(self.slot, self._tokens[len(self.slot.tokens) : self._goal])
        else:
            self.slot.staged = 0
            self._cache.truncate(self.slot, 0)
            self._discard(*self._state_file())

    def _keep(self, stop: int) -> None:
        self.slot.staged = stop - len(self.slot.tokens)
        if stop == self._goal:
            self.awaited.append(in_background(partial(self._blocks.disk.read, *self._state_file())))

    def _state_file(self) -> tuple[list[bytes], int]:
        count = self._goal // self._blocks.block_tokens
        return state_chain(self.chain, count), count


def _survey(disk: Disk, chain: list[bytes], first: int) -> tuple[int, int]:
    """How many blocks there are without a gap after `first`, and after how many of them the last state is, or 0."""
    shared = next((index for index in range(first, len(chain)) if not disk.has(chain, index)), len(chain))
    for count in range(shared, first, -1):
        if disk.has(with_state := state_chain(chain, count), count):
            disk.use(with_state)
            return shared, count
    return shared, 0
