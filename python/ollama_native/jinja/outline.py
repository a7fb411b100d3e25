"""A tool's schema in a plain form, for grammars that cannot be left to llguidance's JSON compiler.

A part is `{}` for any value, or has one "type", or is an "anyOf" of such parts. It has no references.
"""

from collections.abc import Mapping
from typing import Any, NoReturn, TypeAlias

from ollama_native.chat.reply.parameters import Parameters
from ollama_native.chat.reply.syntax import Tool
from ollama_native.errors import InvalidRequestError
from ollama_native.schemas import ANY_NAMES, TYPES, takes_nothing

Outline: TypeAlias = dict[str, Any]

LISTS = frozenset({"enum", "const"})
_NUMBER_LIMITS = LISTS | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_OWN_KEYWORDS = {
    "null": frozenset[str](),
    "boolean": LISTS,
    "integer": _NUMBER_LIMITS,
    "number": _NUMBER_LIMITS,
    "string": LISTS | {"pattern", "format", "minLength", "maxLength"},
    "array": frozenset({"minItems", "maxItems"}),
    "object": frozenset[str](),
}
LIMITS = frozenset[str]().union(*_OWN_KEYWORDS.values())
"""All the keywords that an outline can keep beside those that give it its shape."""
_SHAPING = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "oneOf", "allOf", "$ref"}
_NEVER_KEPT = {
    *("not", "if", "$dynamicRef", "$recursiveRef", "allOf", "oneOf"),
    *("prefixItems", "contains", "uniqueItems", "unevaluatedItems"),
    *("patternProperties", "propertyNames", "minProperties", "maxProperties", "unevaluatedProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas"),
}
_IDLE = [("uniqueItems", False), ("minProperties", 0), *(("propertyNames", names) for names in ANY_NAMES)]
_MOST_PARTS = 2000
_MOST_DEPTH = 24
_MOST_KEYS = 128
"""In an object and those around it. Upstream's grammar for them is a chain, which is followed on the native stack."""
_LONGEST_KEY = 256


class Outliner:
    """For one schema."""

    def __init__(self, schema: Mapping[str, Any], kept: frozenset[str] = frozenset()) -> None:
        """`kept` are among `LIMITS`. With none, any schema gives an outline that some value fits."""
        self._parameters = Parameters(schema)
        self._kept = kept
        self._room = _MOST_PARTS
        self._keys_around = 0
        self.dropped: list[str] = []
        """The keywords that constrain the arguments, and are not in the outline."""
        outline = self._part(schema, ())
        if outline.get("type") != "object":
            self.dropped.append("anyOf" if outline else "type")
            outline = {"type": "object", "additionalProperties": {}}
        self.outline = outline

    def _part(self, schema: object, above: tuple[int, ...]) -> Outline:
        self._room -= 1
        if not isinstance(schema, Mapping):
            return {} if schema is True else self._drop("$ref" if schema is None else "items")
        if id(schema) in above or len(above) > _MOST_DEPTH or self._room < 0:
            self._drop("$ref")
            schema = {"type": sorted(self._parameters.types(schema))}
        above = (*above, id(schema))
        if "$ref" in schema:
            return self._joined(schema, "$ref", self._parameters.references.target(schema["$ref"]), above)
        if isinstance(parts := schema.get("allOf"), list) and len(parts) == 1:
            return self._joined(schema, "allOf", parts[0], above)
        self.dropped += [key for key in schema if key in _NEVER_KEPT and (key, schema[key]) not in _IDLE]
        for keyword in ("anyOf", "oneOf"):
            if isinstance(parts := schema.get(keyword), list):
                return _union([self._joined(schema, keyword, part, above) for part in parts if not takes_nothing(part)])
        types = self._parameters.types(schema)
        if not types or (types == TYPES and not schema.keys() & (LIMITS | _SHAPING)):
            return {} if types else self._drop("type")
        return _union([self._typed(schema, kind, above) for kind in sorted(types - _within_number(types))])

    def _joined(self, schema: Mapping[str, Any], keyword: str, part: object, above: tuple[int, ...]) -> Outline:
        """Of `part`, together with what stands beside the keyword that leads to it."""
        beside = {key: schema[key] for key in schema.keys() & (LIMITS | _SHAPING | _NEVER_KEPT) if key != keyword}
        if not beside or not isinstance(part, Mapping):
            return self._part(beside if part is True else part, above)
        if any(beside[key] != part[key] for key in beside.keys() & part.keys()):
            self._drop(keyword)
        return self._part(part if id(part) in above else {**beside, **part}, (*above, id(part)))

    def _typed(self, schema: Mapping[str, Any], kind: str, above: tuple[int, ...]) -> Outline:
        limits = schema.keys() & (_OWN_KEYWORDS[kind] | (LISTS if kind in ("array", "object") else set()))
        kept = limits & _OWN_KEYWORDS[kind] & self._kept
        self.dropped += sorted(limits - kept)
        outline = {"type": kind} | {keyword: schema[keyword] for keyword in sorted(kept)}
        if kind == "array":
            return outline | {"items": self._part(schema.get("items", True), above)}
        return outline | self._members(schema, above) if kind == "object" else outline

    def _members(self, schema: Mapping[str, Any], above: tuple[int, ...]) -> Outline:
        """Named keys and no others, or else free keys."""
        named, required = schema.get("properties", {}), schema.get("required", [])
        other = schema.get("additionalProperties", True)
        if not (isinstance(named, Mapping) and isinstance(required, list) and all(type(k) is str for k in required)):
            return {"additionalProperties": self._drop("properties")}
        if not (named or required or takes_nothing(other)):
            return {"additionalProperties": self._part(other, above)}
        members = {**named, **{key: other for key in required if key not in named}}
        if self._keys_around + len(members) > _MOST_KEYS or any(len(key) > _LONGEST_KEY for key in members):
            return {"additionalProperties": self._drop("properties")}
        self._keys_around += len(members)
        parts = {k: self._part(part, above) for k, part in members.items() if k in required or not takes_nothing(part)}
        self._keys_around -= len(members)
        return {"properties": parts, "required": required, "additionalProperties": False}

    def _drop(self, keyword: str) -> Outline:
        self.dropped.append(keyword)
        return {}


def outline_of(tool: Tool, kept: frozenset[str]) -> Outline:
    """Raises `InvalidRequestError` if a keyword would be lost, unless the tool is loose."""
    outliner = Outliner(tool.parameters, frozenset() if tool.loose else kept)
    if outliner.dropped and not tool.loose:
        refuse(outliner.dropped[0])
    return outliner.outline


def refuse(keyword: str) -> NoReturn:
    raise InvalidRequestError(f'"{keyword}" cannot be enforced here, in the way that this model writes its calls')


def _within_number(types: frozenset[str]) -> set[str]:
    return {"integer"} if "number" in types else set()


def _union(parts: list[Outline]) -> Outline:
    options = [option for part in parts for option in part.get("anyOf", [part])]
    if not options or {} in options:
        return {}
    return options[0] if len(options) == 1 else {"anyOf": options}
