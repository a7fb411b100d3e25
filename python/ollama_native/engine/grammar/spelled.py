"""Writes as rules what llguidance's JSON compiler cannot enforce, and the objects, arrays and unions around it.

That compiler rounds numbers to doubles, and lacks look-ahead, "uniqueItems" and "propertyNames". It gets the rest.
Plain numbers are written here too where that is easy, to keep them finite.
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from ollama_native.engine.grammar.bounds import is_exact
from ollama_native.engine.grammar.document import Schema, children, tuple_items, type_names
from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.engine.grammar.lark import EMPTY, Lark, joined, literal, separated
from ollama_native.engine.grammar.patterns import looks_ahead
from ollama_native.engine.grammar.schema import Prepared
from ollama_native.engine.grammar.texts import text_lexeme
from ollama_native.schemas import constants, declared_types

FINITE_NUMBER = (
    r"/-?(0|[1-9][0-9]{0,199})(\.[0-9]+)?([eE](-[0-9]{1,3}|\+?0?[0-9]{1,2}))?"
    r"|-?[0-9](\.[0-9]+)?[eE]\+?([12][0-9][0-9]|30[0-7])/"
)
"""llguidance's own has any exponent, and whoever parses 1e999 gets infinity."""
_MOST_PARTS = 400
"""A larger schema is not spelled out for that reason alone, since the work can grow with the square of its size."""

_COMMA = '", "'
_UNESCAPED = r'/[^"\\\x00-\x1F\x7F]*/'
_GENERAL = {"allOf", "anyOf", "const", "enum"}
_STRING = {"pattern", "minLength", "maxLength"}
_ARRAY = {"items", "prefixItems", "additionalItems", "minItems", "maxItems", "uniqueItems"}
_OBJECT = {"properties", "required", "additionalProperties"}
_MAP = {"patternProperties", "additionalProperties", "propertyNames", "minProperties", "maxProperties"}
_KEYWORDS = {"string": _STRING, "array": _ARRAY, "object": _OBJECT | _MAP}
_ONLY_PLAIN = "can only be used within plain objects, arrays and unions"


def delegated(schema: Schema, definitions: Mapping[str, Schema], options: Mapping[str, Any]) -> str:
    named = {reference.rpartition("/")[2]: definition for reference, definition in definitions.items()}
    return f"%json {_dumps({'allOf': [schema], '$defs': named, 'x-guidance': options})}"


