"""A reply as JSON. A large one is written piece by piece, so that other clients are served in between."""

from collections.abc import Iterable, Iterator
from itertools import islice

from pydantic_core import to_json

from ollama_native.wire.replies import Json

CHUNK_BYTES = 2**18

# A piece takes about a millisecond, if its items are numbers, or else vectors or log probabilities.
_PLAIN_ITEMS = 4096
_NESTED_ITEMS = 16
# The longest lists of OpenAI's replies lie this deep: choices[0].logprobs.content.
_LEVELS = 5
# Python clients split a stream at these too.
_LINE_BREAKS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]


def encode(value: object) -> bytes:
    """As Go writes JSON, with line breaks and the characters that mean something in HTML escaped."""
    data = to_json(value, inf_nan_mode="null")
    data = data.replace(b"<", b"\\u003c").replace(b">", b"\\u003e").replace(b"&", b"\\u0026")
    if not data.isascii():
        for character, escape in _LINE_BREAKS:
            data = data.replace(character, escape)
    return data


def chunks(reply: Json) -> Iterator[bytes]:
    """Joined, they are `encode(reply)`. Only the last is shorter than `CHUNK_BYTES`. An iterator stands for a list."""
    chunk = bytearray()
    for piece in _pieces(reply, _LEVELS):
        chunk += piece
        if len(chunk) >= CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


def _pieces(value: object, levels: int) -> Iterator[bytes]:
    if isinstance(value, Iterator):
        yield from _array(value, _NESTED_ITEMS)
    elif not (levels and _holds_much(value, levels)):
        yield encode(value)
    elif isinstance(value, dict):
        for index, (key, item) in enumerate(value.items()):
            yield b"%b%b:" % (b"," if index else b"{", encode(key))
            yield from _pieces(item, levels - 1)
        yield b"}"
    elif isinstance(value, list) and len(value) > _NESTED_ITEMS:
        yield from _array(value, _NESTED_ITEMS if isinstance(value[0], dict | list) else _PLAIN_ITEMS)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield b"," if index else b"["
            yield from _pieces(item, levels - 1)
        yield b"]"


def _holds_much(value: object, levels: int) -> bool:
    if isinstance(value, list) and len(value) > _NESTED_ITEMS:
        return True
    if levels and isinstance(value, dict | list):
        return any(_holds_much(item, levels - 1) for item in (value.values() if isinstance(value, dict) else value))
    return isinstance(value, Iterator)


def _array(items: Iterable[object], at_once: int) -> Iterator[bytes]:
    rest, separator = iter(items), b""
    yield b"["
    while some := list(islice(rest, at_once)):
        yield separator + encode(some)[1:-1]
        separator = b","
    yield b"]"
