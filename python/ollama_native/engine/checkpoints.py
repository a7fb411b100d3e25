"""Saved states of a recurrent model, which cannot otherwise go back to an earlier token."""

from typing import NamedTuple, Protocol

MOST_CHECKPOINTS = 64


class Checkpoint(Protocol):
    @property
    def size_bytes(self) -> int: ...
    def __bytes__(self) -> bytes: ...


class _Kept(NamedTuple):
    length: int
    checkpoint: Checkpoint


class Checkpoints:
    """Each is filed under the name of its last cell, and so serves every slot that shares that cell."""

    def __init__(self, budget_bytes: int) -> None:
        self._budget_bytes = budget_bytes
        self._by_cell: dict[int, _Kept] = {}  # least recently used first

    def add(self, cells: list[int], checkpoint: Checkpoint, slots: list[list[int]]) -> None:
        """Keep the state after `cells`. Those that none of `slots` can reach make way, and then the least used."""
        self._by_cell = {
            cell: kept for cell, kept in self._by_cell.items() if any(_reaches(slot, cell, kept) for slot in slots)
        }
        room = min(MOST_CHECKPOINTS, self._budget_bytes // checkpoint.size_bytes)
        while self._by_cell and len(self._by_cell) >= room:
            del self._by_cell[next(iter(self._by_cell))]
        self._by_cell[cells[-1]] = _Kept(len(cells), checkpoint)

    def lengths(self, cells: list[int]) -> list[int]:
        """The places to which the slot with these cells can go back."""
        return [kept.length for cell, kept in self._by_cell.items() if _reaches(cells, cell, kept)]

    def use(self, cell: int) -> Checkpoint:
        self._by_cell[cell] = kept = self._by_cell.pop(cell)
        return kept.checkpoint


def _reaches(cells: list[int], cell: int, kept: _Kept) -> bool:
    return kept.length <= len(cells) and cells[kept.length - 1] == cell
