"""Schemas as pydantic and zod write them."""

import datetime
import fractions
import ipaddress
import json
import uuid
from random import Random
from typing import Annotated, Literal, NamedTuple

import jsonschema
import pydantic
import pytest
from pydantic import Discriminator, Field, Tag, TypeAdapter

from ollama_native.engine.grammar.formats import FORMATS
from ollama_native.rules import Bare
from tests.grammar.schemas import Colour, Person, Tree, record
from tests.grammar.spelling import accepts, babble

TRIALS = 8


class Point(NamedTuple):
    colours: set[Colour]
    shown: bool = True


class Folder(pydantic.BaseModel):
    name: str = ""
    owner: Person | None = None
    rights: frozenset[Literal["read", "write"]]
    inner: "dict[str, Folder]" = Field({}, max_length=1)


TYPES = [
    *(datetime.timedelta, fractions.Fraction, pydantic.UUID1, pydantic.AnyUrl, pydantic.Base64UrlBytes),
    *(ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network, pydantic.IPvAnyInterface),
    *(bytes, pydantic.Base64Bytes, pydantic.SecretStr, pydantic.JsonValue, Point, Folder),
    *(set[bool], set[Colour | None], set[pydantic.conint(ge=0, lt=7)], tuple[set[Colour], ...], tuple[()]),
    *(dict[uuid.UUID, bool], dict[datetime.date, bool], dict[Colour, set[Colour]]),
    dict[pydantic.constr(min_length=2, max_length=3), bool],
    dict[pydantic.constr(pattern="^a+$", max_length=3), bool],
    pydantic.confloat(multiple_of=0.25, ge=0, le=2),
    Annotated[
        Annotated[Person, Tag("person")] | Annotated[Tree, Tag("tree")],
        Discriminator(lambda value: "person" if "age" in value else "tree"),
    ],
]


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: f"{kind!s:.50}")
def test_random_choices_fit_a_pydantic_type(kind):
    adapter = TypeAdapter(kind)
    schema = adapter.json_schema()
    validator = jsonschema.Draft202012Validator(schema)
    for seed in range(TRIALS):
        text = babble(schema, Random(seed))
        validator.validate(json.loads(text))
        adapter.validate_json(text)


def text(name, pattern):
    return {"type": "string", "format": name, "pattern": pattern}


# These have the shapes of zod's, which put a pattern beside each format.
EMAIL = text("email", r"^(?!\.)(?!.*\.\.)[\w'+.-]*[\w+-]@([a-z0-9][a-z0-9-]*\.)+[a-z]{2,}$")
DURATION = text("duration", r"^P(?:\d+W|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(?:T(?=\d)(\d+H)?(\d+M)?(\d+S)?)?)$")
HOST = text("hostname", r"^(?=.{1,253}\.?$)[a-z0-9]+(?:\.[a-z0-9]+)*\.?$")
CLOSED = {"additionalProperties": False}
ZOD = {
    "email": ({**EMAIL, "maxLength": 40}, "ada.hill@a.example", "ada..hill@a.example"),
    "duration": (DURATION, "P1DT2H", "P1DT"),
    "hostname": (HOST, "a.example", "a..example"),
    "own format": (text("ulid", "^[0-9A-HJKMNP-TV-Z]{26}$"), "0" * 26, "I" * 26),
    "two checks": (
        {"type": "string", "format": "starts_with", "allOf": [{"pattern": "^a"}, {"pattern": "^.z"}]},
        "az",
        "a",
    ),
    "nullable": ({"anyOf": [EMAIL, {"type": "null"}]}, None, "a"),
    "optional": ({"properties": {"to": EMAIL, "never": {"not": {}}, "n": {"type": "integer"}}}, {"n": 1}, {"never": 1}),
    "tuple with a rest": ({"type": "array", "items": [EMAIL], "additionalItems": {"const": 1}}, ["a@b.cd", 1], [1]),
    "recursive": (
        record(to=EMAIL, more={"type": "array", "items": {"$ref": "#"}, "maxItems": 1}) | CLOSED,
        {"to": "a@b.cd", "more": [{"to": "e@f.gh", "more": []}]},
        {"to": "a@b.cd", "more": [{"to": ".e@f.gh", "more": []}]},
    ),
    "tagged": (
        {"oneOf": [record(k={"const": "a"}, to=EMAIL) | CLOSED, record(k={"const": "b"}) | CLOSED]},
        {"k": "a", "to": "a@b.cd"},
        {"k": "a"},
    ),
    "record": (
        {"type": "object", "propertyNames": EMAIL, "additionalProperties": {"const": 1}},
        {"a@b.cd": 1},
        {"a": 1},
    ),
    "full record": (
        {"type": "object", "propertyNames": {"anyOf": [{"const": "a"}, {"const": "b"}]}, "required": ["a", "b"]},
        {"a": 1, "b": 2},
        {"a": 1},
    ),
}


@pytest.mark.parametrize(("schema", "good", "bad"), ZOD.values(), ids=ZOD)
def test_zods_schemas_are_enforced(schema, good, bad):
    assert accepts(schema, json.dumps(good))
    assert not accepts(schema, json.dumps(bad))
    validator = jsonschema.Draft7Validator(schema)
    for seed in range(TRIALS):
        validator.validate(json.loads(babble(schema, Random(seed))))


EXAMPLES = {
    "date": "2024-02-29",
    "time": "09:30:00Z",
    "date-time": "2024-02-29T09:30:00+01:00",
    "duration": "PT1H30M",
    **dict.fromkeys(("email", "idn-email"), "customer.service.department+eu@mail.a--b.example"),
    **dict.fromkeys(("hostname", "idn-hostname"), "db-1.a.example"),
    **dict.fromkeys(("uri", "iri"), "sqlite:///data/a.db"),
    **dict.fromkeys(("url", "multi-host-uri"), "postgres://me:pw@[::1]:5432/db"),
    **dict.fromkeys(("uri-reference", "iri-reference"), "../a?b=1"),
    **dict.fromkeys(("ipv4", "ipvanyaddress"), "192.0.2.1"),
    **dict.fromkeys(("ipv4interface", "ipvanyinterface"), "192.0.2.1/24"),
    **dict.fromkeys(("ipv6network", "ipvanynetwork"), "2001:db8::/32"),
    "ipv6": "2001:db8::1",
    "ipv6interface": "2001:db8::1/64",
    "ipv4network": "0.0.0.0/0",
    **{f"uuid{version}": f"01234567-89ab-{version or 0}def-8123-456789abcdef" for version in ("", *range(1, 9))},
    "base64": "a+/A",
    "byte": "YQ==",
    "base64url": "a-_A",
    "jwt": "eyJh.eyJz.c2ln",
    "fraction": "-3/4",
    **dict.fromkeys(("int32", "uint32", "int64", "uint64"), "1700000000"),
    "json-pointer": "/a~1b/0",
    "relative-json-pointer": "1/a",
    "name-email": "Ada Hill <ada@a.example>",
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_allows_an_everyday_value_quoted_or_bare(name):
    schema = {"type": "string", "format": name}
    assert accepts(schema, f'"{EXAMPLES[name]}"')
    assert accepts(Bare(schema, "\n</p>"), f"{EXAMPLES[name]}\n</p>")
    assert not accepts(schema, '"not one"')
