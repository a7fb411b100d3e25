"""A schema is enforced or refused: whatever its grammar can spell is valid."""

import calendar
import copy
import json
from random import Random

import jsonschema
import pytest

from ollama_native import InvalidRequestError
from tests.grammar.schemas import MODELS, SCHEMAS, Person, record
from tests.grammar.spelling import accepts, babble, compiled, spells

TRIALS = 25
INTEGER, STRING = {"type": "integer"}, {"type": "string"}
NUMBER, OPEN = {"type": "number"}, {"additionalProperties": True}
DECIMAL_TEXT = {**STRING, "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}
SET = {"type": "array", "items": {"enum": [1, 12, 1.0, "a"]}, "uniqueItems": True}
DRAFT_4, DRAFT_7 = ({"$schema": f"http://json-schema.org/draft-0{draft}/schema#"} for draft in (4, 7))


@pytest.mark.parametrize("schema", SCHEMAS.values(), ids=SCHEMAS)
def test_random_choices_fit_the_schema(schema):
    original, validator = copy.deepcopy(schema), jsonschema.Draft202012Validator(schema)
    for seed in range(TRIALS):
        validator.validate(json.loads(babble(schema, Random(seed))))
    assert schema == original


@pytest.mark.parametrize("model", MODELS)
def test_random_choices_fit_a_pydantic_model(model):
    schema = model.model_json_schema()
    validator = jsonschema.Draft202012Validator(schema)
    for seed in range(TRIALS):
        text = babble(schema, Random(seed))
        validator.validate(json.loads(text))
        model.model_validate_json(text)


def test_random_choices_without_a_schema_make_an_object():
    assert all(isinstance(json.loads(babble("json", Random(seed))), dict) for seed in range(TRIALS))


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ("json", '{\n  "a": [1, {"b":null}]\n}', "[]"),
        ("json", '{"a":\n' + " " * 20 + "1}", '{"a":\n' + " " * 21 + "1}"),
        ("json", '{ "a": 1}', '{\n\n"a": 1}'),
        (record(z=INTEGER, a=INTEGER), '{"z": 1, "a": 2}', '{"a": 2, "z": 1}'),
        (record(a=INTEGER), '{"a": 1}', '{"a":  1}'),
        (record(a=INTEGER), '{"a": 1}', '{"a": 1, "b": 2}'),
        ({**record(a=INTEGER), "additionalProperties": True}, '{"a": 1, "b": 2}', '{"a": 1, "\\u0061": "x"}'),
        ({**record(a=INTEGER), "x-guidance": {"whitespace_pattern": " +"}}, '{"a": 1}', '{ "a": 1}'),
        (STRING, '"caf\\u00e9 \\ud83e\\udd99"', '"\\ud83e"'),
        ({**STRING, "pattern": r"^\d{4}-\d{2}$"}, '"2024-05"', '"2024-٠٥"'),
        ({**STRING, "pattern": r"^\w+\s(?:a|b)$"}, '"x_1\\tb"', '"x c"'),
        ({**STRING, "pattern": "b"}, '"abc"', '"ac"'),
        ({**STRING, "pattern": r"^[\w-\.]+@([\w-]+\.)+[\w-]{2,4}$"}, '"a-b.c@d.ef"', '"a+b@d.ef"'),
        ({**STRING, "pattern": r"^[^<>[\]\0]+$"}, '"a"', '"a["'),
        ({**STRING, "pattern": r"^{\<\p{L}{2}}$"}, '"{<ab}"', '"{<a}"'),
        ({**STRING, "pattern": r"^[\w-~][^a&&b]$"}, '"-c"', '"-a"'),
        ({**STRING, "pattern": "^a{2}{2}$"}, '"aaaa"', '"aa"'),
        ({"patternProperties": {"^[^a&&b]$": INTEGER}}, '{"c": 1}', '{"a": 1}'),
        ({**STRING, "format": "int64"}, '"-1876543210987654321"', '"9876543210987654321"'),
        ({"anyOf": [INTEGER, {"type": "null"}], "format": "int32"}, "1", '"1"'),
        ({"properties": {"a": {"type": "number"}, "b": {"enum": []}}}, '{"a": 1.5}', '{"a": 1, "b": 1}'),
        ({"anyOf": [{"type": "number"}, record(a={"not": {}})]}, "1.5", "{}"),
        ({**STRING, "format": "date", "pattern": "^20"}, '"2024-02-29"', '"1924-02-29"'),
        ({**STRING, "format": "date-time"}, '"2024-12-31T23:59:59.5+01:00"', '"2024-12-31T10:00:60Z"'),
        ({**STRING, "format": "uri", "maxLength": 2083}, '"https://a.example/b?c"', '"a b"'),
        ({**STRING, "format": "email"}, '"ada@a.example"', '"ada"'),
        ({**INTEGER, "format": "int64", "title": "T", "default": "x", "nullable": True}, str(10**40), "null"),
        ({"const": 2**53 + 1}, str(2**53 + 1), str(2**53)),
        ({"const": {"id": [-(2**64) - 1]}}, f'{{"id": [{-(2**64) - 1}]}}', f'{{"id": [{-(2**64)}]}}'),
        ({"const": 0.9999999999999999}, "0.9999999999999999", "1"),
        ({**INTEGER, "multipleOf": 3_600_000}, "7200000", "7200001"),
        (record(a={"multipleOf": 503}, b={"multipleOf": 509}), '{"a": 1006, "b": 509}', '{"a": 509, "b": 509}'),
        ({"prefixItems": [{"const": 1}], "additionalItems": STRING}, '[1, "a"]', '["a"]'),
        ({"items": INTEGER, "additionalItems": STRING}, "[1]", '["a"]'),
        ({"const": 1e-45}, "1e-45", "1.0000000000000001e-45"),
        ({**INTEGER, "enum": [2**64, "a"]}, str(2**64), '"a"'),
        ({**INTEGER, "minimum": 2**53 + 1}, str(2**70), str(2**53)),
        ({**INTEGER, "exclusiveMinimum": 2**53}, str(2**53 + 2), str(2**53)),
        ({**INTEGER, "maximum": 2**64 - 1}, str(2**62), str(2**64)),
        ({**INTEGER, "minimum": 1, "exclusiveMinimum": 1, "maximum": float("inf")}, "2", "1"),
        ({"type": "number", "exclusiveMaximum": 1}, "0.999999999", "0.99999999999999999"),
        ({**NUMBER, "exclusiveMinimum": 0, "exclusiveMaximum": 1}, "0.9", "0"),
        ({**NUMBER, "minimum": -0.75, "exclusiveMaximum": 0}, "-0.7", "-0"),
        ({**NUMBER, "minimum": 2.21, "maximum": 2.255}, "2.25", "2.2"),
        ({**NUMBER, "minimum": 2.3e-308}, "0.00000000000000000001", "0.0"),
        ({"allOf": [{"exclusiveMinimum": 0}, {**NUMBER, "maximum": 0.5}]}, "0.5", "0"),
        ({"anyOf": [NUMBER, DECIMAL_TEXT]}, "1.5", '"1.5"'),
        ({**STRING, "maxLength": 2**53 - 1}, '"a"', "1"),
        ({"properties": {"a": INTEGER}}, '{"a": 1}', '"a"'),
        ({"items": INTEGER}, "[1]", "1"),
        ({"const": "a\x02"}, '"a\\u0002"', '"a"'),
        ({**record(a={**STRING, "pattern": "^.{2}$"}), **OPEN}, '{"a": "b\\t"}', '{"a": "b"}'),
        ({**DRAFT_4, **INTEGER, "minimum": 1, "exclusiveMinimum": True}, "2", "1"),
        ({**DRAFT_4, "const": 3}, "3", "4"),
        ({**DRAFT_7, "type": "array", "items": [{"const": 1}], "additionalItems": False}, "[1]", "[1, 1]"),
        (SET, '["a", 12, 1]', '[1, "a", 1]'),
        ({"allOf": [{"anyOf": [SET, STRING]}], "type": ["array", "null"]}, "[1]", '"a"'),
        ({"$ref": "#/$defs/a", "type": "array", "$defs": {"a": {**SET, "type": ["array", "null"]}}}, "[1]", "null"),
        ({**SET, "type": ["array", "integer"]}, "1", "[1, 1]"),
        (NUMBER, "-9.9e307", "2e308"),
        ("json", '{"a": [6.02E+23, 1e-300]}', '{"a": 32.4E509}'),
        (record(a={"type": "array", "items": {"type": ["number", "null"]}}), '{"a": [null, 1e99]}', '{"a": [1e999]}'),
        ({"additionalProperties": NUMBER, "type": "object"}, '{"a\\n": 1}', '{"a": 1e999}'),
        ({**record(a=NUMBER), **OPEN}, '{"a": 1, "b": 2}', '{"b": 2}'),
        ({"type": "array", "prefixItems": [NUMBER, NUMBER]}, "[1]", "[null]"),
        ({"type": ["number", "array"], "items": {"anyOf": [{"$ref": "#"}, NUMBER]}}, "[[1], 2.5]", "[null]"),
        (SET, "[]", "[1, 1.0]"),
        ({**SET, "minItems": 2, "maxItems": 2}, "[12, 1]", "[12]"),
        ({**SET, "maxItems": 2}, "[1]", '["a", 12, 1]'),
        ({**SET, "items": {**INTEGER, "exclusiveMinimum": 0, "maximum": 64}}, "[64, 1]", "[64, 1, 64]"),
        ({"type": "object", "propertyNames": {"maxLength": 2}}, '{"ab": 1, "": []}', '{"abc": 1}'),
        ({"type": ["string", "null"], "pattern": "^(?!a)"}, "null", '"ab"'),
        ({**STRING, "pattern": "^(?!a)"}, '"ba"', '"\\u0061"'),
        ({"oneOf": [record(a=INTEGER), record(b=INTEGER)]}, '{"b": 1}', '{"a": 1, "b": 1}'),
        ({**STRING, "format": "uri"}, '"https://me:x@my--host_1.example:8080/a%20b?c=d#e"', '"https://"'),
        ({**STRING, "format": "ipv4network"}, '"10.1.128.0/17"', '"10.1.64.0/17"'),
        ({**STRING, "format": "ipv6network"}, '"2001:db8:0:ff00::/56"', '"2001:db8:0:ff10::/56"'),
        ({**STRING, "contentEncoding": "base64"}, '"YQ=="', '"YQ"'),
        ({"type": "array", "uniqueItems": False, "maxItems": 2}, "[1, 1]", "[1, 1, 1]"),
    ],
    ids=lambda value: f"{value!s:.40}",
)
def test_where_the_line_is_drawn(schema, good, bad):
    assert accepts(schema, good)
    assert not accepts(schema, bad)


