"""Encodes the tiles of images, a turn at a time, and keeps their rows."""

from collections.abc import Sequence
from typing import NamedTuple

from ollama_native.engine.images import Image
from ollama_native.native import core


class _Begun(NamedTuple):
    key: int
    encoding: core.Encoding


class Encoder:
    def __init__(self, projector: core.Projector, budget_bytes: int) -> None:
        """The last tile stays whatever the budget, as its rows may take several steps."""
        self._projector = projector
        self._budget_bytes = budget_bytes
        self._rows: dict[int, core.Rows] = {}  # least recently used first
        self._size_bytes = 0
        self._prepared: tuple[int, Sequence[core.Tile]] | None = None
        self._begun: _Begun | None = None

    def rows(self, image: Image, number: int, turn_s: float) -> core.Rows | None:
        """Those of one tile, or None if they need another turn. Asking for another tile gives this one up."""
        key = image.key(number)
        rows = self._rows.get(key) or self._encode(image, number, turn_s)
        if rows:
            self._keep(key, rows)
        return rows

    def rest(self) -> None:
        """Let go of what only an unfinished image needs."""
        self._prepared = self._begun = None

    def _encode(self, image: Image, number: int, turn_s: float) -> core.Rows | None:
        if not self._begun or self._begun.key != image.key(number):
            self._begun = None
            if (tiles := self._tiles(image)) is None:
                return None
            for other, tile in enumerate(tiles):
                if (rows := self._rows.get(image.key(other))) and tile.has_same_pixels(tiles[number]):
                    return rows
            self._begun = _Begun(image.key(number), core.Encoding(self._projector, tiles[number]))
        begun, self._begun = self._begun, None
        if not (rows := begun.encoding.advance(turn_s)):
            self._begun = begun
        return rows

    def _tiles(self, image: Image) -> Sequence[core.Tile] | None:
        if not self._prepared or self._prepared[0] != image.key(0):
            self._prepared = None
            if (tiles := image.prepare()) is None:
                return None
            self._prepared = image.key(0), tiles
        return self._prepared[1]

    def _keep(self, key: int, rows: core.Rows) -> None:
        if not self._rows.pop(key, None):
            self._size_bytes += rows.size_bytes
        while self._rows and self._size_bytes > self._budget_bytes:
            self._size_bytes -= self._rows.pop(next(iter(self._rows))).size_bytes
        self._rows[key] = rows