class Speller:
    """For the parts of one prepared schema."""

    def __init__(self, prepared: Prepared, options: Mapping[str, Any], lark: Lark, *, finite: bool) -> None:
        self._definitions = prepared.definitions
        self._document = prepared.document
        self._options = options
        self._lark = lark
        self._finite = finite
        self._names: dict[str, str] = {}

    def value(self, schema: Schema) -> str:
        parts, definitions = self._reached(schema)
        obstacle = next(filter(None, map(_obstacle, parts)), None)
        is_wanted = obstacle or (
            self._finite and len(parts) <= _MOST_PARTS and any(map(_may_overflow, parts)) and _loses_nothing(schema)
        )
        body = self._body(schema) if is_wanted and isinstance(schema, dict) else None
        if obstacle and not body:
            raise RefusalError(obstacle)
        return self._lark.rule(body or delegated(schema, definitions, self._options))

    def _reached(self, schema: Schema) -> tuple[list[dict[str, Any]], dict[str, Schema]]:
        """The schemas in this one, and the definitions among them."""
        parts, definitions, pending = [], {}, [schema]
        while pending:
            if isinstance(part := pending.pop(), dict):
                parts.append(part)
                pending += children(part)
                if (reference := part.get("$ref")) and reference not in definitions:
                    definitions[reference] = self._definitions[reference]
                    pending.append(definitions[reference])
        # What several parts refer to is compiled for each.
        self._document.spend(len(parts) // 4)
        return parts, definitions

    def _body(self, schema: dict[str, Any]) -> str | None:
        keywords, types = schema.keys() - {"type"}, declared_types(schema)
        if keywords in ({"const"}, {"enum"}):
            return " | ".join(_literal(value) for value in constants(schema) or () if type_names(value) & types)
        if keywords == {"$ref"}:
            return self._reference(schema["$ref"], types)
        if keywords == {"anyOf"} or (keywords == {"allOf"} and len(schema["allOf"]) == 1):
            return self._any_of(_typed(part, types) for part in schema.get("anyOf") or schema.get("allOf", ()))
        if isinstance(schema.get("type"), list):
            return self._any_of(_typed(schema, declared_types({"type": kind})) for kind in schema["type"])
        if schema == {"type": "number"}:
            return FINITE_NUMBER
        if "string" in types and keywords <= _STRING | _GENERAL and schema.keys() & {"type", "pattern"}:
            return self._string(schema)
        if "array" in types and keywords <= _ARRAY:
            return self._set(schema) if schema.get("uniqueItems") else self._array(schema)
        if "object" in types and keywords <= _OBJECT and schema.get("properties"):
            return self._object(schema)
        return self._map(schema) if "object" in types and keywords <= _MAP else None

    def _any_of(self, options: Iterable[Schema]) -> str:
        return " | ".join(self.value(option) for option in options if option is not False)

    def _reference(self, reference: str, types: Set[str]) -> str:
        target = self._definitions[reference]
        if not declared_types(target if isinstance(target, dict) else {}) <= types:
            return self._any_of([_typed(target, types)])
        if reference not in self._names:
            self._names[reference] = self._lark.reserve()
            self._lark.define(self._names[reference], self.value(self._definitions[reference]))
        return self._names[reference]

    def _string(self, schema: Schema) -> str:
        return self._lark.lexeme(rf'"\"" {text_lexeme(schema, self._definitions, _UNESCAPED, self._lark)} "\""')

    def _array(self, schema: dict[str, Any]) -> str | None:
        first, rest = tuple_items(schema)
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
        least, most = schema.get("minProperties", 0), schema.get("maxProperties")
        if len(patterns) > 1 or (least and most == 0):
            return None
        limits = [{"pattern": each} for each in patterns] + [schema.get("propertyNames", True)]
        key = self.value({"type": "string"}) if limits == [True] else self._string({"allOf": limits})
        value = next(iter(patterns.values()), schema.get("additionalProperties", True))
        member = self._lark.rule(f'{key} ": " {self.value(value)}')
        return f'"{{" {separated(member, _COMMA, least, most)} "}}"'


def _typed(schema: Schema, types: Set[str]) -> Schema:
    """Only the values of these types, and without the obstacles that concern others."""
    whole = schema if isinstance(schema, dict) else {}
    if schema is False or not (kinds := declared_types(whole) & types):
        return False
    if kinds == declared_types(whole) and not isinstance(whole.get("type"), list):
        return schema
    idle = {keyword for kind, keywords in _KEYWORDS.items() if kind not in kinds for keyword in keywords}
    names = sorted(kinds - {"integer"} if "number" in kinds else kinds)
    return {key: value for key, value in whole.items() if key not in idle} | {
        "type": names[0] if len(names) == 1 else names
    }


def _obstacle(schema: Mapping[str, Any]) -> str | None:
    if _is_long(schema.get("const")) or _is_long(schema.get("enum")):
        return f"constants of over 15 digits or 22 decimal places {_ONLY_PLAIN}; write them as strings"
    if any(map(looks_ahead, (schema.get("pattern", ""), *schema.get("patternProperties", ())))):
        return f"a pattern with look-around {_ONLY_PLAIN}"
    return next(
        (f'"{keyword}" {_ONLY_PLAIN}' for keyword in ("uniqueItems", "propertyNames") if keyword in schema), None
    )


def _may_overflow(schema: Mapping[str, Any]) -> bool:
    return schema.keys() == {"type"} and "number" in declared_types(schema)


def _loses_nothing(schema: Schema) -> bool:
    """When it is spelled out."""
    if isinstance(schema, bool) or "patternProperties" in schema or isinstance(schema.get("items"), list):
        return False
    if len(schema.get("prefixItems", ())) > schema.get("minItems", 0):
        return False
    return not schema.get("properties") or schema.get("additionalProperties") is False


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
