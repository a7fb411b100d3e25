"""Finds recursion with no way out. llguidance accepts it, and the model would write until it is cut off."""

from ollama_native.engine.grammar.document import Schema, declared_types
from ollama_native.engine.grammar.faults import refusal
from ollama_native.engine.grammar.schema import Prepared


def refuse_endless(prepared: Prepared) -> None:
    endless = dict(prepared.definitions)
    while endless:
        count = len(endless)
        for name, schema in list(endless.items()):
            if _can_end(schema, endless):
                del endless[name]
        if len(endless) == count:
            raise refusal("a definition always contains itself, so no value can end; make the recursive part optional")


def _can_end(schema: Schema, endless: dict[str, Schema]) -> bool:
    if isinstance(schema, bool):
        return True
    if schema.get("$ref") in endless or not any(_can_end(part, endless) for part in schema.get("anyOf") or [True]):
        return False
    needed = list(schema.get("allOf", ()))
    if declared_types(schema) == {"object"}:
        needed += [schema.get("properties", {}).get(key, True) for key in schema.get("required", ())]
    if declared_types(schema) == {"array"} and schema.get("minItems"):
        items = schema.get("prefixItems") or schema.get("items", [])
        needed += items[:1] if isinstance(items, list) else [items]
    return all(_can_end(part, endless) for part in needed)
