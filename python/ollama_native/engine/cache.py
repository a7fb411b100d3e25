"""Which tokens the native cache holds, and for whom."""

import itertools
from dataclasses import dataclass, field
from typing import Protocol

from ollama_native.engine.sequence import Sequence


class Memory(Protocol):
    """The cache operations of a native context."""

    @property
    def n_ctx(self) -> int: ...
    @property
    def n_seq(self) -> int: ...
    def remove(self, sequence: int, start: int = 0, stop: int = -1) -> bool: ...
    def copy(self, source: int, target: int) -> None: ...


@dataclass(eq=False)
class Slot:
    """One of the native cache's sequence ids. It is busy with a request, or idle and holding a prefix."""

    id: int
    tokens: list[int] = field(default_factory=list)
    cells: list[int] = field(default_factory=list)
    """A name for each token's cell. Slots with a common prefix share cells."""


class PrefixCache:
    def __init__(self, memory: Memory, *, can_rewind: bool) -> None:
        """Without `can_rewind`, as for recurrent models, a slot is of use only to a prompt that extends all of it."""
        self.capacity = memory.n_ctx
        self._memory = memory
        self._can_rewind = can_rewind
        self._idle = [Slot(index) for index in range(memory.n_seq)]  # least recently used first
        self._busy: list[Slot] = []
        self._cell_names = itertools.count()

    def acquire(self, sequence: Sequence, spare_cells: int) -> Slot | None:
        """A slot that holds the longest cached prefix of `sequence`, short of its last token.

        None if all slots are busy, or if the whole sequence would not leave `spare_cells` beside the busy ones.
        """
        if not self._idle:
            return None
        sources = self._idle + self._busy if self._can_rewind else self._idle
        source, length = max(((slot, self._reusable(slot, sequence)) for slot in sources), key=lambda pair: pair[1])
        if self._busy:
            held = set(source.cells[:length]).union(*(slot.cells for slot in self._busy))
            if len(held) + len(sequence.tokens) - length + spare_cells > self.capacity:
                return None
        # Taking a slot over costs its tail. A long tail is another conversation, which may yet go on.
        if length and source in self._idle and len(source.tokens) - length <= length // 4:
            slot = source
        else:
            slot = next((slot for slot in self._idle if not slot.tokens), self._idle[0])
            if length and slot is not source:
                self._memory.copy(source.id, slot.id)
                slot.tokens, slot.cells = source.tokens.copy(), source.cells.copy()
        self._idle.remove(slot)
        self._busy.append(slot)
        self.truncate(slot, length)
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

    def extend(self, slot: Slot, tokens: list[int]) -> None:
        """Record that `tokens` were evaluated."""
        slot.tokens += tokens
        slot.cells += itertools.islice(self._cell_names, len(tokens))

    def truncate(self, slot: Slot, length: int) -> None:
        """Keep `length` tokens, or none if the native cache cannot keep a part."""
        if length == 0 or (length < len(slot.tokens) and not self._memory.remove(slot.id, length)):
            self._memory.remove(slot.id)
            length = 0
        del slot.tokens[length:], slot.cells[length:]

    def _reusable(self, slot: Slot, sequence: Sequence) -> int:
        # The last token is always evaluated, for its logits.
        limit = min(len(sequence.tokens) - 1, len(slot.tokens))
        length = sequence.cut_before(_common_length(slot.tokens, sequence.tokens, limit))
        return length if self._can_rewind or length == len(slot.tokens) else 0


def _common_length(first: list[int], second: list[int], limit: int) -> int:
    """By bisection, since slices compare at the speed of C."""
    low, high = 0, limit
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
