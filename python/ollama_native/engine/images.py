"""Images as the engine sees them.

Each row of an image takes a place among a sequence's tokens, as a negative number that stands for its content. So all
that compares tokens, as the prefix cache does, compares images too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

STILL = -1
"""A row that fills a cell but does not advance the position. Under M-RoPE most rows are such."""


@dataclass(frozen=True)
class Tile:
    """A run of rows that are encoded together. Many models have one for each image."""

    start: int
    stop: int
    """Among the tokens of its image."""
    both_ways: bool = False
    """Its rows attend to each other."""


@dataclass(frozen=True, eq=False)
class Image:
    tokens: Sequence[int]
    """Its rows, and the tokens around and between them. The first row of a tile is like no other tile's."""
    tiles: Sequence[Tile]
    prepare: Callable[[], Sequence[Any] | None]
    """The encoder's input for each tile, or None while another thread makes it.

    That is many times the size of the file, so it is not kept.
    """

    def key(self, index: int) -> int:
        """Stands for the content of a tile."""
        return self.tokens[self.tiles[index].start]


def row_tokens(key: int, rows: int, positions: int) -> list[int]:
    """What stands for a tile. `key` is positive."""
    return [STILL - key] * positions + [STILL] * (rows - positions)
