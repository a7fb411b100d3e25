"""Fingerprints of a prompt's beginnings, by which requests that share a prefix are known without a tokenizer."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

from ollama_native.request import AnyRequest, Request

_BLOCK_BYTES = 256
_GROWTH = 8
"""Blocks grow with the text, so that a megabyte has 60 marks and a shared prefix is still known to an eighth."""
_IMAGE_BYTES = 2048
"""The length of a text that costs about as much to read."""


class Mark(NamedTuple):
    """Stands for all of a prompt up to some point. A collision costs only a cache miss."""

    size_bytes: int = 0
    checksum: int = 0

    def after(self, data: bytes | memoryview, size_bytes: int | None = None) -> "Mark":
        return Mark(self.size_bytes + (size_bytes or len(data)), zlib.crc32(data, self.checksum))


class Trail(NamedTuple):
    marks: tuple[Mark, ...] = ()
    """From the shortest prefix to the longest. There are none if the request leaves nothing in a cache."""
    opening: Mark = Mark()
    """Up to the end of the first question, and so the same for every turn of a conversation."""

    @classmethod
    def of(cls, request: AnyRequest | None) -> "Trail":
        if not isinstance(request, Request) or request.render_only:
            return cls()
        marks, opening = [Mark()], None
        if preamble := request.system + (repr(request.tools) if request.tools else ""):
            marks += _marks(marks[-1], preamble)
        for message in request.messages or ():
            # Thinking and the ids of calls are left out, since clients differ in whether they send them back.
            calls = "".join(f"{call.name}{call.arguments}" for call in message.tool_calls)
            marks += _marks(marks[-1], f"{message.role}\n{message.content}{calls}", message.images)
            if opening is None and message.role != "system":
                opening = marks[-1]
        if request.messages is None:
            text = f"{request.context}{request.prompt}" if request.context else request.prompt
            whole = list(_marks(marks[-1], text, request.images))
            # A longer prompt would have no mark where this one ends.
            marks += whole[:-1] or whole
        return cls(tuple(marks[1:]), opening or marks[-1])


def _marks(mark: Mark, text: str, images: tuple[bytes, ...] = ()) -> Iterator[Mark]:
    for image in images:
        yield (mark := mark.after(image, _IMAGE_BYTES))
    data, start = memoryview(text.encode(errors="replace")), 0
    while start < len(data):
        end = start + max(_BLOCK_BYTES, start // _GROWTH)
        yield (mark := mark.after(data[start:end]))
        start = end
