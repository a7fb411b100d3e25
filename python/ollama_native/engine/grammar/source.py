"""The text of llguidance's grammar for a format."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ollama_native.engine.grammar.bounds import is_exact
from ollama_native.engine.grammar.document import Schema, constants, declared_types, objects_in, type_names
from ollama_native.engine.grammar.endless import refuse_endless
from ollama_native.engine.grammar.faults import refusal
from ollama_native.engine.grammar.schema import Prepared, prepare

# With one way to space a reply, all that lies between two values is forced. It is the way of Python's json.dumps.
_FIXED_SPACING = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
# Without a schema little can be forced, so the model may indent as it likes, but not for ever.
_FREE_SPACING = {"whitespace_pattern": r" |\n[ \t]{0,20}"}
_ALL_ESCAPES = {"json_allow_general_unicode_escapes": True}
# "\u0061" would pass for a free key, and replace the value of "a" in whatever parses the reply.
_NO_UNICODE_ESCAPES = {"json_allowed_escapes": 'nrbtf\\"'}
# Characters that only such an escape can spell, as they stand in a text or are named in a pattern.
_CONTROL = re.compile(r"[\x00-\x07\x0b\x0e-\x1f\x7f]")
_NAMED_CONTROL = re.compile(r"\\[av]|\\(x|u00|U0{6})([01][0-9a-fA-F]|7[fF])|\\[xuU]\{|\\p\{C|:cntrl:")


def grammar_source(format: str | Mapping[str, Any]) -> str:
    """For "json" or a JSON schema. Raises `InvalidRequestError`."""
    if isinstance(format, str):
        return _lark({"start": _json({"type": "object"}, _FREE_SPACING | _ALL_ESCAPES)})
    try:
        prepared = prepare(format)
        refuse_endless(prepared)
        parts = [prepared.root, *prepared.definitions.values()]
        options = _FIXED_SPACING | (_NO_UNICODE_ESCAPES if prepared.mixes_keys else _ALL_ESCAPES)
        # llguidance would leave out the characters that it may not spell.
        if prepared.mixes_keys and _has_control_character(parts):
            raise refusal('control characters cannot be used beside free keys; set "additionalProperties" to false')
        if _has_long_constant(parts):
            return _SpelledOut(prepared, options).source()
    except RecursionError:
        raise refusal("it is nested too deeply, or refers to itself with nothing in between") from None
    definitions = {name.rpartition("/")[2]: schema for name, schema in prepared.definitions.items()}
    return _lark({"start": _json({"allOf": [prepared.root], "$defs": definitions}, options)})


class _SpelledOut:
    """llguidance rounds a schema's numbers to doubles. So long constants and what holds them become rules."""

    def __init__(self, prepared: Prepared, options: Mapping[str, Any]) -> None:
        self._prepared = prepared
        self._options = options
        self._rules: dict[str, str] = {}

    def source(self) -> str:
        named = {_rule_name(reference): schema for reference, schema in self._prepared.definitions.items()}
        tops = {name: self._body(schema) for name, schema in {"start": self._prepared.root, **named}.items()}
        return _lark(tops | self._rules)

    def _rule(self, body: str) -> str:
        name = f"rule_{len(self._rules)}"
        self._rules[name] = body
        return name

    def _value(self, schema: Schema) -> str:
        return self._rule(self._body(schema))

    def _body(self, schema: Schema) -> str:
        if isinstance(schema, bool) or not (_has_long_constant(schema) or _has_reference(schema)):
            return _json({"allOf": [schema]}, self._options)
        keywords, types = schema.keys() - {"type"}, declared_types(schema)
        if keywords in ({"const"}, {"enum"}):
            if values := [value for value in constants(schema) or () if type_names(value) & types]:
                return " | ".join(map(_literal, values))
        elif schema.keys() == {"$ref"}:
            return _rule_name(schema["$ref"])
        elif schema.keys() == {"anyOf"} or (schema.keys() == {"allOf"} and len(schema["allOf"]) == 1):
            return " | ".join(map(self._value, schema.get("anyOf") or schema["allOf"]))
        elif (
            "array" in types and keywords <= {"items", "minItems", "maxItems"} and isinstance(schema.get("items"), dict)
        ):
            return self._array(schema)
        elif "object" in types and keywords <= {"properties", "required", "additionalProperties"}:
            properties, required = schema.get("properties", {}), schema.get("required", ())
            if properties and all(key in properties for key in required):
                return self._object(properties, required)
        raise refusal(
            "constants of over 15 digits can only be used with plain objects, arrays and unions; write them as strings"
        )

    def _array(self, schema: Mapping[str, Any]) -> str:
        item, least, most = self._value(schema["items"]), schema.get("minItems", 0), schema.get("maxItems")
        if most == 0 and not least:
            return '"[]"'
        more = f'(", " {item}){{{max(least - 1, 0)},{"" if most is None else most - 1}}}'
        return f'"[" ({item} {more}){"" if least else "?"} "]"'

    def _object(self, properties: Mapping[str, Schema], required: list[str]) -> str:
        # From the last key back: what remains when no member has been written yet, and when one has.
        first = later = '"}"'
        for key, schema in reversed(list(properties.items())):
            member = f'{_literal(key)} ": " {self._value(schema)} {later}'
            first = self._rule(member if key in required else f"{member} | {first}")
            later = self._rule(f'", " {member}' if key in required else f'", " {member} | {later}')
        return f'"{{" {first}'


def _has_control_character(value: object, is_pattern: bool = False) -> bool:
    if isinstance(value, dict):
        return any(
            _has_control_character(key, is_pattern)
            or _has_control_character(item, key in ("pattern", "patternProperties"))
            for key, item in value.items()
        )
    if isinstance(value, list):
        return any(map(_has_control_character, value))
    return isinstance(value, str) and bool(_CONTROL.search(value) or (is_pattern and _NAMED_CONTROL.search(value)))


def _has_long_constant(schema: object) -> bool:
    return any(_is_long(node.get("const")) or _is_long(node.get("enum")) for node in objects_in(schema))


def _is_long(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_long, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float) and not is_exact(value)


def _has_reference(schema: Schema) -> bool:
    return any(isinstance(node.get("$ref"), str) for node in objects_in(schema))


def _rule_name(reference: str) -> str:
    return f"definition_{reference.rpartition('/')[2]}"


def _dumps(value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except ValueError:
        raise refusal("JSON has no infinity or NaN") from None


def _literal(value: object) -> str:
    """The rule that matches this value's JSON."""
    return _dumps(_dumps(value))


def _json(schema: Mapping[str, Any], options: Mapping[str, Any]) -> str:
    return f"%json {_dumps({**schema, 'x-guidance': options})}"


def _lark(rules: Mapping[str, str]) -> str:
    return "".join(f"{name}: {body}\n" for name, body in rules.items())
