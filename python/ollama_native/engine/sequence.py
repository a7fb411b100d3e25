"""The tokens of one request, and the places where they may be cut."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from ollama_native.engine.images import Image


@dataclass(frozen=True)
class SameBatch:
    """Tokens `start` up to `stop`, which no batch, context shift, truncation or cache boundary may separate."""

    start: int
    stop: int


@dataclass(frozen=True)
class Shown:
    """An image's tokens. A batch may end among them, but no context shift, truncation or cache boundary."""

    start: int
    stop: int
    image: Image
    lacking: int = 0
    """How many of the image's first tokens the prompt spells otherwise."""


class PlacedTile(NamedTuple):
    start: int
    stop: int
    image: Image
    number: int
    """Among the tiles of its image."""


_Span = TypeVar("_Span", SameBatch, Shown)


@dataclass(eq=False)
class Sequence:
    tokens: list[int]
    """The prompt and then the reply, less what has been discarded."""
    spans: list[SameBatch] = field(default_factory=list)
    """They do not overlap."""
    images: list[Shown] = field(default_factory=list)
    """In order. A span lies within one of them or outside all."""

    @classmethod
    def showing(cls, tokens: list[int], images: Iterable[Image]) -> "Sequence":
        """Finds the images among the tokens by their rows."""
        sequence = cls(tokens)
        by_key = {image.key(0): image for image in images}
        for index in [index for index, token in enumerate(tokens) if token in by_key] if by_key else ():
            if index >= (free := sequence.images[-1].stop if sequence.images else 0):
                sequence.images.append(_shown(tokens, index, by_key[tokens[index]], free))
        tiles = sequence.tiles_from(0)
        sequence.spans = [SameBatch(*tile[:2]) for tile in tiles if tile.image.tiles[tile.number].both_ways]
        return sequence

    def tiles_from(self, index: int) -> Iterator[PlacedTile]:
        """Those that end after `index`."""
        for shown in self.images:
            origin = shown.start - shown.lacking
            for number, tile in enumerate(shown.image.tiles if shown.stop > index else ()):
                if origin + tile.stop > index:
                    yield PlacedTile(origin + tile.start, origin + tile.stop, shown.image, number)

    def text_tokens(self) -> list[int]:
        """Without the images."""
        tokens = self.tokens.copy()
        for shown in reversed(self.images):
            del tokens[shown.start : shown.stop]
        return tokens

    def cut_before(self, index: int) -> int:
        """The last place to cut that is not after `index`."""
        return self.pause_before(_before(self.images, index))

    def cut_after(self, index: int) -> int:
        """The first place to cut that is not before `index`."""
        return self.pause_after(_after(self.images, index))

    def pause_before(self, index: int) -> int:
        """The last place to end a batch that is not after `index`."""
        return _before(self.spans, index)

    def pause_after(self, index: int) -> int:
        """The first place to end a batch that is not before `index`."""
        return _after(self.spans, index)

    def shorten(self, num_ctx: int, keep: int) -> range:
        """Make room in a window of `num_ctx`, and return the tokens that were discarded for it.

        The first `keep` tokens stay, and as many of the last as fill half of the window after them. That is Ollama's
        rule both for a prompt that is too long and for a reply that fills the window.
        """
        last = self.cut_before(len(self.tokens) - 1)
        tail = len(self.tokens) - last
        start = self.cut_before(max(0, min(keep, last, num_ctx - tail - 1)))
        stop = self.cut_after(len(self.tokens) - (num_ctx - start + 1) // 2)
        discarded = range(start, max(start, min(stop, last)))
        del self.tokens[discarded.start : discarded.stop]
        self.spans, self.images = _without(self.spans, discarded), _without(self.images, discarded)
        return discarded


def common_length(first: list[int], second: list[int], limit: int) -> int:
    """By bisection, since slices compare at the speed of C."""
    low, high = 0, min(limit, len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def _shown(tokens: list[int], first_row: int, image: Image, free: int) -> Shown:
    """With as much of what goes around the rows as is there, after `free`. A line break may have merged with text."""
    own, lead = list(image.tokens), image.tiles[0].start
    before = common_length(tokens[max(free, first_row - lead) : first_row][::-1], own[:lead][::-1], lead)
    after = common_length(tokens[first_row : first_row + len(own) - lead], own[lead:], len(own))
    if lead + after < image.tiles[-1].stop:
        raise ValueError("the prompt holds only a part of an image")
    return Shown(first_row - before, first_row + after, image, lead - before)


def _before(spans: list[_Span], index: int) -> int:
    return next((span.start for span in spans if span.start < index < span.stop), index)


def _after(spans: list[_Span], index: int) -> int:
    return next((span.stop for span in spans if span.start < index < span.stop), index)


def _without(spans: list[_Span], gap: range) -> list[_Span]:
    return [
        span if span.start < gap.start else replace(span, start=span.start - len(gap), stop=span.stop - len(gap))
        for span in spans
        if span.start not in gap
    ]
