"""The rule for arguments that are written key by key. All that it allows is read back as valid arguments."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from ollama_native.chat.reply.keyed_form import KeyedForm
from ollama_native.chat.reply.parameters import Parameters, takes_anything
from ollama_native.errors import InvalidRequestError
from ollama_native.rules import Bare, Json, OneOf, Repeat, Rule, Series, Verbatim, optional, series
from ollama_native.schemas import ANY_NAMES, takes_nothing

_MOST_COPIED = 5_000_000
"""In characters. The rule of each argument that holds a reference gets the whole schema."""
_WORDS = {"null": None, "true": True, "false": False}
_BRACKETS = {"array": r"\[", "object": r"\{"}
_SHAPING: dict[str, Any] = {
    "properties": dict,
    "required": list,
    "patternProperties": dict,
    "additionalProperties": dict | bool,
    "propertyNames": dict | bool,
    "minProperties": int,
    "maxProperties": int,
}
_ACROSS_KEYS = {
    *("anyOf", "oneOf", "not", "if", "const", "enum", "dependencies", "dependentRequired", "dependentSchemas"),
    *("unevaluatedProperties", "$dynamicRef", "$recursiveRef"),
}


class Member(NamedTuple):
    key: str
    schema: object
    is_required: bool


def arguments_rule(form: KeyedForm, schema: Mapping[str, Any]) -> Rule:
    """Raises `InvalidRequestError` for what this form cannot hold."""
    try:
        parameters, text = Parameters(schema), repr(schema)
        named = members(parameters)
        if min(len(named or ()), text.count("$ref")) * len(text) > _MOST_COPIED:
            raise InvalidRequestError("it is too large for so many arguments with references; split the tool")
        return _Writer(form, parameters).arguments(named)
    except RecursionError:
        raise InvalidRequestError("it is nested too deeply") from None


def members(parameters: Parameters) -> list[Member] | None:
    """In the schema's order. `None` if it names no keys and allows any. Raises as `arguments_rule` does."""
    schema = _merged(parameters)
    named, required = schema.get("properties", {}), schema.get("required", [])
    other, patterns = schema.get("additionalProperties", True), schema.get("patternProperties")
    if not (named or required) and (patterns or not takes_nothing(other)):
        return None
    if patterns or schema.get("propertyNames", True) not in ANY_NAMES:
        _refuse("patternProperties" if patterns else "propertyNames", "beside named keys")
    values = named | {key: other for key in required if key not in named}
    found = [Member(key, value, key in required) for key, value in values.items()]
    found = [member for member in found if member.is_required or not takes_nothing(member.schema)]
    if schema.get("minProperties", 0) > len(set(required)):
        _refuse("minProperties", "beside optional keys")
    if schema.get("maxProperties", len(found)) < len(found):
        _refuse("maxProperties", "beside optional keys")
    return found


