"""Proves that no value fits two branches of a "oneOf", which can then be written as an "anyOf"."""

from collections.abc import Iterator, Mapping, Set
from itertools import combinations, product
from typing import Any

from ollama_native.engine.grammar.document import Document, Schema, type_names
from ollama_native.schemas import constants, declared_types

_DEEPEST_PROPERTY = 3


def are_exclusive(
    document: Document, union: Mapping[str, Any], written: list[Schema], tags: tuple[str, ...], where: str
) -> bool:
    """False means that there is no proof.

    `written` holds the narrower branches that a reply follows, and `tags` the keys that an object is known to have.
    """

    def shapes(schema: Any) -> Iterator[Mapping[str, Any]]:
        """Schemas that between them allow at least what this one does."""
        document.spend()
        if not isinstance(schema, dict):
            yield from [] if schema is False else [{}]
        elif "properties" in schema or constants(schema) is not None:
            yield schema
        elif "$ref" in schema:
            yield from shapes(document.resolve(schema["$ref"], where))
        elif parts := _list(schema, "anyOf") or _list(schema, "oneOf") or _list(schema, "allOf")[:1]:
            for part in parts:
                yield from shapes(part)
        else:
            yield schema

    def differ(one: Any, other: Any, tags: tuple[str, ...], depth: int) -> bool:
        return all(shapes_differ(*pair, tags, depth) for pair in product(shapes(one), shapes(other)))

    def shapes_differ(one: Mapping[str, Any], other: Mapping[str, Any], tags: tuple[str, ...], depth: int) -> bool:
        ours, theirs = constants(one), constants(other)
        document.spend(1 + len(ours or ()) * len(theirs or ()) // 100)
        if ours is not None and theirs is not None:
            return not any(value in theirs for value in ours)
        shared = _types(one) & _types(other) & declared_types({} if depth else union)
        if shared != {"object"} or depth == _DEEPEST_PROPERTY:
            return not shared
        keys = (*tags, *_list(one, "required"), *_list(other, "required"))
        return any(differ(_property(one, key), _property(other, key), (), depth + 1) for key in keys)

    def lacks_a_key(ours: Schema, theirs: Any) -> bool:
        if not isinstance(ours, dict) or declared_types(ours) != {"object"}:
            return False
        needs = (_list(shape, "required") for shape in shapes(theirs))
        return all(any(_property(ours, key) is False for key in keys) for keys in needs)

    return all(
        differ(one, other, tags, 0) or (lacks_a_key(written_one, other) and lacks_a_key(written_other, one))
        for (one, written_one), (other, written_other) in combinations(zip(union["oneOf"], written, strict=True), 2)
    )


def _list(schema: Mapping[str, Any], key: str) -> list[Any]:
    return value if isinstance(value := schema.get(key), list) else []


def _types(schema: Mapping[str, Any]) -> Set[str]:
    values = constants(schema)
    return declared_types(schema) if values is None else set[str]().union(*map(type_names, values))


def _property(schema: Mapping[str, Any], key: object) -> Any:
    properties = schema.get("properties", {})
    if not isinstance(properties, dict) or not isinstance(key, str):
        return True
    return properties.get(key, "patternProperties" in schema or schema.get("additionalProperties", True))