@pytest.mark.parametrize("year", [0, 4, 1900, 2000, 2023, 2024, 2100])
def test_dates_are_those_of_the_calendar(year):
    for month in range(1, 13):
        for day in (1, 28, 29, 30, 31):
            exists = year > 0 and day <= calendar.monthrange(year, month)[1]
            assert accepts({**STRING, "format": "date"}, f'"{year:04}-{month:02}-{day:02}"') == exists


@pytest.mark.parametrize("kind", ["integer", "number"])
def test_random_bounds_hold(kind):
    random = Random(0)

    def number():
        value = random.uniform(-1, 1) * 10 ** random.choice([-6, -1, 0, 0, 1, 1, 2, 3, 9, 15, 16, 18])
        return random.choice([0, value, round(value), round(value, 1), round(value, 2), round(value, 7)])

    for _ in range(100):
        low, high = sorted([number(), number()])
        keys = random.choice(["minimum", "exclusiveMinimum", "_"]), random.choice(["maximum", "exclusiveMaximum", "_"])
        schema = {"type": kind, **dict(zip(keys, (low, high), strict=True))}
        if high - low <= (1 if kind == "integer" else 0):
            continue
        validator = jsonschema.Draft202012Validator(schema)
        near = [f"{edge:.{digits}f}" for edge in (low, high) for digits in (0, 1, 2, 7, 20)]
        near += [str(int(edge) + step) for edge in (low, high) for step in (-1, 1)]
        assert validator.is_valid(json.loads(babble(schema, random))), schema
        matcher = compiled(schema)
        for text in near:
            assert validator.is_valid(json.loads(text)) or not spells(matcher, text), (schema, text)
        inside = [f"{edge:.{digits}f}" for edge in (low, high) for digits in (1, 2, 7) if abs(edge) < 1000]
        for text in inside if kind == "number" else []:
            assert spells(matcher, text) or text.endswith("0") or not validator.is_valid(float(text)), (schema, text)


