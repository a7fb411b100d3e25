"""Reads a client's JSON, within limits on its size and depth, and refuses values that a model cannot take."""

import json
import math
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress

from pydantic_core import from_json

from ollama_native import limits
from ollama_native.errors import InvalidRequestError
from ollama_native.sizes import check_text, too_much_text

_SLICE_BYTES = 2**18
_LARGE_BYTES = 2**20
_HOLDING_JSON = {"arguments", "guided_json", "json_schema", "json", "schema"}
_SURROGATE = re.compile("[\ud800-\udfff]")


def load_json(body: bytes) -> object:
    check_count(body)
    if len(body) > _LARGE_BYTES:
        _check_wide_strings(body)
        # This reads the bytes, where one emoji would make a string of them four times their size. It is stricter.
        with suppress(ValueError):
            return from_json(body.removeprefix(BOM_UTF8), cache_strings="keys")
    # Bytes that are not UTF-8 become surrogates, which `Body.parse` then refuses by the name of their field.
    text = body.decode("utf-8-sig", "surrogateescape").lstrip()
    if not text:
        raise InvalidRequestError("missing request body")
    try:
        return json.JSONDecoder().raw_decode(text)[0]
    except RecursionError:
        raise _too_deep("the request body is") from None
    except ValueError as invalid:
        raise InvalidRequestError(f"the request body is not valid JSON: {invalid}") from None


def check_count(text: bytes, subject: str = "the request body") -> None:
    """Refuse JSON with too many keys and values, without building any. An empty array or object counts twice."""
    most = limits.JSON_VALUES.value()
    if len(text) <= most:
        return
    marks = quotes = 0
    for pieces in _between_quotes(text):
        outside = b"".join(pieces[quotes % 2 :: 2])
        marks += sum(map(outside.count, b",:[{"))
        quotes += len(pieces) - 1
        if max(marks, quotes // 2) > most:
            raise limits.TooLargeError(f"{subject} has over {most:,} keys and values; {limits.JSON_VALUES.advice}")


def _check_wide_strings(body: bytes) -> None:
    """Refuse a text that is too long before it is built, if that could take four bytes a character.

    It is then no image in base64. The sizes are lower bounds, and `check_text` has the last word.
    """
    most = limits.PROMPT.value()
    if len(body) <= most or not _is_wide(body):
        return
    size, wide = 0, False
    for first, *others in _between_quotes(body):
        size += len(first) - 5 * first.count(b"\\")
        wide = wide or _is_wide(first)
        if wide and size > most:
            raise too_much_text("a string in the request")
        if others:
            size, wide = 0, _is_wide(others[-1])


def _is_wide(text: bytes) -> bool:
    return not text.isascii() or b"\\ud" in text or b"\\uD" in text


def _between_quotes(text: bytes) -> Iterator[list[bytes]]:
    """Slices of JSON, between which other threads can run, each split at the quotes that open and close strings."""
    escape = b""
    for start in range(0, len(text), _SLICE_BYTES):
        part = (escape + text[start : start + _SLICE_BYTES]).replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if part.endswith(b"\\") else b""
        yield part.split(b'"')


def check_values(value: object, path: tuple[str | int, ...]) -> None:
    """Refuse what Python's JSON can hold but a model cannot take."""
    inner: list[str] = []
    _check_value(value, path, limits.JSON_DEPTH.value(), inner)
    if inner:
        check_text(inner)
        check_count(",".join(inner).encode(), "the JSON in the request's strings")


def _check_value(value: object, path: tuple[str | int, ...], deepest: int, inner: list[str]) -> None:
    """`inner` gathers the strings that a dialect will decode as JSON in their turn."""
    if isinstance(value, str):
        if value.isascii():
            return
        # It is no image in base64, and each copy that a dialect makes of it can take four bytes a character.
        if len(value) > _LARGE_BYTES:
            check_text(value, field_name(path))
        if _SURROGATE.search(value):
            raise InvalidRequestError(f"{field_name(path)}: text has a lone surrogate or is not valid UTF-8")
    elif isinstance(value, float):
        if math.isnan(value):
            raise InvalidRequestError(f"{field_name(path)}: NaN is not a valid number")
    elif isinstance(value, dict | list):
        if len(path) >= deepest:
            raise _too_deep(f"{field_name(path[:1])}:")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str):
                _check_value(key, path, deepest, inner)
                if isinstance(item, str) and key.lower() in _HOLDING_JSON:
                    inner.append(item)
            _check_value(item, (*path, key), deepest, inner)


def _too_deep(subject: str) -> InvalidRequestError:
    limit = limits.JSON_DEPTH
    return InvalidRequestError(f"{subject} nested more than {limit.value()} deep; {limit.advice}")


def field_name(path: tuple[str | int, ...]) -> str:
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part!s:.60}" for part in path)
    return name.removeprefix(".") or "the request body"
