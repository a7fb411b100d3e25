"""Writes as rules what llguidance's JSON compiler cannot enforce, and the objects, arrays and unions around it.

That compiler rounds numbers to doubles, and lacks look-ahead, "uniqueItems" and "propertyNames". It gets the rest.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ollama_native.engine.grammar.bounds import is_exact
from ollama_native.engine.grammar.document import Schema, constants, declared_types, type_names
from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.engine.grammar.lark import EMPTY, Lark, joined, literal, separated
from ollama_native.engine.grammar.patterns import looks_ahead
from ollama_native.engine.grammar.schema import Prepared
from ollama_native.engine.grammar.texts import text_lexeme

_COMMA = '", "'
_UNESCAPED = r'/[^"\\\x00-\x1F\x7F]*/'
_STRING = {"type", "pattern", "minLength", "maxLength", "allOf", "anyOf", "const", "enum"}
_ARRAY = {"type", "items", "prefixItems", "additionalItems", "minItems", "maxItems", "uniqueItems"}
_OBJECT = {"type", "properties", "required", "additionalProperties"}
_MAP = {"type", "patternProperties", "additionalProperties", "propertyNames", "minProperties", "maxProperties"}
_ONLY_PLAIN = "can only be used within plain objects, arrays and unions"


def delegated(schema: Schema, definitions: Mapping[str, Schema], options: Mapping[str, Any]) -> str:
    named = {reference.rpartition("/")[2]: definition for reference, definition in definitions.items()}
    return f"%json {_dumps({'allOf': [schema], '$defs': named, 'x-guidance': options})}"


class Speller:
    """For the parts of one prepared schema."""

    def __init__(self, prepared: Prepared, options: Mapping[str, Any], lark: Lark) -> None:
        self._definitions = prepared.definitions
        self._document = prepared.document
        self._options = options
        self._lark = lark
        self._names: dict[str, str] = {}

    def value(self, schema: Schema) -> str:
        parts, definitions = self._reached(schema)
        obstacle = next(filter(None, map(_obstacle, parts)), None)
        if isinstance(schema, bool) or not obstacle:
            return self._lark.rule(delegated(schema, definitions, self._options))
        if not (body := self._body(schema)):
            raise RefusalError(obstacle)
        return self._lark.rule(body)

    def _reached(self, schema: Schema) -> tuple[list[dict[str, Any]], dict[str, Schema]]:
        """The schemas in this one, and the definitions among them."""
        parts, definitions, pending = [], {}, [schema]
        while pending:
            if isinstance(part := pending.pop(), dict):
                parts.append(part)
                pending += _children(part)
                if (reference := part.get("$ref")) and reference not in definitions:
                    definitions[reference] = self._definitions[reference]
                    pending.append(definitions[reference])
        # What several parts refer to is compiled for each.
        self._document.spend(len(parts) // 4)
        return parts, definitions

    def _body(self, schema: dict[str, Any]) -> str | None:
        keywords, types = schema.keys(), declared_types(schema)
        if keywords - {"type"} in ({"const"}, {"enum"}):
            return " | ".join(_literal(value) for value in constants(schema) or () if type_names(value) & types)
        if keywords == {"$ref"}:
            return self._definition(schema["$ref"])
        if keywords == {"anyOf"} or (keywords == {"allOf"} and len(schema["allOf"]) == 1):
            return " | ".join(self.value(part) for part in schema.get("anyOf") or schema["allOf"] if part is not False)
        if isinstance(schema.get("type"), list):
            return " | ".join(self._as_type(schema, kind) for kind in schema["type"])
        if "string" in types and keywords <= _STRING and keywords & {"type", "pattern"}:
            return self._string(schema)
        if "array" in types and keywords <= _ARRAY:
            return self._set(schema) if schema.get("uniqueItems") else self._array(schema)
        if "object" in types and keywords <= _OBJECT and schema.get("properties"):
            return self._object(schema)
        return self._map(schema) if "object" in types and keywords <= _MAP else None

    def _as_type(self, schema: dict[str, Any], kind: str) -> str:
        if kind == "null" and not schema.keys() & {"const", "enum", "allOf", "anyOf", "$ref"}:
            return '"null"'
        return self.value(schema | {"type": kind})

    def _definition(self, reference: str) -> str:
        if reference not in self._names:
            self._names[reference] = self._lark.reserve()
            self._lark.define(self._names[reference], self.value(self._definitions[reference]))
        return self._names[reference]

    def _string(self, schema: Schema) -> str:
        return self._lark.lexeme(rf'"\"" {text_lexeme(schema, self._definitions, _UNESCAPED, self._lark)} "\""')

    def _array(self, schema: dict[str, Any]) -> str | None:
        first, rest = schema.get("prefixItems", []), schema.get("items", True)
        if isinstance(rest, list):
            first, rest = rest, schema.get("additionalItems", True)
        least, most = schema.get("minItems", 0), schema.get("maxItems", math.inf)
        most = min(most, len(first)) if rest is False else most
        if least > most or len(first) > most:
            return None
        # A tuple is written whole.
        items = [self.value(item) for item in first]
        if most == len(first):
            return f'"[" {f" {_COMMA} ".join(items)} "]"'
        least, most = max(least - len(first), 0), None if most == math.inf else most - len(first)
        if not items:
            return f'"[" {separated(self.value(rest), _COMMA, least, most)} "]"'
        more = separated(self.value(rest), _COMMA, max(least, 1), most)
        return f'"[" {f" {_COMMA} ".join(items)} ({_COMMA} {more}){"" if least else "?"} "]"'

    def _set(self, schema: dict[str, Any]) -> str:
        values = schema["items"]["enum"]
        least, most = schema.get("minItems", 0), min(schema.get("maxItems", math.inf), len(values))
        if least > most:
            raise RefusalError(f'"uniqueItems" leaves too few values for {least} items')
        if not most:
            return '"[" "]"'
        # An item, and what follows one. Their parameter has a bit for each value that has been used.
        item, more = self._lark.reserve(), self._lark.reserve()
        choices = (f"{_literal(value)} {more}::set_bit({bit}) %if bit_clear({bit})" for bit, value in enumerate(values))
        self._lark.define(item, " | ".join(choices), "::_")
        ways = f'"]" %if bit_count_gt(_, {max(least - 1, 0)}) | {_COMMA} {item}::_ %if bit_count_le(_, {most - 1})'
        self._lark.define(more, ways, "::_")
        return f'"[" {item}::0x0' + ("" if least else ' | "[" "]"')

    def _object(self, schema: dict[str, Any]) -> str | None:
        """Writes no keys but those that it describes."""
        properties, required = schema["properties"], set(schema.get("required", ()))
        if not required <= properties.keys():
            return None
        members = [
            (self._lark.rule(f'{_literal(key)} ": " {self.value(value)}'), key in required)
            for key, value in properties.items()
            if value is not False or key in required
        ]
        return f'"{{" {self._some_of(members) if members else EMPTY}{"" if required else "?"} "}}"'

    def _some_of(self, members: Sequence[tuple[str, bool]]) -> str:
        """At least one. By halves, because llguidance would follow a chain of rules on the native stack."""
        if len(members) == 1:
            return members[0][0]
        left, right = members[: len(members) // 2], members[len(members) // 2 :]
        later = (f"({_COMMA} {name}){'' if needed else '?'}" for name, needed in right)
        body = joined([self._some_of(left), *later])
        return self._lark.rule(body if any(needed for _, needed in left) else f"{body} | {self._some_of(right)}")

    def _map(self, schema: dict[str, Any]) -> str | None:
        patterns = schema.get("patternProperties", {})
        if len(patterns) > 1:
            return None
        key = self._string({"allOf": [schema.get("propertyNames", True), *({"pattern": each} for each in patterns)]})
        value = next(iter(patterns.values()), schema.get("additionalProperties", True))
        member = self._lark.rule(f'{key} ": " {self.value(value)}')
        return f'"{{" {separated(member, _COMMA, schema.get("minProperties", 0), schema.get("maxProperties"))} "}}"'


def _children(schema: Mapping[str, Any]) -> Iterator[Schema]:
    for keyword in ("properties", "patternProperties"):
        yield from schema.get(keyword, {}).values()
    for keyword in ("anyOf", "allOf", "prefixItems", "items", "additionalItems", "additionalProperties"):
        yield from value if isinstance(value := schema.get(keyword, []), list) else [value]


def _obstacle(schema: Mapping[str, Any]) -> str | None:
    if _is_long(schema.get("const")) or _is_long(schema.get("enum")):
        return f"constants of over 15 digits {_ONLY_PLAIN}; write them as strings"
    if any(map(looks_ahead, (schema.get("pattern", ""), *schema.get("patternProperties", ())))):
        return f"a pattern with look-around {_ONLY_PLAIN}"
    return next(
        (f'"{keyword}" {_ONLY_PLAIN}' for keyword in ("uniqueItems", "propertyNames") if keyword in schema), None
    )


def _is_long(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_long, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float) and not is_exact(value)


def _dumps(value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except ValueError:
        raise RefusalError("JSON has no infinity or NaN") from None


def _literal(value: object) -> str:
    """The rule that matches this value's JSON."""
    return literal(_dumps(value))