def chain(length, link):
    definitions = {str(n): link({"$ref": f"#/$defs/{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/0", "$defs": {**definitions, str(length): INTEGER}}


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"$ref": "#/$defs/Nope"}, "'#/$defs/Nope', which does not exist"),
        ({"$ref": "other.json"}, "must point into this schema"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"$id": "a.json"}}}, '"$id"'),
        ({"$ref": "#"}, "always contains itself"),
        (record(a=INTEGER, b={"$ref": "#"}), "always contains itself"),
        ({"type": "array", "minItems": 1, "items": {"$ref": "#"}}, "always contains itself"),
        ({"type": "array", "minItems": 2, "prefixItems": [INTEGER, {"$ref": "#"}]}, "always contains itself"),
        ({"type": "object", "required": ["a"], "additionalProperties": {"$ref": "#"}}, "always contains itself"),
        ({**record(a={"const": "b\x02"}), **OPEN}, "control characters"),
        ({**record(a={**STRING, "pattern": r"^b\x7F$"}), **OPEN}, "control characters"),
        ({"type": "array", "items": {"const": 2**64}, "maxItems": float("inf")}, '"maxItems" must be a whole number'),
        ({**STRING, "minLength": -1}, '"minLength" must be a whole number'),
        (chain(500, lambda link: link), "nested"),
        (chain(40, lambda link: {"anyOf": [link, link]}) | {"oneOf": [{"$ref": "#/$defs/0"}, STRING]}, "too large"),
        (record(a={"type": "array", "uniqueItems": True}), 'at #/properties/a: "uniqueItems" cannot be enforced'),
        ({"not": STRING, "x-guidance": {"lenient": True}}, '"not" cannot be enforced'),
        ({**DRAFT_7, "dependentRequired": {"a": ["b"]}}, '"dependentRequired" cannot be enforced'),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "several branches"),
        ({"oneOf": [record(a=INTEGER), {"type": "object", "properties": {"b": INTEGER}}]}, "several branches"),
        ({"oneOf": [{"properties": {"k": {"const": n}}, "required": ["k"]} for n in (1, 2)]}, "several branches"),
        ({"type": "object", "minProperties": 2}, "one may repeat"),
        ({**record(a=INTEGER), "propertyNames": {"maxLength": 2}}, '"propertyNames" cannot stand beside'),
        ({**STRING, "pattern": "(?<!a)b"}, "look-around"),
        ({**STRING, "pattern": "^(?:(?!a).)*$"}, "inside a repetition"),
        ({**STRING, "pattern": "^(?!a)a"}, "no text can match"),
        ({"allOf": [record(a={**STRING, "pattern": "^(?!a)"}), record(b=INTEGER)]}, "within plain objects"),
        ({"propertyNames": {"maxLength": 1}, "minProperties": 1, "maxProperties": 0}, '"propertyNames"'),
        ({**SET, "minItems": 4}, "too few values"),
        ({**SET, "items": {"enum": list(range(65))}}, "up to 64 values"),
        ({"oneOf": [record(a=INTEGER) | OPEN, record(b=INTEGER)]}, "several branches"),
        ({**STRING, "pattern": "("}, "unclosed group"),
        ({**STRING, "pattern": "a?" * 5000}, "the limit is 4096"),
        ({**STRING, "pattern": "^(|((a{1000}){1000}){1000})$"}, "demands over"),
        ({**STRING, "pattern": "^a{1000}{1000}{1000}$"}, "demands over"),
        (chain(40, lambda link: record(a=link, b=link)), "needs over"),
        ({"properties": {"a": {"items": {"minLength": 999, **STRING}, "minItems": 999}}}, "needs over"),
        ({**STRING, "allOf": [{"pattern": f"(?={n})"} for n in range(201)]}, "more than 200 patterns"),
        ({"patternProperties": {"<": INTEGER, r"\<": STRING}}, "two spellings"),
        ({**STRING, "format": "postcode"}, "Unknown format: postcode"),
        ({**STRING, "minLength": 3, "maxLength": 2}, "Unsatisfiable"),
        ({**INTEGER, "minimum": 2**64}, "beyond 64 bits"),
        ({"multipleOf": 300_007}, 'smaller "multipleOf", or fewer; OLLAMA_NATIVE_MAX_GRAMMAR_STEPS'),
        ({"anyOf": [{"multipleOf": 503}, {"$ref": "#/$defs/a"}], "$defs": {"a": {"multipleOf": 509}}}, "multipleOf"),
        ({"allOf": [record(a={"multipleOf": 503}), record(a={"multipleOf": 5.09})]}, "multipleOf"),
        (record(a={"multipleOf": 100_003}, b={"multipleOf": 100_019}), "multipleOf"),
        ({"const": 2**64, "minimum": 0}, "write them as strings"),
        ({"const": float("nan")}, "NaN"),
        ({"type": "text"}, "Invalid type: text"),
        ({"enum": []}, "Unsatisfiable"),
        (record(a="string"), "at #/properties/a: a schema must be an object"),
        ({"required": True}, '"required" must be an array'),
        ({"minimum": "1"}, '"minimum" must be a number'),
    ],
    ids=lambda value: f"{value!s:.40}",
)
def test_what_cannot_be_enforced_is_refused_with_the_reason(schema, reason):
    with pytest.raises(InvalidRequestError, match=r"^invalid JSON schema in format[^\n]*$") as refused:
        compiled(schema)
    assert reason in str(refused.value)
    assert "%json" not in str(refused.value)


