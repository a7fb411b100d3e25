"""The values that a template sees, and the only ways in which it can look inside them.

JSON-like Python data stands for itself: `None`, `bool`, `int`, `float`, `str`, `list` and `dict` with string keys.
The classes here add what Go's named types have. No name from a template ever reaches `getattr`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ollama_native.chat.gotemplate.faults import TemplateError
from ollama_native.chat.gotemplate.strings import to_bytes


@dataclass(frozen=True)
class GoType:
    name: str
    methods: Mapping[str, Callable[[Any], object]] = field(default_factory=dict)
    """Methods without arguments. `String` also decides how the value prints."""
    marshal: Callable[[Any], object] | None = None
    """Gives the value that `json` writes in this one's place."""
    absent: Callable[[], object] | None = None
    """For a map, gives what a missing key reads as."""


class Byte(int):
    """What indexing a string gives."""


class Whole(float):
    """An integer of JSON. It is a float, as in Go, but prints without an exponent."""


class Slice(list[object]):
    """A list of a named type. Made from `None` it is Go's nil slice: empty, equal to `nil`, and `null` in JSON."""

    def __init__(self, go_type: GoType, items: Iterable[object] | None) -> None:
        super().__init__(items or ())
        self.go_type = go_type
        self.is_nil = items is None


class Map(dict[str, object]):
    """A map of a named type, nil when made from `None`. Unlike Go's maps, and a plain `dict`, it keeps its order."""

    def __init__(self, go_type: GoType, items: Mapping[str, object] | None) -> None:
        super().__init__(items or {})
        self.go_type = go_type
        self.is_nil = items is None


@dataclass(frozen=True, eq=False)
class Struct:
    """Fields in a fixed order. Unlike a map it is always true, and an unknown field is an error."""

    go_type: GoType
    fields: Mapping[str, object]
    source: object = None
    """What it was made from, for the use of its methods. Templates cannot see it."""


_BUILT_IN = {
    type(None): GoType("<nil>"),
    bool: GoType("bool"),
    int: GoType("int"),
    Byte: GoType("uint8"),
    float: GoType("float64"),
    complex: GoType("complex128"),
    str: GoType("string"),
    list: GoType("[]interface {}"),
    dict: GoType("map[string]interface {}"),
}


def type_of(value: object) -> GoType:
    if isinstance(value, Slice | Map | Struct):
        return value.go_type
    for kind in type(value).__mro__:
        if kind in _BUILT_IN:
            return _BUILT_IN[kind]
    raise TemplateError(f"a Python {type(value).__name__} cannot be used in a template")


def is_nil(value: object) -> bool:
    return value is None or (isinstance(value, Slice | Map) and value.is_nil)


def is_integer(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def entries(mapping: dict[str, object]) -> Iterable[tuple[str, object]]:
    return mapping.items() if isinstance(mapping, Map) else sorted(mapping.items(), key=lambda item: to_bytes(item[0]))


def entry(mapping: dict[str, object], key: str) -> object:
    if key in mapping:
        return mapping[key]
    absent = type_of(mapping).absent
    return absent() if absent else None


def member(value: object, name: str) -> object:
    """`value.name`: a field, a method's result or a map's entry."""
    if isinstance(value, Struct) and name in value.fields:
        return value.fields[name]
    if value is None:
        raise TemplateError(f"nil pointer evaluating .{name}")
    go_type = type_of(value)
    if name in go_type.methods:
        return go_type.methods[name](value)
    if isinstance(value, dict):
        return entry(value, name)
    raise TemplateError(f"can't evaluate field {name} in type {go_type.name}")
