"""Copies the blocks of prompts to the disk as they are computed, so that little is left to do at an unload."""

import logging
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from ollama_native.engine.cache import PrefixCache, Slot
from ollama_native.engine.saved.blocks import Blocks, Disk, in_background, state_chain
from ollama_native.engine.sequence import Sequence

log = logging.getLogger(__name__)

BATCH_BYTES = 48 * 2**20
"""A batch ends with the block that reaches this. That bounds both a step's delay and the memory on its way out."""


@dataclass(eq=False)
class _Save:
    tokens: list[int]
    chain: list[bytes]
    states: deque[int]
    """After how many blocks a recurrent state is still to be saved. No errand touches this."""
    missing: deque[int] | None = None
    """The indices of the blocks that the disk lacks, once it has been asked."""


_Batch = list[tuple[_Save, list[bytes], int, bytes]]
"""Whose file it is, its chain and index, and its content."""


class Saver:
    """One errand runs at a time, and has the saves to itself meanwhile."""

    def __init__(self, blocks: Blocks, cache: PrefixCache) -> None:
        self._blocks = blocks
        self._cache = cache
        self._saves: dict[Slot, _Save] = {}
        self._errand: Future[None] | None = None

    def begin(self, sequence: Sequence, slot: Slot, chain: list[bytes], states: list[int]) -> None:
        """Save what the slot holds of the sequence's present tokens, or comes to hold."""
        if not chain:
            return
        if last := self._saves.get(slot):
            # These lie behind the place from which the sequence goes on, so it would not ask for them itself.
            states = [*states, *(count for count in last.states if chain[:count] == last.chain[:count])]
        self._saves[slot] = _Save(sequence.tokens.copy(), chain, deque(sorted(set(states))))

    def advance(self) -> bool:
        """Never waits. False if there is nothing to do until more is computed."""
        if self._errand and not self._errand.done():
            return True
        if self._errand and (error := self._errand.exception()):
            return self._give_up(error)
        self._saves = {
            slot: save for slot, save in self._saves.items() if save.missing is None or save.missing or save.states
        }
        new = [save for save in self._saves.values() if save.missing is None]
        try:
            batch = self._export()
        except (MemoryError, RuntimeError) as failure:
            return self._give_up(failure)
        self._errand = in_background(partial(_run, self._blocks.disk, batch, new)) if batch or new else None
        return self._errand is not None

    def _give_up(self, error: BaseException) -> bool:
        log.warning("prompts were not saved: %r", error)
        self._saves, self._errand = {}, None
        return False

    def _export(self) -> _Batch:
        batch: _Batch = []
        room = BATCH_BYTES
        for slot, save in self._saves.items():
            while room > 0 and (file := self._next_state(slot, save) or self._next_block(slot, save)):
                batch.append((save, *file))
                room -= len(file[-1])
        return batch

    def _next_block(self, slot: Slot, save: _Save) -> tuple[list[bytes], int, bytes] | None:
        if not save.missing or not self._holds(slot, save, save.missing[0]):
            return None
        stop = self._blocks.stop(index := save.missing.popleft())
        # Prompts with a common prefix lack the same blocks.
        for other in self._saves.values():
            if other.missing and other.chain[other.missing[0]] == save.chain[index]:
                other.missing.popleft()
        return save.chain, index, self._blocks.cells.export_cells(slot.id, stop - self._blocks.block_tokens, stop)

    def _next_state(self, slot: Slot, save: _Save) -> tuple[list[bytes], int, bytes] | None:
        """A state follows all of its blocks."""
        while save.states and save.missing is not None and self._holds(slot, save, (count := save.states[0]) - 1):
            if save.missing and save.missing[0] < count:
                break
            save.states.popleft()
            if checkpoint := self._cache.checkpoint_at(slot, self._blocks.stop(count - 1)):
                return state_chain(save.chain, count), count, bytes(checkpoint)
        return None

    def _holds(self, slot: Slot, save: _Save, index: int) -> bool:
        stop = self._blocks.stop(index)
        return len(slot.tokens) >= stop and slot.tokens[:stop] == save.tokens[:stop]


def _run(disk: Disk, batch: _Batch, new: list[_Save]) -> None:
    refused = set()
    for save, chain, index, state in batch:
        if save not in refused and not disk.write(chain, index, state):
            refused.add(save)
            save.missing = deque()
    for save in new:
        save.missing = deque(disk.use(save.chain))
