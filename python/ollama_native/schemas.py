"""How a JSON schema is read, by grammars and by the readers of calls alike. A wrong one raises nothing here."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import unquote

TYPES = frozenset({"null", "boolean", "integer", "number", "string", "array", "object"})
ANY_NAMES: tuple[object, ...] = (True, {}, {"type": "string"})
"""The values of "propertyNames" that rule out no key."""

_TYPE_NAMES = {type(None): "null", bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}


class References:
    """Those within one schema: JSON pointers, and the names of its anchors."""

    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root

    def target(self, reference: object) -> object:
        """`None` if there is none."""
        if not isinstance(reference, str) or not reference.startswith("#"):
            return None
        fragment = unquote(reference[1:])
        if fragment and not fragment.startswith("/"):
            return self._anchors.get(fragment)
        found: Any = self._root
        try:
            for step in fragment.split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                found = found[int(key) if isinstance(found, list) and key.isdigit() else key]
        except (LookupError, TypeError, ValueError):
            return None
        return found

    @cached_property
    def _anchors(self) -> dict[str, Mapping[str, Any]]:
        return {name: part for part in objects_in(self._root) if isinstance(name := part.get("$anchor"), str)}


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


def type_name(value: object) -> str:
    """The narrowest "type" that a JSON value satisfies."""
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    return _TYPE_NAMES[type(value)]


def declared_types(schema: Mapping[str, Any]) -> frozenset[str]:
    """What "type" permits. "number" includes "integer"."""
    if "type" not in schema:
        return TYPES
    declared = schema["type"]
    names = frozenset(map(str, declared if isinstance(declared, list) else [declared]))
    return names | {"integer"} if "number" in names else names


def constants(schema: Mapping[str, Any]) -> list[Any] | None:
    """The values that "const" or "enum" lists."""
    if "const" in schema:
        return [schema["const"]]
    return values if isinstance(values := schema.get("enum"), list) else None


def takes_nothing(schema: object) -> bool:
    """zod writes an optional field as a union with `{"not": {}}`."""
    return schema is False or (isinstance(schema, Mapping) and schema.get("not") in ({}, True))