def test_the_deepest_schema_can_be_spelled_out():
    schema = NUMBER
    for _ in range(120):
        schema = record(a=schema)
    assert spells(compiled(schema), '{"a": ' * 120 + "1e9" + "}" * 120)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_a_damaged_schema_is_refused_or_compiled_and_nothing_else():
    random, refusals = Random(0), 0
    sources = [*(model.model_json_schema() for model in MODELS), *filter(None, SCHEMAS.values())]
    junk = [None, True, False, -1, 1.5, 2**70, float("inf"), "", "#", [], [[]], [{}], ["a"], {}, {"a": []}]
    for _ in range(600):
        schema = copy.deepcopy(random.choice(sources))
        holder, key = random.choice(list(places(schema)))
        holder[key] = random.choice(junk)
        try:
            compiled(schema)
        except InvalidRequestError:
            refusals += 1
    assert 200 < refusals < 600


def test_all_between_two_values_is_forced():
    matcher = compiled(Person.model_json_schema())
    runs = []
    for value in ('A"', "1,", 'B"', 'C"', "t"):
        runs.append(bytes(matcher.forced()))
        assert not matcher.forces_the_rest
        for token in runs[-1] + value.encode():
            matcher.accept(token)
    assert runs == [b'{"name": "', b', "age": ', b' "city": "', b', "occupation": "', b', "married": ']
    assert (bytes(matcher.forced()), matcher.forces_the_rest, matcher.complete) == (b"rue}", True, False)


def test_a_draft_is_cut_where_the_grammar_forbids_it_and_changes_nothing():
    matcher = compiled(record(a=INTEGER))
    mask = matcher.mask()
    drafts = {b"": 0, b"[": 0, b'{"b': 2, b'{"a": 12x': 8, b'{"a": 12}': 9, b'{"a": 12} ': 9}
    assert {draft: matcher.allowed_prefix(list(draft)) for draft in drafts} == drafts
    assert (matcher.mask(), bytes(matcher.forced())) == (mask, b'{"a": ')
