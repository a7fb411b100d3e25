"""Decides what each step evaluates.

One idea covers prefill, cache hits, decoding and resuming: a sequence's cached tokens catch up with its known ones,
and when they have, it gets logits for one more.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ollama_native.engine.cache import PrefixCache, Slot
from ollama_native.engine.saved.restoring import Restorer
from ollama_native.engine.sequence import PlacedTile, Sequence, common_length

HEADROOM_CELLS = 16
"""Left free for each running sequence when another joins, so that the newcomer is not set aside again at once."""
FOLLOW_TOKENS = 16
"""Newcomers wait for another sequence only if that spares them so many tokens in all, as waiting costs a step."""
PADDING_TOKEN = 0


@dataclass(slots=True)
class Run:
    """Consecutive tokens of one sequence in a step."""

    sequence: Sequence
    slot: Slot
    position: int
    tokens: list[int]
    catches_up: bool
    draft: list[int] = field(default_factory=list)
    """Guesses at the tokens that follow, which are evaluated as well."""
    tile: PlacedTile | None = None
    """Whose rows the tokens stand for. Such a run is alone in its step."""
    padding: int = 0
    """Tokens after the draft that only give the step its shape. Their cells are dropped at once."""

    @property
    def length(self) -> int:
        return len(self.tokens) + len(self.draft) + self.padding


class _Fork(NamedTuple):
    """A waiting sequence can start once `leader` has read the first `length` tokens, which they share."""

    leader: Sequence
    length: int


class Scheduler:
    def __init__(self, cache: PrefixCache, num_batch: int, restorer: Restorer | None = None) -> None:
        self._cache = cache
        self._restorer = restorer
        self._num_batch = num_batch
        self._waiting: deque[Sequence] = deque()
        self._running: dict[Sequence, Slot] = {}  # oldest first
        self._following: dict[Sequence, _Fork] = {}
        self._may_admit = True
        self._looking: Sequence | None = None
        """Whose image has the encoder. It stays so until that image has been read."""
        self._image_has_turn = True
        self._oldest_looks = True

    def add(self, sequence: Sequence) -> None:
        """Queue a sequence that fits the cache, and whose spans each fit a batch."""
        self._waiting.append(sequence)
        self._may_admit = True

    def remove(self, sequence: Sequence) -> None:
        if sequence in self._running:
            self._release(sequence)
        else:
            self._waiting.remove(sequence)
            self._following.pop(sequence, None)
        self._may_admit = True

    def forget(self, sequence: Sequence) -> None:
        """Drop what the cache holds of a running sequence."""
        self._cache.truncate(self._running[sequence], 0)

    def plan(self, prefill_tokens: Callable[[int], int]) -> list[Run]:
        """The next step: a token for each sequence that is decoding, and a share of the prompts being read.

        `prefill_tokens` gives the size of that share from the position of the deepest of them. A sequence that is being
        restored from the disk has no part in the step. While a sequence has come to an image, every other step is for
        that image alone.
        """
        if self._may_admit:
            self._admit()
        if self._restorer:
            self._restorer.advance()
        runs, reading, looking = [], [], []
        for sequence, slot in self._running.items():
            if self._restorer and sequence in self._restorer:
                continue
            if sequence.images and self._is_looking(sequence):
                looking.append(sequence)
            elif len(sequence.tokens) == (position := len(slot.tokens)) + 1:
                runs.append(Run(sequence, slot, position, sequence.tokens[position:], True))
            else:
                reading.append(sequence)
        if looking and (self._image_has_turn or not (runs or reading)):
            self._image_has_turn = False
            return [self._image_run(self._next_looker(looking), prefill_tokens)]
        self._image_has_turn = True
        if not reading:
            return runs
        room = self._num_batch - len(runs)
        if self._smallest_run(reading[0]) > room:
            # Beside the others, this span would never fit.
            return [self._run(reading[0], self._smallest_run(reading[0]))]
        budget = prefill_tokens(max(len(self._running[sequence].tokens) for sequence in reading))
        counts = self._share(reading, min(budget, room))
        return runs + [self._run(sequence, count) for sequence, count in counts.items() if count]

    def commit(self, runs: list[Run]) -> None:
        for run in runs:
            self._cache.extend(run.slot, run.tokens + run.draft)
            if run.tile and len(run.slot.tokens) == run.tile.stop and run.tile.number == len(run.tile.image.tiles) - 1:
                self._looking = None
        for follower, (leader, length) in list(self._following.items()):
            if len(self._running[leader].tokens) >= length:
                del self._following[follower]
                self._may_admit = True

    def reject(self, run: Run, count: int) -> None:
        """Take back the last `count` tokens of a run's draft."""
        self._cache.truncate(run.slot, len(run.slot.tokens) - count)

    def make_room(self) -> bool:
        """After a step did not fit: drop an idle prefix, or else set the newest sequence aside. False if neither."""
        if self._cache.evict():
            return True
        if len(self._running) < 2:
            return False
        self._release(sequence := next(reversed(self._running)))
        self._waiting.appendleft(sequence)
        self._may_admit = False
        return True

    def shift(self, sequence: Sequence, num_ctx: int, keep: int) -> None:
        """Discard the middle of a running sequence that has outgrown its window, and evaluate its tail again.

        Moving the tail's cells would be quicker, but they carry traces of what was discarded, so the reply would
        depend on whether they had stayed cached. Upstream's move also rescales every key of a model that uses YaRN.
        """
        self._cache.truncate(self._running[sequence], sequence.shorten(num_ctx, keep).start)
        self._stop_leading(sequence)
        self._may_admit = True

    def _is_looking(self, sequence: Sequence) -> bool:
        """Whether it is to go on with the rows of an image."""
        return sequence.tokens[len(self._running[sequence].tokens)] < 0

    def _next_looker(self, looking: list[Sequence]) -> Sequence:
        """Images go in turn to the oldest prompt and to the one that is nearest to its end."""
        if self._looking not in looking:
            self._looking = looking[0] if self._oldest_looks else min(looking, key=self._behind)
            self._oldest_looks = not self._oldest_looks
        assert self._looking
        return self._looking

    def _image_run(self, sequence: Sequence, prefill_tokens: Callable[[int], int]) -> Run:
        position = len(self._running[sequence].tokens)
        count = self._fitting(sequence, min(prefill_tokens(position), self._num_batch))
        run = self._run(sequence, max(count, self._smallest_run(sequence)))
        run.tile = next(sequence.tiles_from(position))
        return run

    def _admit(self) -> None:
        """In order of arrival, so that a long prompt is not overtaken for ever. Only followers let others pass."""
        self._may_admit = False
        for sequence in list(self._waiting):
            if sequence in self._following:
                continue
            if fork := self._fork(sequence):
                self._following[sequence] = fork
                self._cache.keep_fork(self._running[fork.leader], fork.length)
                continue
            promised = sum(self._behind(other) + HEADROOM_CELLS for other in self._running)
            if not (slot := self._cache.acquire(sequence, promised)):
                return
            self._waiting.remove(sequence)
            self._running[sequence] = slot
            if self._restorer:
                self._restorer.begin(sequence, slot)

    def _release(self, sequence: Sequence) -> None:
        if self._restorer:
            self._restorer.end(sequence)
        self._cache.release(self._running.pop(sequence))
        if self._looking is sequence:
            self._looking = None
        self._stop_leading(sequence)

    def _fork(self, sequence: Sequence) -> _Fork | None:
        """The longest prefix that a running sequence has yet to read, if it is worth waiting for."""
        forks = [
            _Fork(leader, length)
            for leader, slot in self._running.items()
            if self._behind(leader) > 1 and (length := _shared_length(leader, sequence)) > len(slot.tokens)
        ]
        if not forks:
            return None
        best = max(forks, key=lambda fork: fork.length)
        prefix = sequence.tokens[: best.length]
        sharers = sum(other.tokens[: best.length] == prefix for other in islice(self._waiting, FOLLOW_TOKENS))
        spared = (best.length - self._cache.cached_length(sequence)) * max(1, sharers)
        return best if spared >= FOLLOW_TOKENS else None

    def _stop_leading(self, leader: Sequence) -> None:
        """Its followers keep their places in the queue, and the first of them is likely to lead the others."""
        self._following = {follower: fork for follower, fork in self._following.items() if fork.leader is not leader}

    def _share(self, reading: list[Sequence], budget: int) -> dict[Sequence, int]:
        """Half of the budget goes to the oldest prompt, and the rest to those that are nearest to their end.

        A leader is as near as the nearest of its followers.
        """
        distances = {sequence: self._behind(sequence) for sequence in reading}
        for follower, (leader, _) in self._following.items():
            if leader in distances:
                distances[leader] = min(distances[leader], len(follower.tokens) - len(self._running[leader].tokens))
        counts = dict.fromkeys(reading, 0)
        oldest = reading[0]
        counts[oldest] = max(self._smallest_run(oldest), self._fitting(oldest, budget // 2))
        left = budget - counts[oldest]
        for sequence in sorted(reading, key=distances.__getitem__):
            if left > 0:
                count = self._fitting(sequence, counts[sequence] + left)
                left -= count - counts[sequence]
                counts[sequence] = count
        return counts

    def _behind(self, sequence: Sequence) -> int:
        return len(sequence.tokens) - len(self._running[sequence].tokens)

    def _smallest_run(self, sequence: Sequence) -> int:
        position = len(self._running[sequence].tokens)
        return sequence.pause_after(position + 1) - position

    def _fitting(self, sequence: Sequence, most: int) -> int:
        slot = self._running[sequence]
        position = len(slot.tokens)
        end = len(sequence.tokens)
        if tile := next(sequence.tiles_from(position), None):
            end = tile.start if position < tile.start else tile.stop
        return sequence.pause_before(min(position + most, end, *slot.stops)) - position

    def _run(self, sequence: Sequence, count: int) -> Run:
        slot = self._running[sequence]
        position = len(slot.tokens)
        tokens = sequence.tokens[position : position + count]
        return Run(sequence, slot, position, tokens, catches_up=position + count == len(sequence.tokens))


def _shared_length(leader: Sequence, follower: Sequence) -> int:
    """Short of the follower's last token, and at a place where both may be cut."""
    length = common_length(leader.tokens, follower.tokens, len(follower.tokens) - 1)
    while (cut := leader.cut_before(follower.cut_before(length))) < length:
        length = cut
    return length
