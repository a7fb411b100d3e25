"""A JSON schema is refused, or compiles to a grammar whose texts are JSON that the schema allows."""

import json
import random
from contextlib import suppress

import jsonschema

from ollama_native.errors import InvalidRequestError
from tests.fuzz import schemas
from tests.grammar.spelling import END, allowed, compiled

_MOST_TOKENS = 150
_INEXACT = ("multipleOf", "pattern", "nullable", "$ref", "exclusiveM")
"""Where `jsonschema` is no judge: it divides floats, reads Python's patterns and one draft, and follows any URL."""


def draw(chance):
    return schemas.schema(chance), chance.getrandbits(16)


def check(case):
    schema, seed = case
    try:
        matcher = compiled(schema)
        text = _whole_text(matcher, random.Random(seed))
    except InvalidRequestError:
        return "refused"
    if text is None:
        return "compiled"
    value = json.loads(text)
    with suppress(jsonschema.SchemaError):
        if not any(keyword in json.dumps(schema) for keyword in _INEXACT):
            jsonschema.validate(value, schema, jsonschema.Draft202012Validator)
            return "validated"
    return "written"


def _whole_text(matcher, chance):
    text = bytearray()
    while len(text) < _MOST_TOKENS:
        choices = [END] if matcher.complete else allowed(matcher)
        closing = [token for token in choices if token == END or token in b'"]},']
        token = chance.choice(closing if closing and chance.random() < 0.5 else choices)
        if token == END:
            return text.decode()
        matcher.accept(token)
        text.append(token)
    return None
