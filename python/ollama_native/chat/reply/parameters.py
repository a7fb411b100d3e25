"""What a tool's schema says of each argument alone. A schema that is wrong raises nothing here."""

import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import cached_property
from typing import Any

from ollama_native.schemas import TYPES, References, constants, declared_types, objects_in, takes_nothing, type_name

_DEEPEST = 100
_NOTES = {"title", "description", "default", "examples", "deprecated", "$comment"}
_STRING_LIMITS = {"const", "enum", "pattern", "format", "minLength", "maxLength"}
_BY_NAME = {"properties", "patternProperties", "$defs", "definitions"}
_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}


class Parameters:
    """Each `schema` that a method takes is a part of this one."""

    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root
        self.references = References(root)

    @cached_property
    def parts(self) -> list[Mapping[str, Any]]:
        """The schemas that describe the arguments as a whole."""
        found: dict[int, Mapping[str, Any]] = {}
        pending: list[object] = [self._root]
        while pending:
            if isinstance(part := pending.pop(), Mapping) and id(part) not in found:
                found[id(part)] = part
                pending += reversed([member for group in self._groups(part) for member in group])
        return list(found.values())

    def of(self, key: str) -> object:
        """The schema of one argument. Where the tool has several for it, any of them."""
        found = [named[key] for part in self.parts if key in (named := _mapping(part.get("properties")))]
        for part in self.parts if not found else ():
            found += _mapping(part.get("patternProperties")).values()
            found += [other] if isinstance(other := part.get("additionalProperties"), Mapping) and not found else []
        return {"anyOf": found} if len(found) > 1 else found[0] if found else True

    def types(self, schema: object) -> frozenset[str]:
        return self._gathered(schema, _own_types)

    def takes_any_string(self, schema: object) -> bool:
        return "string" in self._gathered(schema, lambda part: _own_types(part, not part.keys() & _STRING_LIMITS))

    def takes(self, schema: object, value: float | None) -> bool:
        """Whether it allows this null, boolean or number."""
        return type_name(value) in self._gathered(schema, lambda part: _own_types(part, _is_within(value, part)))

    def apart(self, schema: Mapping[str, Any]) -> Mapping[str, Any]:
        """The schema as a document of its own, in which its references still hold."""
        if not any("$ref" in part for part in objects_in(schema)):
            return schema
        return {**_moved(schema), "$defs": {"tool": self._moved_root}}

    @cached_property
    def _moved_root(self) -> Any:
        return _moved({key: value for key, value in self._root.items() if key != "$id"})

    def _groups(self, schema: Mapping[str, Any]) -> list[list[object]]:
        """A value also fits one schema of each group."""
        groups = [union for keyword in ("anyOf", "oneOf") if isinstance(union := schema.get(keyword), list)]
        groups += [[part] for part in parts] if isinstance(parts := schema.get("allOf"), list) else []
        return [*groups, [self.references.target(schema["$ref"])]] if "$ref" in schema else groups

    def _gathered(self, schema: object, own: Callable[[Mapping[str, Any]], frozenset[str]]) -> frozenset[str]:
        """The types that remain through all references and unions, given those that each part leaves."""
        known: dict[int, frozenset[str]] = {}

        def gather(part: object, depth: int) -> frozenset[str]:
            if not isinstance(part, Mapping) or depth > _DEEPEST:
                return TYPES if part is True else frozenset()
            if id(part) not in known:
                known[id(part)], types = frozenset(), own(part)
                for group in self._groups(part):
                    types &= {name for member in group for name in gather(member, depth + 1)}
                known[id(part)] = types
            return known[id(part)]

        return gather(schema, 0)


def takes_anything(schema: object) -> bool:
    return schema is True or (isinstance(schema, Mapping) and schema.keys() <= _NOTES)


def _own_types(schema: Mapping[str, Any], holds: bool = True) -> frozenset[str]:
    if not holds or takes_nothing(schema):
        return frozenset()
    types = TYPES & declared_types(schema)
    if (listed := constants(schema)) is not None:
        return types & set(map(type_name, listed))
    # As for a format, a schema that describes members is taken to mean a container.
    if "type" not in schema and schema.keys() & {"properties", "items"}:
        return frozenset({"object" if "properties" in schema else "array"})
    return types


def _is_within(value: float | None, schema: Mapping[str, Any]) -> bool:
    listed = constants(schema)
    if listed is not None and not any(each == value and type_name(each) == type_name(value) for each in listed):
        return False
    if value is None or isinstance(value, bool):
        return True
    limits = {keyword: limit for keyword, limit in schema.items() if type(limit) in (int, float)}
    # In draft 4 these are flags on the plain bounds.
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if schema.get(flag) is True and limits.get(bound) == value:
            return False
    step = limits.get("multipleOf", 0)
    if 0 < step < float("inf") and Fraction(str(value)) % Fraction(str(step)):
        return False
    return all(holds(value, limits[keyword]) for keyword, holds in _BOUNDS.items() if keyword in limits)


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _moved(schema: Any, *, by_name: bool = False) -> Any:
    """With its pointers leading to where `Parameters.apart` puts the root."""
    if isinstance(schema, list):
        return list(map(_moved, schema))
    if not isinstance(schema, Mapping):
        return schema
    if by_name:
        return {name: _moved(part) for name, part in schema.items()}
    moved = {
        keyword: value if keyword in ("const", "enum") else _moved(value, by_name=keyword in _BY_NAME)
        for keyword, value in schema.items()
    }
    if isinstance(reference := schema.get("$ref"), str) and reference[:2] in ("#", "#/"):
        moved["$ref"] = f"#/$defs/tool{reference[1:]}"
    return moved
