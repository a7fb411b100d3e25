"""Fills slots from the disk, while the sequences that are not waiting for it go on."""

import time
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from ollama_native.engine.cache import PrefixCache, Slot
from ollama_native.engine.saved.blocks import Blocks, in_background
from ollama_native.engine.saved.saving import Saver
from ollama_native.engine.sequence import Sequence

TURN_S = 0.1
"""How long a step may be held up, which is how often others get a token meanwhile."""
PATIENCE_S = 5.0
"""A block that takes longer to come is computed instead."""
READ_AHEAD_BLOCKS = 3


@dataclass(eq=False)
class _Restore:
    slot: Slot
    chain: list[bytes]
    reads: deque[Future[bytes | None]] = field(default_factory=deque)
    """Of the block that the slot's next token is in, and of those after it."""
    moved_at: float = field(default_factory=time.monotonic)


class Restorer:
    def __init__(self, blocks: Blocks, cache: PrefixCache, saver: Saver) -> None:
        """The `saver` gets each sequence afterwards, when a damaged block is gone and so can be written anew."""
        self._blocks = blocks
        self._cache = cache
        self._saver = saver
        self._restores: dict[Sequence, _Restore] = {}

    def __contains__(self, sequence: Sequence) -> bool:
        return sequence in self._restores

    def begin(self, sequence: Sequence, slot: Slot) -> None:
        restore = self._restores[sequence] = _Restore(slot, self._blocks.chain(sequence))
        # Most prompts are not there, so one block is asked for at first.
        if not self._read_ahead(sequence, restore, 1):
            self.end(sequence)

    def end(self, sequence: Sequence) -> None:
        if restore := self._restores.pop(sequence, None):
            self._saver.begin(sequence, restore.slot, restore.chain)

    def advance(self) -> None:
        """Take the blocks that come within a turn."""
        deadline = time.monotonic() + TURN_S
        while self._restores and (left_s := deadline - time.monotonic()) > 0:
            wait([restore.reads[0] for restore in self._restores.values()], left_s, FIRST_COMPLETED)
            for sequence, restore in list(self._restores.items()):
                if time.monotonic() > deadline:
                    break
                if restore.reads[0].done() and not self._take(sequence, restore):
                    self.end(sequence)
        for sequence, restore in list(self._restores.items()):
            if not restore.reads[0].done() and time.monotonic() - restore.moved_at > PATIENCE_S:
                self.end(sequence)

    def _take(self, sequence: Sequence, restore: _Restore) -> bool:
        """False if no more is to be had."""
        with suppress(MemoryError, RuntimeError):  # The tokens can still be computed.
            if (state := restore.reads.popleft().result()) and self._import(sequence, restore, state):
                restore.moved_at = time.monotonic()
                return self._read_ahead(sequence, restore, READ_AHEAD_BLOCKS)
        return False

    def _import(self, sequence: Sequence, restore: _Restore, state: bytes) -> bool:
        slot, index = restore.slot, self._next_block(restore)
        # The last token is always evaluated, for its logits.
        stop = min(self._blocks.stop(index), len(sequence.tokens) - 1)
        while not self._blocks.cells.import_cells(slot.id, state, stop):
            if self._cache.free_cells() >= self._blocks.block_tokens:
                # It had room, so it is not for this cache after all.
                in_background(partial(self._blocks.disk.discard, restore.chain, index))
                return False
            if not self._cache.evict():
                return False
        self._cache.extend(slot, sequence.tokens[len(slot.tokens) : stop])
        return True

    def _read_ahead(self, sequence: Sequence, restore: _Restore, count: int) -> bool:
        """False if there is nothing left to read."""
        if len(restore.slot.tokens) >= len(sequence.tokens) - 1:
            return False
        first = self._next_block(restore)
        for index in range(first + len(restore.reads), min(first + count, len(restore.chain))):
            restore.reads.append(in_background(partial(self._blocks.disk.read, restore.chain, index)))
        return bool(restore.reads)

    def _next_block(self, restore: _Restore) -> int:
        return len(restore.slot.tokens) // self._blocks.block_tokens