class _Writer:
    def __init__(self, form: KeyedForm, parameters: Parameters) -> None:
        self._form = form
        self._parameters = parameters
        self._key = f"^[^{form.key_ends} ](?:[^{form.key_ends}]*[^{form.key_ends} ])?$"

    def arguments(self, named: list[Member] | None) -> Rule:
        return self._map(_merged(self._parameters)) if named is None else Series(tuple(map(self._member, named)))

    def _member(self, member: Member) -> Rule:
        key, schema, is_required = member
        if not re.fullmatch(self._key, key):
            raise InvalidRequestError(f"this model cannot write the key {key!r:.60}; give it a plainer name")
        rule = series(self._form.before_key, Verbatim(key), self._form.after_key, self._value(schema))
        return rule if is_required else optional(rule)

    def _map(self, schema: Mapping[str, Any]) -> Rule:
        names, patterns = schema.get("propertyNames", True), schema.get("patternProperties", {})
        if len(patterns) > 1:
            _refuse("patternProperties", "with several patterns")
        # A key may be written twice, so only the first surely counts.
        if (least := schema.get("minProperties", 0)) > 1:
            _refuse("minProperties", "above 1 for free keys")
        limits = [{"type": "string", "pattern": self._key}, names, *({"pattern": pattern} for pattern in patterns)]
        key = Bare(self._parameters.apart({"allOf": limits}), self._form.after_key)
        value = self._value(next(iter(patterns.values()), schema.get("additionalProperties", True)))
        return Repeat(series(self._form.before_key, key, value), least, schema.get("maxProperties"))

    def _value(self, schema: object) -> Rule:
        """With all that follows it."""
        form, parameters = self._form, self._parameters
        rest = form.after_value.partition(form.value_end)[2]
        if takes_anything(schema):
            return series(Bare({}, form.value_end), rest)
        whole = schema if isinstance(schema, Mapping) else {"allOf": [schema]}
        types = parameters.types(whole)
        if "string" not in types:
            return series(Json(parameters.apart(whole)), form.after_value)
        is_free = parameters.takes_any_string(whole)
        options: list[Rule] = [series(self._text(whole, types, is_free), rest)]
        if others := types & {*_BRACKETS, *(() if is_free else ("integer", "number"))}:
            options.append(series(Json(parameters.apart({"allOf": [whole], "type": sorted(others)})), form.after_value))
        return OneOf(tuple(options))

    def _text(self, schema: Mapping[str, Any], types: frozenset[str], is_free: bool) -> Bare:
        """A string, or one of JSON's words, which a string that starts as it does would hide from the lexer."""
        end, padding = self._form.value_end, self._form.padding[1]
        words = [word for word, value in _WORDS.items() if self._parameters.takes(schema, value)]
        limits = [{"anyOf": [schema, {"enum": words}]} if words and not is_free else schema]
        # What starts as an array or an object is held to be one.
        if brackets := "".join(bracket for name, bracket in _BRACKETS.items() if name in types):
            limits.append({"pattern": rf"^(?![ \t\r\n]*[{brackets}])"})
        # A model may forget the padding, but then the reader could take a character that a limit has counted.
        if padding and not is_free:
            limits.append({"pattern": rf"^(?![\s\S]*{re.escape(end)})"})
        return Bare(self._parameters.apart({"allOf": limits}), end if is_free else padding + end)


def _merged(parameters: Parameters) -> dict[str, Any]:
    """The keywords that shape the arguments, through references and "allOf"."""
    shapes = [shape for part in parameters.parts if (shape := _shape(part, parameters))]
    if len(shapes) == 1:
        return shapes[0]
    named = [pair for shape in shapes for pair in shape.get("properties", {}).items()]
    if len(dict(named)) < len(named) or any(shape.keys() - {"properties", "required"} for shape in shapes):
        _refuse("allOf", "with parts that limit each other's keys")
    return {"properties": dict(named), "required": [key for shape in shapes for key in shape.get("required", ())]}


def _shape(part: Mapping[str, Any], parameters: Parameters) -> dict[str, Any]:
    for keyword in sorted(part.keys() & _ACROSS_KEYS):
        _refuse(keyword, "at the top")
    if "object" not in parameters.types(part):
        raise InvalidRequestError('no object fits it; check each "type" and "$ref" at its top')
    shape = {keyword: part[keyword] for keyword in _SHAPING if keyword in part}
    for keyword, value in shape.items():
        is_wrong = not isinstance(value, _SHAPING[keyword]) or (type(value) is int and value < 0)
        if is_wrong or (keyword == "required" and not all(isinstance(key, str) for key in value)):
            raise InvalidRequestError(f'"{keyword}" cannot be {value!r:.60}')
    return shape


def _refuse(keyword: str, where: str) -> NoReturn:
    raise InvalidRequestError(
        f'this model writes arguments key by key, so "{keyword}" cannot be enforced {where}; move it into a property'
    )
