"""A lexeme for the strings that a prepared schema allows, without their quotes and escapes."""

from collections.abc import Mapping

from ollama_native.engine.grammar.document import Schema
from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.engine.grammar.lark import ANY_TEXT, Lark, fault, literal
from ollama_native.engine.grammar.patterns import search
from ollama_native.schemas import constants, declared_types

_MOST_PATTERNS = 200
"""Intersecting them takes time that grows faster than their number, and cannot be interrupted."""


def text_lexeme(schema: Schema, definitions: Mapping[str, Schema], within: str, lark: Lark) -> str:
    """Only those that `within` matches too. Raises `RefusalError` if there are none."""
    alone = Lark()
    if (text := _Texts(definitions, alone).lexeme(schema)) is None:
        raise RefusalError("it allows no string")
    if text != ANY_TEXT and (reason := fault(alone.source(alone.lexeme(f"{text} & {within}")))):
        raise RefusalError(f"a string cannot be written: {reason}")
    return lark.lexeme(f"{_Texts(definitions, lark).lexeme(schema)} & {within}")


class _Texts:
    def __init__(self, definitions: Mapping[str, Schema], lark: Lark) -> None:
        self._definitions = definitions
        self._lark = lark
        self._patterns = 0
        self._referenced: dict[str, str | None] = {}

    def lexeme(self, schema: Schema) -> str | None:
        """`None` if plainly no string fits."""
        if isinstance(schema, bool):
            return ANY_TEXT if schema else None
        if "string" not in declared_types(schema):
            return None
        parts = [self.lexeme(part) for part in schema.get("allOf", ())]
        if "$ref" in schema:
            parts.append(self._reference(schema["$ref"]))
        if "anyOf" in schema:
            parts.append(self._either([self.lexeme(part) for part in schema["anyOf"]]))
        for keyword in schema.keys() & {"const", "enum"}:
            values = constants({keyword: schema[keyword]}) or ()
            parts.append(self._either([literal(value) for value in values if isinstance(value, str)]))
        if "pattern" in schema:
            parts.append(self._search(schema["pattern"]))
        if schema.keys() & {"minLength", "maxLength"}:
            least, most = schema.get("minLength", 0), schema.get("maxLength", "")
            parts.append(f"/(?s:.{{{least},{most}}})/" if most == "" or least <= most else None)
        if None in parts:
            return None
        limits = [part for part in parts if part and part != ANY_TEXT]
        return self._lark.lexeme(" & ".join(limits)) if limits else ANY_TEXT

    def _search(self, pattern: str) -> str:
        self._patterns += 1
        if self._patterns > _MOST_PATTERNS:
            raise RefusalError(f"a string has more than {_MOST_PATTERNS} patterns; join some")
        return search(pattern, self._lark)

    def _either(self, options: list[str | None]) -> str | None:
        if ANY_TEXT in options:
            return ANY_TEXT
        return self._lark.lexeme(" | ".join(filter(None, options))) if any(options) else None

    def _reference(self, name: str) -> str | None:
        if name not in self._referenced:
            self._referenced[name] = self.lexeme(self._definitions[name])
        return self._referenced[name]
