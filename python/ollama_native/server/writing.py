"""A reply as JSON. A large one is written piece by piece, so that other clients are served in between."""

from collections.abc import Iterable, Iterator
from itertools import islice

from pydantic_core import to_json

from ollama_native.wire.lists import FEW_ITEMS, LazyList
from ollama_native.wire.replies import Json

CHUNK_BYTES = 2**18

_MANY_ITEMS = 4096
# The deepest long list is that of a Responses event: response.output[0].content[0].logprobs.
_LEVELS = 6
# Python clients split a stream at these too.
_LINE_BREAKS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]


def encode(value: object) -> bytes:
    """As Go writes JSON, with line breaks and the characters that mean something in HTML escaped."""
    data = to_json(value, inf_nan_mode="null", fallback=iter)
    data = data.replace(b"<", b"\\u003c").replace(b">", b"\\u003e").replace(b"&", b"\\u0026")
    if not data.isascii():
        for character, escape in _LINE_BREAKS:
            data = data.replace(character, escape)
    return data


def chunks(reply: Json) -> Iterator[bytes]:
    """Joined, they are `encode(reply)`. Only the last is shorter than `CHUNK_BYTES`."""
    chunk = bytearray()
    for piece in _pieces(reply, _LEVELS):
        chunk += piece
        if len(chunk) >= CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


def holds_much(value: object, levels: int = _LEVELS) -> bool:
    """Whether it has a list that takes over a millisecond or so to write."""
    if isinstance(value, dict):
        inner: Iterable[object] = value.values()
    elif not isinstance(value, list):
        return isinstance(value, LazyList)
    elif len(value) > _MANY_ITEMS:
        return True
    else:
        inner = value if value and isinstance(value[0], dict) else ()
    return levels > 0 and any(holds_much(item, levels - 1) for item in inner)


def _pieces(value: object, levels: int) -> Iterator[bytes]:
    if not holds_much(value, levels):
        yield encode(value)
    elif isinstance(value, dict):
        for index, (key, item) in enumerate(value.items()):
            yield b"%b%b:" % (b"," if index else b"{", encode(key))
            yield from _pieces(item, levels - 1)
        yield b"}"
    elif isinstance(value, LazyList):
        yield from _array(value, FEW_ITEMS)
    elif isinstance(value, list) and len(value) > _MANY_ITEMS:
        yield from _array(value, _MANY_ITEMS)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield b"," if index else b"["
            yield from _pieces(item, levels - 1)
        yield b"]"


def _array(items: Iterable[object], at_once: int) -> Iterator[bytes]:
    rest, separator = iter(items), b"["
    while some := list(islice(rest, at_once)):
        yield separator + encode(some)[1:-1]
        separator = b","
    yield b"]"
