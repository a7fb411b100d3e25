"""Copies the blocks of prompts to the disk as they are computed, so that little is left to do at an unload."""

import logging
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from ollama_native.engine.cache import Slot
from ollama_native.engine.saved.blocks import Blocks, in_background
from ollama_native.engine.sequence import Sequence

log = logging.getLogger(__name__)

BATCH_BYTES = 48 * 2**20
"""A batch ends with the block that reaches this. That bounds both a step's delay and the memory on its way out."""


@dataclass(eq=False)
class _Save:
    tokens: list[int]
    chain: list[bytes]
    missing: deque[int] | None = None
    """The indices of the blocks that the disk lacks, once it has been asked."""


_Batch = list[tuple[_Save, int, bytes]]


class Saver:
    """One errand runs at a time, and has the saves to itself meanwhile."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._saves: dict[Slot, _Save] = {}
        self._errand: Future[None] | None = None

    def begin(self, sequence: Sequence, slot: Slot, chain: list[bytes]) -> None:
        """Save what the slot holds of the sequence's present tokens, or comes to hold."""
        if chain:
            self._saves[slot] = _Save(sequence.tokens.copy(), chain)

    def advance(self) -> bool:
        """Never waits. False if there is nothing to do until more is computed."""
        if self._errand and not self._errand.done():
            return True
        if self._errand and (error := self._errand.exception()):
            return self._give_up(error)
        self._saves = {slot: save for slot, save in self._saves.items() if save.missing is None or save.missing}
        new = [save for save in self._saves.values() if save.missing is None]
        try:
            batch = self._export()
        except (MemoryError, RuntimeError) as failure:
            return self._give_up(failure)
        self._errand = in_background(partial(self._run, batch, new)) if batch or new else None
        return self._errand is not None

    def _give_up(self, error: BaseException) -> bool:
        log.warning("prompts were not saved: %r", error)
        self._saves, self._errand = {}, None
        return False

    def _export(self) -> _Batch:
        batch: _Batch = []
        room = BATCH_BYTES
        for slot, save in self._saves.items():
            while save.missing and room > 0 and self._holds(slot, save, save.missing[0]):
                stop = self._blocks.stop(index := save.missing.popleft())
                state = self._blocks.cells.export_cells(slot.id, stop - self._blocks.block_tokens, stop)
                batch.append((save, index, state))
                room -= len(state)
                # Prompts with a common prefix lack the same blocks.
                for other in self._saves.values():
                    if other.missing and other.chain[other.missing[0]] == save.chain[index]:
                        other.missing.popleft()
        return batch

    def _holds(self, slot: Slot, save: _Save, index: int) -> bool:
        stop = self._blocks.stop(index)
        return len(slot.tokens) >= stop and slot.tokens[:stop] == save.tokens[:stop]

    def _run(self, batch: _Batch, new: list[_Save]) -> None:
        refused = set()
        for save, index, state in batch:
            if save not in refused and not self._blocks.disk.write(save.chain, index, state):
                refused.add(save)
                save.missing = deque()
        for save in new:
            save.missing = deque(self._blocks.disk.use(save.chain))
