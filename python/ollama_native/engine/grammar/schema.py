"""Rewrites a JSON schema as one that llguidance enforces exactly.

The result may allow fewer values than the original, and never more. It holds only keywords that constrain, so neither
"$schema" nor llguidance's own "x-guidance" can switch one off. Each reference in it is "#/$defs/N".
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ollama_native import limits
from ollama_native.engine.grammar.bounds import narrow_bounds
from ollama_native.engine.grammar.document import Document, Schema
from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.engine.grammar.listing import listed_values
from ollama_native.engine.grammar.multiples import charge, divisor
from ollama_native.engine.grammar.strings import is_decimal_text, narrow_strings
from ollama_native.engine.grammar.unions import are_exclusive
from ollama_native.schemas import ANY_NAMES, constants, takes_nothing

_LARGEST_COUNT = 2**31 - 1
_MOST_KEYS = 10_000
_MOST_UNIQUE = 64
"""The bits in the parameter of one of llguidance's rules."""

_LEAST, _MOST = ("minProperties", "minItems", "minLength"), ("maxProperties", "maxItems", "maxLength")
_PLAIN = {
    *("type", "const", "enum", "required", "pattern", "format"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_ONE_CHILD = {"items", "additionalItems", "additionalProperties", "propertyNames"}
_NAMED_CHILDREN = {"properties", "patternProperties"}
_UNIONS = {"anyOf", "oneOf"}
_SHAPING = {*_ONE_CHILD, *_NAMED_CHILDREN, "prefixItems", "required", "minProperties", "const", "enum"}
_UNENFORCEABLE = {
    *("not", "if", "contains", "dependencies", "dependentRequired", "dependentSchemas"),
    *("unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"),
}


@dataclass(frozen=True)
class Prepared:
    root: Schema
    definitions: Mapping[str, Schema]
    """By the text of the reference."""
    mixes_keys: bool
    """Some object takes free keys beside those that it describes."""
    document: Document


@dataclass(frozen=True)
class _Place:
    where: str = "#"
    depth: int = 0
    alone: bool = True
    """No other schema describes the same value, so what this one does not mention can be left out."""
    tags: tuple[str, ...] = ()
    """Keys by which a union around this schema tells its branches apart."""

    def inside(self, *steps: object) -> "_Place":
        return replace(self, where="/".join([self.where, *map(str, steps)]), depth=self.depth + 1)


def prepare(schema: Mapping[str, Any]) -> Prepared:
    """Raises `InvalidRequestError` for what cannot be enforced. llguidance finds the remaining faults."""
    document = Document(schema)
    rewriter = _Rewriter(document)
    root = rewriter.rewrite(schema, _Place())
    if rewriter.has_divisors:
        charge(document, root, rewriter.definitions, rewriter.merged_divisors)
    return Prepared(root, rewriter.definitions, rewriter.mixes_keys, document)


class _Rewriter:
    def __init__(self, document: Document) -> None:
        self.definitions: dict[str, Schema] = {}
        self.mixes_keys = False
        self.has_divisors = False
        self.merged_divisors: set[int] = set()
        self._document = document
        self._deepest = limits.SCHEMA_DEPTH.value()
        self._references: dict[tuple[str, bool, tuple[str, ...]], str] = {}

    def rewrite(self, schema: object, place: _Place) -> Schema:
        self._document.spend()
        if isinstance(schema, bool):
            return schema
        if not isinstance(schema, dict):
            raise RefusalError(f"a schema must be an object, true or false, not {schema!r:.60}", place.where)
        if place.depth > self._deepest:
            reason = f"it is nested more than {self._deepest} deep, counting references; {limits.SCHEMA_DEPTH.advice}"
            raise RefusalError(reason, place.where)
        if takes_nothing(schema):
            return False
        _check(schema, place.where)
        descriptions = len(schema.get("allOf", ())) + len(schema.keys() & {*_UNIONS, "$ref"})
        place = replace(place, alone=place.alone and descriptions + bool(schema.keys() & _SHAPING) <= 1)

        result: dict[str, Any] = {}
        # In the order given, which decides the order of the keys when schemas are merged.
        for keyword in schema:
            result |= self._keyword(keyword, schema, place)
        # With this older keyword, llguidance would take "items" for the tuple and ignore any other meaning.
        if "additionalItems" in result and not isinstance(result.get("items"), list):
            rest = result.pop("additionalItems")
            if "prefixItems" in result:
                result.setdefault("items", rest)
        if "propertyNames" in result:
            self._name_keys(result, place.where)
        if "uniqueItems" in result:
            self._list_items(result, place.where)
        self.has_divisors |= "multipleOf" in result
        if place.alone:
            _imply_type(result)
        else:
            self.merged_divisors.add(divisor(result))
        self._narrow_object(result, place)
        narrow_bounds(result, place.where)
        narrow_strings(result, place.where)
        return result

    def _keyword(self, keyword: str, schema: Mapping[str, Any], place: _Place) -> dict[str, Any]:
        value = schema[keyword]
        if keyword in _PLAIN:
            return {keyword: value}
        if keyword in _LEAST + _MOST:
            return {keyword: min(int(value), _LARGEST_COUNT) if keyword in _MOST else int(value)}
        if keyword == "uniqueItems" and value and schema.get("maxItems") not in (0, 1):
            return {keyword: True}
        if keyword == "contentEncoding" and value == "base64" and "format" not in schema:
            return {"format": value}
        if keyword == "$ref":
            return {keyword: self._reference(value, place)}
        if keyword == "oneOf":
            return self._one_of(schema, place)
        if keyword in ("anyOf", "allOf"):
            if keyword == "anyOf" and any(isinstance(part, dict) and part.get("type") == "number" for part in value):
                value = [part for part in value if not is_decimal_text(part)]
            return {keyword: self._each(value, keyword, place)}
        # A key may match both a name and a pattern.
        child = replace(place, tags=(), alone=place.alone and not schema.keys() >= _NAMED_CHILDREN)
        if keyword in _NAMED_CHILDREN:
            return {keyword: {name: self.rewrite(part, child.inside(keyword, name)) for name, part in value.items()}}
        if keyword in ("prefixItems", "items") and isinstance(value, list):
            return {keyword: self._each(value, keyword, child)}
        return {keyword: self.rewrite(value, child.inside(keyword))} if keyword in _ONE_CHILD else {}

    def _each(self, parts: list[Any], keyword: str, place: _Place) -> list[Schema]:
        return [self.rewrite(part, place.inside(keyword, index)) for index, part in enumerate(parts)]

    def _reference(self, reference: Any, place: _Place) -> str:
        target = self._document.resolve(reference, place.where)
        key = (reference, place.alone, place.tags)
        if key not in self._references:
            name = self._references[key] = f"#/$defs/{len(self._references)}"
            self.definitions[name] = self.rewrite(target, replace(place, where=reference, depth=place.depth + 1))
        return self._references[key]

    def _one_of(self, schema: Mapping[str, Any], place: _Place) -> dict[str, Any]:
        # pydantic does not list a tag that has a default as required, but cannot parse an object without it.
        discriminator = schema.get("discriminator")
        tag = discriminator.get("propertyName") if isinstance(discriminator, dict) else None
        if isinstance(tag, str) and tag not in place.tags:
            place = replace(place, tags=(*place.tags, tag))
        if "anyOf" in schema:
            raise RefusalError('"oneOf" cannot stand beside "anyOf"; put each in a part of an "allOf"', place.where)
        branches = self._each(schema["oneOf"], "oneOf", place)
        written = [
            self.definitions.get(part.get("$ref", ""), part) if isinstance(part, dict) else part for part in branches
        ]
        if not are_exclusive(self._document, schema, written, place.tags, place.where):
            reason = 'a value might fit several branches of "oneOf"; use "anyOf", or give each a required constant'
            raise RefusalError(reason, place.where)
        return {"anyOf": branches}

    def _name_keys(self, schema: dict[str, Any], where: str) -> None:
        """Where it can, "propertyNames" becomes "properties" or "patternProperties", which llguidance knows."""
        names = schema.pop("propertyNames")
        if names in ANY_NAMES:
            return
        if "properties" in schema:
            raise RefusalError('"propertyNames" cannot stand beside "properties"; remove one of them', where)
        values, is_plain = schema.get("additionalProperties", True), "patternProperties" not in schema
        if is_plain and (keys := listed_values(names, self.definitions, _MOST_KEYS)) is not None:
            described = {key: values for key in keys if isinstance(key, str)}
            schema |= {"properties": described, "additionalProperties": False}
        elif (
            is_plain
            and isinstance(names, dict)
            and {"type": "string", **names} == {"type": "string", "pattern": names.get("pattern")}
        ):
            schema |= {"patternProperties": {names["pattern"]: values}, "additionalProperties": False}
        else:
            schema["propertyNames"] = names

    def _list_items(self, schema: dict[str, Any], where: str) -> None:
        """Of a set, whose grammar must remember the values that it has used."""
        values = listed_values(schema.get("items"), self.definitions, _MOST_UNIQUE)
        if values is None or "prefixItems" in schema:
            reason = f"cannot be enforced, except for a choice of up to {_MOST_UNIQUE} values"
            raise RefusalError(f'"uniqueItems" {reason}; ask for a list in place of a set', where)
        schema["items"] = {"enum": [value for index, value in enumerate(values) if value not in values[:index]]}

    def _narrow_object(self, schema: dict[str, Any], place: _Place) -> None:
        if place.tags and not schema.keys() & {"$ref", "anyOf"}:
            schema["required"] = list(dict.fromkeys([*schema.get("required", ()), *place.tags]))
        named, required = schema.get("properties", {}), set(schema.get("required", ()))
        least = schema.get("minProperties", 0)
        if named or schema.get("patternProperties"):
            # As in Ollama. A model that may invent keys does, and no closing brace is ever forced.
            if place.alone and required <= named.keys() and (least <= len(named) or "patternProperties" in schema):
                schema.setdefault("additionalProperties", False)
            self.mixes_keys |= schema.get("additionalProperties") is not False
        has_free_keys = schema.get("additionalProperties") is not False or "patternProperties" in schema
        if has_free_keys and least > len(required) + 1:
            reason = '"minProperties" cannot count several free keys, since one may repeat; list them in "required"'
            raise RefusalError(reason, place.where)


def _imply_type(schema: dict[str, Any]) -> None:
    """As in Ollama. Strictly, a schema with "properties" and no "type" is also satisfied by any string."""
    if constants(schema) is None:
        if schema.keys() & _NAMED_CHILDREN:
            schema.setdefault("type", "object")
        elif schema.keys() & {"items", "prefixItems"}:
            schema.setdefault("type", "array")


def _check(schema: Mapping[str, Any], where: str) -> None:
    """Refuses what no grammar can enforce, and wrong types in the keywords that are read here."""
    for keyword in sorted(schema.keys() & _UNENFORCEABLE):
        raise RefusalError(f'"{keyword}" cannot be enforced; remove it, and check the reply yourself', where)
    kinds = (
        (("properties", "patternProperties"), dict, "an object"),
        (("pattern", "format"), str, "a string"),
        (("anyOf", "oneOf", "allOf", "prefixItems", "required", "enum"), list, "an array"),
    )
    for keywords, kind, name in kinds:
        for keyword in keywords:
            if keyword in schema and not isinstance(schema[keyword], kind):
                raise RefusalError(f'"{keyword}" must be {name}, not {schema[keyword]!r:.60}', where)
    for keyword in _LEAST + _MOST:
        count = schema.get(keyword, 0)
        if type(count) not in (int, float) or count < 0 or count % 1 != 0:
            raise RefusalError(f'"{keyword}" must be a whole number, 0 or more, not {count!r:.60}', where)
    if not all(isinstance(key, str) for key in schema.get("required", ())):
        raise RefusalError('"required" must list strings', where)
