"""Finds values that never end, or not within any reply. llguidance accepts both, and works out all that they force."""

import math
from collections.abc import Mapping
from typing import Any

from ollama_native.engine.grammar.document import Schema, children, tuple_items
from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.engine.grammar.regex import longest_demand
from ollama_native.engine.grammar.schema import Prepared
from ollama_native.engine.grammar.strings import LONGEST_DEMAND
from ollama_native.schemas import constants, declared_types

_TOO_LONG = LONGEST_DEMAND + 1


def refuse_endless(prepared: Prepared) -> None:
    defined, known = dict.fromkeys(prepared.definitions, math.inf), None
    parts: dict[int, float] = {}
    while defined != known:
        known = dict(defined)
        prepared.document.spend(len(parts) // 20)
        for name, schema in prepared.definitions.items():
            defined[name] = _measure(schema, defined, parts)
    if math.inf in defined.values():
        raise RefusalError("a definition always contains itself, so no value can end; make the recursive part optional")
    _measure(prepared.root, defined, parts)
    if _TOO_LONG in parts.values():
        raise RefusalError(f"a value in it needs over {LONGEST_DEMAND} characters; require less")


def _measure(schema: Schema, defined: Mapping[str, float], parts: dict[int, float]) -> float:
    """About how long the shortest value is. `parts` gets that by `id`, for the schema and for all in it."""
    if isinstance(schema, bool):
        return 1
    for child in children(schema):
        parts[id(child)] = _measure(child, defined, parts)
    length = max(
        defined.get(schema.get("$ref", ""), 1),
        min((parts[id(part)] for part in schema.get("anyOf", ())), default=1),
        *(parts[id(part)] for part in schema.get("allOf", ())),
        min((len(str(value)) for value in constants(schema) or ()), default=1),
        min((_shortest(schema, kind, parts) for kind in declared_types(schema)), default=1),
    )
    parts[id(schema)] = length if length == math.inf else min(length, _TOO_LONG)
    return parts[id(schema)]


def _shortest(schema: Mapping[str, Any], kind: str, parts: Mapping[int, float]) -> float:
    if kind == "object":
        named = schema.get("properties", {})
        other = "patternProperties" in schema or schema.get("additionalProperties", True)
        return sum(len(key) + parts.get(id(named.get(key, other)), 1) for key in schema.get("required", ()))
    if kind == "array":
        first, rest = tuple_items(schema)
        least = min(schema.get("minItems", 0), _TOO_LONG)
        more = (least - len(first)) * parts.get(id(rest), 1) if least > len(first) else 0
        return float(more + sum(parts[id(item)] for item in first[:least]))
    return max(schema.get("minLength", 0), longest_demand(schema.get("pattern", ""))) if kind == "string" else 1
