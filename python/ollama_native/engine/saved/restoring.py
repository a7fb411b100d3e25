"""Fills slots from the disk, while the sequences that are not waiting for it go on."""

import time
from concurrent.futures import FIRST_COMPLETED, wait

from ollama_native.engine.cache import PrefixCache, Slot
from ollama_native.engine.saved.blocks import Blocks
from ollama_native.engine.saved.saving import Saver
from ollama_native.engine.saved.transfers import RecurrentTransfer, Transfer
from ollama_native.engine.sequence import Sequence

TURN_S = 0.1
"""How long a step may be held up, which is how often others get a token meanwhile."""
PATIENCE_S = 5.0
"""A block that takes longer to come is computed instead."""


class Restorer:
    def __init__(self, blocks: Blocks, cache: PrefixCache, saver: Saver) -> None:
        """The `saver` gets each sequence afterwards, when a damaged block is gone and so can be written anew."""
        self._blocks = blocks
        self._cache = cache
        self._saver = saver
        self._transfers: dict[Sequence, Transfer] = {}
        self._moved_at: dict[Sequence, float] = {}

    def __contains__(self, sequence: Sequence) -> bool:
        return sequence in self._transfers

    def begin(self, sequence: Sequence, slot: Slot) -> None:
        kind = RecurrentTransfer if self._blocks.recurrent else Transfer
        transfer = self._transfers[sequence] = kind(self._blocks, self._cache, sequence, slot)
        transfer.start()
        self._moved(sequence)

    def end(self, sequence: Sequence) -> None:
        if transfer := self._transfers.pop(sequence, None):
            del self._moved_at[sequence]
            self._saver.begin(sequence, transfer.slot, transfer.chain, transfer.finish())

    def advance(self) -> None:
        """Take the blocks that come within a turn."""
        deadline = time.monotonic() + TURN_S
        while self._transfers and (left_s := deadline - time.monotonic()) > 0:
            wait([transfer.awaited[0] for transfer in self._transfers.values()], left_s, FIRST_COMPLETED)
            for sequence, transfer in list(self._transfers.items()):
                if time.monotonic() > deadline:
                    break
                if transfer.awaited[0].done():
                    self._take(sequence, transfer)
        for sequence, transfer in list(self._transfers.items()):
            if not transfer.awaited[0].done() and time.monotonic() - self._moved_at[sequence] > PATIENCE_S:
                self.end(sequence)

    def _take(self, sequence: Sequence, transfer: Transfer) -> None:
        try:
            transfer.take()
        except (MemoryError, RuntimeError):  # The tokens can still be computed.
            transfer.awaited.clear()
        self._moved(sequence)

    def _moved(self, sequence: Sequence) -> None:
        self._moved_at[sequence] = time.monotonic()
        if not self._transfers[sequence].awaited:
            self.end(sequence)
