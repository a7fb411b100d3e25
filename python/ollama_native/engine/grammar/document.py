"""A schema as it was sent: its references, and a limit on the work that it may cause."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, TypeAlias
from urllib.parse import unquote

from ollama_native import limits
from ollama_native.engine.grammar.faults import RefusalError

Schema: TypeAlias = dict[str, Any] | bool

_TYPE_NAMES: dict[type, str] = {str: "string", list: "array", dict: "object"}


class Document:
    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root
        self._steps = 0
        self._most_steps = limits.GRAMMAR_STEPS.value()

    def spend(self, steps: int = 1, remedy: str = "split it, or simplify its unions") -> None:
        """References and unions can make the work on a small schema grow without bound."""
        self._steps += steps
        if self._steps > self._most_steps:
            raise RefusalError(
                f"it is too large or too intricate for {self._most_steps:,} steps; {remedy}; "
                f"{limits.GRAMMAR_STEPS.advice}"
            )

    def resolve(self, reference: object, where: str) -> Any:
        if not isinstance(reference, str) or not reference.startswith("#"):
            raise RefusalError(
                f'"$ref" must point into this schema, as "#/$defs/Name" does, not {reference!r:.100}', where
            )
        if self._has_inner_ids:
            raise RefusalError('"$ref" cannot be used in a schema whose parts have an "$id"; remove those', where)
        fragment = unquote(reference[1:])
        try:
            if fragment and not fragment.startswith("/"):
                return self._anchors[fragment]
            target: Any = self._root
            for part in fragment.split("/")[1:]:
                key = part.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) and key.isdigit() else key]
        except (LookupError, TypeError, ValueError):
            raise RefusalError(f'"$ref" points to {reference!r:.100}, which does not exist', where) from None
        return target

    @cached_property
    def _anchors(self) -> dict[str, Mapping[str, Any]]:
        return {name: node for node in objects_in(self._root) if isinstance(name := node.get("$anchor"), str)}

    @cached_property
    def _has_inner_ids(self) -> bool:
        """Such an id would change what the references below it mean."""
        ids = (node.get("$id") for node in objects_in(self._root) if node is not self._root)
        return any(isinstance(name, str) and not name.startswith("#") for name in ids)


def objects_in(value: object) -> Iterator[Mapping[str, Any]]:
    """Every JSON object in a value, itself included."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, Mapping):
            yield item
            pending += item.values()
        elif isinstance(item, list):
            pending += item


def children(schema: Mapping[str, Any]) -> Iterator[Schema]:
    for keyword in ("properties", "patternProperties"):
        yield from schema.get(keyword, {}).values()
    for keyword in ("anyOf", "allOf", "prefixItems", "items", "additionalItems", "additionalProperties"):
        yield from value if isinstance(value := schema.get(keyword, []), list) else [value]


def type_names(value: object) -> set[str]:
    """The values of "type" that a JSON value satisfies."""
    if isinstance(value, bool):
        return {"boolean"}
    if isinstance(value, int | float):
        return {"number", "integer"} if value % 1 == 0 else {"number"}
    return {_TYPE_NAMES.get(type(value), "null")}


def declared_types(schema: Mapping[str, Any]) -> set[str]:
    """What "type" permits. "number" includes "integer"."""
    declared = schema.get("type", ["null", "boolean", "number", "string", "array", "object"])
    names = {str(name) for name in (declared if isinstance(declared, list) else [declared])}
    return names | {"integer"} if "number" in names else names


def constants(schema: Mapping[str, Any]) -> list[Any] | None:
    """The values that "const" or "enum" lists."""
    if "const" in schema:
        return [schema["const"]]
    return values if isinstance(values := schema.get("enum"), list) else None
