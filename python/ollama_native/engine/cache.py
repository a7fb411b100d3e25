"""Which tokens the native cache holds, and for whom."""

import itertools
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from ollama_native.engine.checkpoints import Checkpoint, Checkpoints
from ollama_native.engine.images import STILL
from ollama_native.engine.sequence import Sequence, common_length

CHECKPOINT_TAILS_TOKENS = (8, 256)
"""What the next prompt is likely to change: the template's opening of the reply, or the question after a document."""
CHECKPOINT_GAP_TOKENS = 16
"""A checkpoint ends a step, which is not worth it for fewer."""


class Memory(Protocol):
    """The cache operations of a native context."""

    @property
    def n_ctx(self) -> int: ...
    @property
    def n_seq(self) -> int: ...
    def remove(self, sequence: int, start: int = 0, stop: int = -1) -> bool: ...
    def copy(self, source: int, target: int) -> None: ...
    def checkpoint(self, sequence: int) -> Checkpoint: ...
    def restore(self, sequence: int, checkpoint: Any) -> bool: ...


@dataclass(eq=False)
class Slot:
    """One of the native cache's sequence ids. It is busy with a request, or idle and holding a prefix."""

    id: int
    tokens: list[int] = field(default_factory=list)
    cells: list[int] = field(default_factory=list)
    """A name for each token's cell. Slots with a common prefix share cells."""
    stops: set[int] = field(default_factory=set)
    """Lengths still to come at which a step must end, for a checkpoint."""
    staged: int = 0
    """Restored cells after `tokens`, which a recurrent model cannot use until the state at their end has come too."""
    still: int = 0
    """How many of `tokens` are `STILL`."""

    def position(self, length: int) -> int:
        """Where the native cache has what follows the first `length` tokens, which do not end within a tile."""
        return length - self.still + self.tokens[length:].count(STILL) if self.still else length


