"""Checks a request's fields as Go's decoder would, with errors that name the field."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, TypeAdapter, ValidationError, model_validator
from pydantic_core import CoreSchema, core_schema

from ollama_native import limits
from ollama_native.errors import InvalidRequestError
from ollama_native.wire.json_input import check_values, field_name

_Body = TypeVar("_Body", bound="Body")

# Checked before a model is made of each item, which takes a hundred times the memory of `{}`.
_COUNTED = {"messages": limits.MESSAGES, "tools": limits.TOOLS}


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
            raise InvalidRequestError(f"{field_name(first['loc'])}: {reason[0].lower()}{reason[1:]}") from None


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
