"""Where a request's images go in its prompt.

Each image gets a mark in the text of its message, which no caller can have written. The marks pass through any
renderer as plain text, and the prompt is cut where they come out.
"""

import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ollama_native.chat.layout import Piece, text_of
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message

ANY_MARK = re.compile(r"\[img-[0-9]{20}-[0-9]+\]")
_TAG = re.compile(r"\[img(?:-(0|[1-9][0-9]{0,8}))?\]")


class Placement:
    """The images of one request, numbered from 0 as they are marked."""

    def __init__(self) -> None:
        self.images: list[bytes] = []
        self._opening = f"[img-{secrets.randbits(64):020}-"

    def in_message(self, message: Message) -> Message:
        """A tag places only an image of its own message, and only once. Images without a place come first."""
        if not message.images:
            return message
        numbers = self._number(message.images)
        if message.image_offsets:
            spans = [(at, at, number) for at, number in zip(message.image_offsets, numbers, strict=True)]
        else:
            spans = _tagged(message.content, numbers)
            placed = {number for *_, number in spans}
            spans = [*((0, 0, number) for number in numbers if number not in placed), *spans]
        return replace(message, content=self._marked(message.content, spans), image_offsets=())

    def in_raw(self, prompt: str, images: Sequence[bytes]) -> str:
        """The caller writes the tags, and may repeat one."""
        if not images:
            return prompt
        numbers = self._number(images)
        named = {(*tag.span(), int(tag[1])) for tag in _TAG.finditer(prompt) if tag[1]}
        spans = sorted(named.union(_tagged(prompt, numbers)))
        placed = {number for *_, number in spans}
        for number in sorted(placed.difference(numbers)):
            raise InvalidRequestError(f"the prompt has [img-{number}], but the last image is [img-{numbers[-1]}]")
        for number in sorted(set(numbers) - placed):
            raise InvalidRequestError(f"a raw prompt places its own images; write [img-{number}] where that one goes")
        return self._marked(prompt, spans)

    def numbers(self, text: str) -> list[int]:
        """Of the images that are marked in it."""
        return [int(mark[0][len(self._opening) : -1]) for mark in self._marks(text)]

    def around(self, pieces: Sequence[Piece]) -> list[list[Piece]]:
        """What comes before, between and after the marks."""
        return cut_out(pieces, [mark.span() for mark in self._marks(text_of(pieces))])

    def with_tags(self, text: str) -> str:
        """As Ollama shows a prompt."""
        return text.replace(self._opening, "[img-")

    def _marks(self, text: str) -> Iterator[re.Match[str]]:
        return (mark for mark in ANY_MARK.finditer(text) if mark[0].startswith(self._opening))

    def _number(self, images: Sequence[bytes]) -> range:
        self.images += images
        return range(len(self.images) - len(images), len(self.images))

    def _marked(self, text: str, spans: Sequence[tuple[int, int, int]]) -> str:
        parts, done = [], 0
        for start, end, number in spans:
            parts += [text[done:start], f"{self._opening}{number}]"]
            done = end
        return "".join(parts) + text[done:]


def cut_out(pieces: Sequence[Piece], spans: Sequence[tuple[int, int]]) -> list[list[Piece]]:
    """The runs of pieces that are left when these spans of their joined text, which are in order, are taken away."""
    runs: list[list[Piece]] = [[]]
    at = done = 0
    for text, literal in pieces:
        while len(runs) <= len(spans) and (span := spans[len(runs) - 1])[0] < at + len(text):
            runs[-1].append((text[max(done - at, 0) : span[0] - at], literal))
            runs.append([])
            done = span[1]
        runs[-1].append((text[max(done - at, 0) :], literal))
        at += len(text)
    return runs


def _tagged(text: str, numbers: range) -> list[tuple[int, int, int]]:
    """Each image takes the first `[img-N]` with its number, or else the next `[img]`."""
    tags = list(_TAG.finditer(text))
    places = {int(tag[1]): tag for tag in reversed(tags) if tag[1] and int(tag[1]) in numbers}
    unnamed = [number for number in numbers if number not in places]
    places.update(zip(unnamed, (tag for tag in tags if not tag[1]), strict=False))
    return sorted((*tag.span(), number) for number, tag in places.items())