class PrefixCache:
    def __init__(self, memory: Memory, checkpoints: Checkpoints | None = None, least_copied_tokens: int = 0) -> None:
        """A recurrent model needs `checkpoints`, and can go back only to those. Others go back to any token.

        Where a copy takes time, a prefix of fewer than `least_copied_tokens` is computed again instead.
        """
        self.capacity = memory.n_ctx
        self._memory = memory
        self._checkpoints = checkpoints
        self._least_copied_tokens = least_copied_tokens
        self._slots = [Slot(index) for index in range(memory.n_seq)]
        self._idle = self._slots.copy()  # least recently used first
        self._busy: list[Slot] = []
        self._cell_names = itertools.count()

    @property
    def is_recurrent(self) -> bool:
        return self._checkpoints is not None

    def slot(self, index: int) -> Slot:
        return self._slots[index]

    def cached_length(self, sequence: Sequence) -> int:
        """How much of it `acquire` would find."""
        return self._best_source(sequence)[1]

    def acquire(self, sequence: Sequence, spare_cells: int) -> Slot | None:
        """A slot that holds the longest cached prefix of `sequence`, short of its last token.

        None if all slots are busy, or if the whole sequence would not leave `spare_cells` beside the busy ones.
        """
        if not self._idle:
            return None
        source, length = self._best_source(sequence)
        if self._busy:
            held = set(source.cells[:length]).union(*(slot.cells for slot in self._busy))
            if len(held) + len(sequence.tokens) - length + spare_cells > self.capacity:
                return None
        branch = max(_shared_length(slot, sequence) for slot in self._idle + self._busy) if self._checkpoints else 0
        # Taking a slot over costs its tail. A long tail is another conversation, which may yet go on.
        if length and source in self._idle and len(source.tokens) - length <= length // 4:
            slot = source
        else:
            slot = next((slot for slot in self._idle if not slot.tokens), self._idle[0])
            if length < self._least_copied_tokens:
                length = self._resumable(slot, _shared_length(slot, sequence), sequence)
            elif length and slot is not source:
                self._memory.copy(source.id, slot.id)
                if source.staged:
                    self._memory.remove(slot.id, len(source.tokens))
                slot.tokens, slot.cells, slot.still = source.tokens.copy(), source.cells.copy(), source.still
        self._idle.remove(slot)
        self._busy.append(slot)
        self.truncate(slot, length)
        if self._checkpoints:
            slot.stops = self._stops(sequence, len(slot.tokens), branch)
        return slot

    def release(self, slot: Slot) -> None:
        """Keep the slot's tokens for a later request, for as long as there is room."""
        self._busy.remove(slot)
        self._idle.append(slot)

    def evict(self) -> bool:
        """Drop the prefix that has been idle longest. False if there is none."""
        slot = next((slot for slot in self._idle if slot.tokens), None)
        if slot:
            self.truncate(slot, 0)
        return slot is not None

    def free_cells(self) -> int:
        staged = sum(slot.staged for slot in self._busy)
        return self.capacity - staged - len({cell for slot in self._idle + self._busy for cell in slot.cells})

    def extend(self, slot: Slot, tokens: list[int]) -> None:
        """Record that `tokens` were evaluated, or restored."""
        slot.tokens += tokens
        slot.still += tokens.count(STILL)
        slot.cells += itertools.islice(self._cell_names, len(tokens))
        if self._checkpoints and len(slot.tokens) in slot.stops:
            slot.stops.remove(len(slot.tokens))
            # A checkpoint only saves time later, so no request need fail for want of one.
            with suppress(MemoryError, RuntimeError):
                slots = [other.cells for other in self._idle + self._busy]
                self._checkpoints.add(slot.cells, self._memory.checkpoint(slot.id), slots)

    def settle(self, slot: Slot, tokens: list[int]) -> None:
        """Record that the recurrent state after the staged cells, which are those of `tokens`, was restored."""
        length = len(slot.tokens) + len(tokens)
        slot.staged, slot.stops = 0, {stop for stop in slot.stops if stop > length} | {length}
        self.extend(slot, tokens)

    def unstage(self, slot: Slot) -> None:
        if slot.staged:
            self._memory.remove(slot.id, len(slot.tokens))
            slot.staged = 0

    def checkpoint_at(self, slot: Slot, length: int) -> Checkpoint | None:
        if self._checkpoints and length in self._checkpoints.lengths(slot.cells):
            return self._checkpoints.use(slot.cells[length - 1])
        return None

    def keep_fork(self, slot: Slot, length: int) -> None:
        """See to it that others can start from the first `length` tokens of a slot that is about to read them."""
        if self._checkpoints:
            slot.stops.add(length)

    def truncate(self, slot: Slot, length: int) -> None:
        """Keep `length` tokens, or as many as the native cache can go back to."""
        length = self._resumable(slot, length)
        if length == 0 or (length < len(slot.tokens) and not self._rewind(slot, length)):
            self._memory.remove(slot.id)
            length = 0
        slot.still = length - slot.position(length)
        del slot.tokens[length:], slot.cells[length:]
        slot.stops.clear()

    def _rewind(self, slot: Slot, length: int) -> bool:
        if self._checkpoints:
            return self._memory.restore(slot.id, self._checkpoints.use(slot.cells[length - 1]))
        return self._memory.remove(slot.id, slot.position(length))

    def _best_source(self, sequence: Sequence) -> tuple[Slot, int]:
        slots = self._idle + self._busy
        lengths = [self._resumable(slot, _shared_length(slot, sequence), sequence) for slot in slots]
        return slots[lengths.index(max(lengths))], max(lengths)

    def _resumable(self, slot: Slot, length: int, sequence: Sequence | None = None) -> int:
        """The last place up to `length` from which the slot can go on, and at which `sequence` may be cut."""
        if not self._checkpoints or length >= len(slot.tokens):
            return min(length, len(slot.tokens))
        places = [place for place in self._checkpoints.lengths(slot.cells) if place <= length]
        return max((place for place in places if not sequence or sequence.cut_before(place) == place), default=0)

    def _stops(self, sequence: Sequence, start: int, branch: int) -> set[int]:
        """Where to take checkpoints: near the prompt's end, and at `branch`, where it leaves a cached one."""
        stops = set()
        for place in sorted({branch, *(len(sequence.tokens) - tail for tail in CHECKPOINT_TAILS_TOKENS)}):
            if (stop := sequence.cut_before(place)) - start >= CHECKPOINT_GAP_TOKENS:
                stops.add(start := stop)
        return stops


def _shared_length(slot: Slot, sequence: Sequence) -> int:
    # The last token is always evaluated, for its logits.
    return sequence.cut_before(common_length(slot.tokens, sequence.tokens, len(sequence.tokens) - 1))
