"""Lists the values of a prepared schema that has few."""

import math
from collections.abc import Mapping
from typing import Any

from ollama_native.engine.grammar.document import Schema, type_names
from ollama_native.schemas import constants, declared_types

_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}


def listed_values(schema: object, definitions: Mapping[str, Schema], most: int) -> list[Any] | None:
    """`None` if there are too many, or they are not plainly listed."""
    if not isinstance(schema, dict):
        return None
    keywords, types = schema.keys() - {"type"}, declared_types(schema)
    values: list[Any] | None = None
    if keywords == {"$ref"}:
        values = listed_values(definitions.get(schema["$ref"]), definitions, most)
    elif keywords in ({"const"}, {"enum"}):
        values = constants(schema)
    elif keywords == {"anyOf"}:
        values = _union(schema["anyOf"], definitions, most)
    elif not keywords and types <= {"boolean", "null"}:
        values = [True, False, None]
    elif keywords <= _BOUNDS and types == {"integer"}:
        values = _integers(schema, most)
    if values is None or len(values) > most:
        return None
    return [value for value in values if type_names(value) & types]


def _union(parts: list[Schema], definitions: Mapping[str, Schema], most: int) -> list[Any] | None:
    values: list[Any] = []
    for part in parts:
        # Each gets what is left, which also bounds the work on unions of unions.
        if not (listed := listed_values(part, definitions, most - len(values))):
            return None
        values += listed
    return values


def _integers(schema: Mapping[str, Any], most: int) -> list[Any] | None:
    low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    if high - low > most + 1:
        return None
    excluded = (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum"))
    return [value for value in range(math.ceil(low), math.floor(high) + 1) if value not in excluded]
