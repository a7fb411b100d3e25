"""A schema as it was sent: its references, and a limit on the work that it may cause."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, TypeAlias

from ollama_native import limits
from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.schemas import References, objects_in, type_name

Schema: TypeAlias = dict[str, Any] | bool


class Document:
    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root
        self._references = References(root)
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
        if (target := self._references.target(reference)) is None:
            raise RefusalError(f'"$ref" points to {reference!r:.100}, which does not exist', where)
        return target

    @cached_property
    def _has_inner_ids(self) -> bool:
        """Such an id would change what the references below it mean."""
        ids = (node.get("$id") for node in objects_in(self._root) if node is not self._root)
        return any(isinstance(name, str) and not name.startswith("#") for name in ids)


def children(schema: Mapping[str, Any]) -> Iterator[Schema]:
    for keyword in ("properties", "patternProperties"):
        yield from schema.get(keyword, {}).values()
    for keyword in ("anyOf", "allOf", "prefixItems", "items", "additionalItems", "additionalProperties"):
        yield from value if isinstance(value := schema.get(keyword, []), list) else [value]


def tuple_items(schema: Mapping[str, Any]) -> tuple[list[Schema], Schema]:
    """The schemas of an array's first items, and that of the rest, in the keywords of any draft."""
    items = schema.get("items", True)
    if isinstance(items, list):
        return items, schema.get("additionalItems", True)
    return schema.get("prefixItems", []), items


def type_names(value: object) -> set[str]:
    """The values of "type" that a JSON value satisfies."""
    name = type_name(value)
    return {name, "number"} if name == "integer" else {name}
