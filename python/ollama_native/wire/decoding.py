"""Checks a request's fields as Go's decoder would, with errors that name the field."""

import json
import math
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, TypeAdapter, ValidationError, model_validator
from pydantic_core import CoreSchema, core_schema, from_json

from ollama_native import limits
from ollama_native.errors import InvalidRequestError
from ollama_native.sizes import check_text, too_much_text

_Body = TypeVar("_Body", bound="Body")

_SLICE_BYTES = 2**18
_LARGE_BYTES = 2**20
# Checked before a model is made of each item, which takes a hundred times the memory of `{}`.
_COUNTED = {"messages": limits.MESSAGES, "tools": limits.TOOLS}
_HOLDING_JSON = {"arguments", "guided_json", "json_schema", "json", "schema"}
_SURROGATE = re.compile("[\ud800-\udfff]")


class Body(BaseModel):
    """Keys match in any case, null means absent, unknown keys are ignored, and no value is coerced."""

    model_config = ConfigDict(strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {str(key).lower(): value for key, value in data.items() if value is not None}

    @classmethod
    def parse(cls: type[_Body], data: object) -> _Body:
        for key, value in as_object(data).items():
            if isinstance(value, list) and (limit := _COUNTED.get(str(key).lower())):
                limit.check(len(value))
        check_values(data, ())
        try:
            return cls.model_validate(data)
        except ValidationError as invalid:
            first = invalid.errors(include_url=False, include_input=False)[0]
            reason = "Input should be an object" if first["type"] == "model_type" else first["msg"]
            raise InvalidRequestError(f"{_name(first['loc'])}: {reason[0].lower()}{reason[1:]}") from None


class Also:
    """Tells `/openapi.json` what a field takes beside its own type, or in place of `Any`. It checks nothing."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        own, other = handler(schema), handler(core_schema.union_schema([TypeAdapter(self._kind).core_schema]))
        return {"anyOf": [own, other]} if own else other


Texts = Annotated[Any, Also(str | list[str])]
TextOrObject = Annotated[Any, Also(str | dict[str, Any])]
Number = Annotated[Any, Also(float)]
"""These three are judged later, with a better message than a union would give."""


def as_object(data: object) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise InvalidRequestError("the request body must be a JSON object")
    return data


def items(min_length: int = 0) -> Any:
    """A list field. Checking stops at its first wrong item, or a large body would yield an error for each."""
    if min_length:
        return Field(min_length=min_length, fail_fast=True)
    return Field(default_factory=list, fail_fast=True)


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
            check_text(value, _name(path))
        if _SURROGATE.search(value):
            raise InvalidRequestError(f"{_name(path)}: text has a lone surrogate or is not valid UTF-8")
    elif isinstance(value, float):
        if math.isnan(value):
            raise InvalidRequestError(f"{_name(path)}: NaN is not a valid number")
    elif isinstance(value, dict | list):
        if len(path) >= deepest:
            raise _too_deep(f"{_name(path[:1])}:")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str):
                _check_value(key, path, deepest, inner)
                if isinstance(item, str) and key.lower() in _HOLDING_JSON:
                    inner.append(item)
            _check_value(item, (*path, key), deepest, inner)


def _too_deep(subject: str) -> InvalidRequestError:
    limit = limits.JSON_DEPTH
    return InvalidRequestError(f"{subject} nested more than {limit.value()} deep; {limit.advice}")


def _name(path: tuple[str | int, ...]) -> str:
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part!s:.60}" for part in path)
    return name.removeprefix(".") or "the request body"
