"""Checks a request's fields as Go's decoder would, with errors that name the field."""

import json
import math
import re
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ollama_native.errors import InvalidRequestError

_Body = TypeVar("_Body", bound="Body")

# Well above any real schema, and well below what pickle and templates can follow.
_DEEPEST = 100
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
        check_values(as_object(data), ())
        try:
            return cls.model_validate(data)
        except ValidationError as invalid:
            first = invalid.errors(include_url=False, include_input=False)[0]
            reason = "Input should be an object" if first["type"] == "model_type" else first["msg"]
            raise InvalidRequestError(f"{_name(first['loc'])}: {reason[0].lower()}{reason[1:]}") from None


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
    # Bytes that are not UTF-8 become surrogates, which `Body.parse` then refuses by the name of their field.
    text = body.decode("utf-8-sig", "surrogateescape").lstrip()
    if not text:
        raise InvalidRequestError("missing request body")
    try:
        return json.JSONDecoder().raw_decode(text)[0]
    except RecursionError:
        raise InvalidRequestError(f"the request body is nested more than {_DEEPEST} deep") from None
    except ValueError as invalid:
        raise InvalidRequestError(f"the request body is not valid JSON: {invalid}") from None


def check_values(value: object, path: tuple[str | int, ...]) -> None:
    """Refuse what Python's JSON can hold but a model cannot take."""
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            raise InvalidRequestError(f"{_name(path)}: text has a lone surrogate or is not valid UTF-8")
    elif isinstance(value, float):
        if math.isnan(value):
            raise InvalidRequestError(f"{_name(path)}: NaN is not a valid number")
    elif isinstance(value, dict | list):
        if len(path) >= _DEEPEST:
            raise InvalidRequestError(f"{_name(path[:1])}: nested more than {_DEEPEST} deep")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            check_values(key, path)
            check_values(item, (*path, key))


def _name(path: tuple[str | int, ...]) -> str:
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part!s:.60}" for part in path)
    return name.removeprefix(".") or "the request body"
