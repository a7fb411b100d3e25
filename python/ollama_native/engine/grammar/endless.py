"""Finds recursion with no way out. llguidance accepts it, and the model would write until it is cut off."""

from collections.abc import Mapping
from typing import Any

from ollama_native.engine.grammar.document import Schema, declared_types
from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.engine.grammar.schema import Prepared


def refuse_endless(prepared: Prepared) -> None:
    endless = dict(prepared.definitions)
    while endless:
        count = len(endless)
        for name, schema in list(endless.items()):
            if _can_end(schema, endless):
                del endless[name]
        if len(endless) == count:
            raise RefusalError(
                "a definition always contains itself, so no value can end; make the recursive part optional"
            )


def _can_end(schema: Schema, endless: dict[str, Schema]) -> bool:
    if isinstance(schema, bool):
        return True
    if schema.get("$ref") in endless or not any(_can_end(part, endless) for part in schema.get("anyOf") or [True]):
        return False
    if not all(_can_end(part, endless) for part in schema.get("allOf", ())):
        return False
    kinds = declared_types(schema) or {"null"}
    return any(all(_can_end(part, endless) for part in _needed(schema, kind)) for kind in kinds)


def _needed(schema: Mapping[str, Any], kind: str) -> list[Schema]:
    """What the smallest value of this type holds."""
    if kind == "object":
        other = "patternProperties" in schema or schema.get("additionalProperties", True)
        return [schema.get("properties", {}).get(key, other) for key in schema.get("required", ())]
    if kind == "array":
        first, rest = schema.get("prefixItems", []), schema.get("items", True)
        if isinstance(rest, list):
            first, rest = rest, schema.get("additionalItems", True)
        return [*first, rest][: schema.get("minItems", 0)]
    return []
