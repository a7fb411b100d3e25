"""Decides what each step evaluates.

One idea covers prefill, cache hits, decoding and resuming: a sequence's cached tokens catch up with its known ones,
and when they have, it gets logits for one more.
"""

from collections import deque
from dataclasses import dataclass

from ollama_native.engine.cache import PrefixCache, Slot
from ollama_native.engine.sequence import Sequence

HEADROOM_CELLS = 16
"""Left free for each running sequence when another joins, so that the newcomer is not set aside again at once."""


@dataclass(frozen=True)
class Run:
    """Consecutive tokens of one sequence in a step."""

    sequence: Sequence
    slot: Slot
    position: int
    tokens: list[int]
    catches_up: bool


class Scheduler:
    def __init__(self, cache: PrefixCache, num_batch: int) -> None:
        self._cache = cache
        self._num_batch = num_batch
        self._waiting: deque[Sequence] = deque()
        self._running: dict[Sequence, Slot] = {}  # oldest first
        self._may_admit = True

    def add(self, sequence: Sequence) -> None:
        """Queue a sequence that fits the cache, and whose spans each fit a batch."""
        self._waiting.append(sequence)
        self._may_admit = True

    def remove(self, sequence: Sequence) -> None:
        if slot := self._running.pop(sequence, None):
            self._cache.release(slot)
        else:
            self._waiting.remove(sequence)
        self._may_admit = True

    def forget(self, sequence: Sequence) -> None:
        """Drop what the cache holds of a running sequence."""
        self._cache.truncate(self._running[sequence], 0)

    def plan(self, prefill_tokens: int) -> list[Run]:
        """The next step: a token for each sequence that is decoding, and about `prefill_tokens` for the others."""
        self._admit()
        decoding = [sequence for sequence in self._running if self._behind(sequence) == 1]
        reading = [sequence for sequence in self._running if self._behind(sequence) > 1]
        room = self._num_batch - len(decoding)
        if reading and self._smallest_run(reading[0]) > room:
            # Beside the others, this span would never fit.
            return [self._run(reading[0], self._smallest_run(reading[0]))]
        counts = dict.fromkeys(decoding, 1) | self._share(reading, min(prefill_tokens, room))
        return [self._run(sequence, count) for sequence, count in counts.items() if count]

    def commit(self, runs: list[Run]) -> None:
        for run in runs:
            self._cache.extend(run.slot, run.tokens)

    def make_room(self) -> bool:
        """After a step did not fit: drop an idle prefix, or else set the newest sequence aside. False if neither."""
        if self._cache.evict():
            return True
        if len(self._running) < 2:
            return False
        sequence, slot = self._running.popitem()
        self._cache.release(slot)
        self._waiting.appendleft(sequence)
        self._may_admit = False
        return True

    def shift(self, sequence: Sequence, num_ctx: int, keep: int) -> None:
        """Discard the middle of a running sequence that has outgrown its window, and evaluate its tail again.

        Moving the tail's cells would be quicker, but they carry traces of what was discarded, so the reply would
        depend on whether they had stayed cached. Upstream's move also rescales every key of a model that uses YaRN.
        """
        self._cache.truncate(self._running[sequence], sequence.shorten(num_ctx, keep).start)
        self._may_admit = True

    def _admit(self) -> None:
        """In order of arrival, so that a long prompt is not overtaken for ever."""
        while self._may_admit and self._waiting:
            promised = sum(self._behind(sequence) + HEADROOM_CELLS for sequence in self._running)
            if slot := self._cache.acquire(self._waiting[0], promised):
                self._running[self._waiting.popleft()] = slot
            else:
                self._may_admit = False

    def _share(self, reading: list[Sequence], budget: int) -> dict[Sequence, int]:
        """Half of the budget goes to the oldest prompt, and the rest to those that are nearest to their end."""
        if not reading:
            return {}
        counts = dict.fromkeys(reading, 0)
        oldest = reading[0]
        counts[oldest] = max(self._smallest_run(oldest), self._fitting(oldest, budget // 2))
        left = budget - counts[oldest]
        for sequence in sorted(reading, key=self._behind):
            if left > 0:
                count = self._fitting(sequence, counts[sequence] + left)
                left -= count - counts[sequence]
                counts[sequence] = count
        return counts

    def _behind(self, sequence: Sequence) -> int:
        return len(sequence.tokens) - len(self._running[sequence].tokens)

    def _smallest_run(self, sequence: Sequence) -> int:
        position = len(self._running[sequence].tokens)
        return sequence.cut_after(position + 1) - position

    def _fitting(self, sequence: Sequence, most: int) -> int:
        position = len(self._running[sequence].tokens)
        return sequence.cut_before(min(position + most, len(sequence.tokens))) - position

    def _run(self, sequence: Sequence, count: int) -> Run:
        slot = self._running[sequence]
        position = len(slot.tokens)
        tokens = sequence.tokens[position : position + count]
        return Run(sequence, slot, position, tokens, catches_up=position + count == len(sequence.tokens))
