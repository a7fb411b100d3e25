"""Whatever the rule for a call allows is read back as a call that its schema allows."""

from dataclasses import replace
from random import Random

import jsonschema
import pytest

from ollama_native.errors import InvalidRequestError
from ollama_native.request import ToolCall, ToolChoice
from tests.chat.replies import expect, read_pieces, tool
from tests.grammar.schemas import Tree, record
from tests.grammar.spelling import END, allowed, compiled
from tests.jinja.vendors import TOOLS, WEATHER

GEMMA, LFM, DEEPSEEK = "google-gemma-4-31B-it", "LFM2.5-8B-A1B", "deepseek-ai-DeepSeek-V4"
PLAIN = {
    "scalars": record(text={"type": "string"}, count={"type": "integer"}, is_on={"type": "boolean"}),
    "optional": {"properties": {key: {"type": "integer"} for key in "dcBa"}, "required": ["c"]},
    "all optional": {"properties": {key: {"type": "boolean"} for key in "abc"}},
    "none": {},
    "nested": record(
        rows={"type": "array", "items": {"$ref": "#/$defs/Row"}}, note={"type": ["string", "null"], "title": "Note"}
    )
    | {"$defs": {"Row": record(id={"type": "integer"}, tag={"type": "string"})}},
}
LIMITED = {
    "listed": record(unit={"enum": ["°C", "°F"]}, level={"enum": [1, 2, None]}, kind={"const": "x"}),
    "bounded": record(
        share={"type": "number", "minimum": 0, "maximum": 1},
        code={"type": "string", "pattern": r"^[A-Z]{2}-\d$"},
        pair={"type": "array", "items": {"type": "string", "maxLength": 3}, "minItems": 2, "maxItems": 2},
    ),
    "hardly bounded": record(flags={"type": "array", "items": {"type": "boolean"}, "maxItems": 2**53}),
    "free": record(anything=True, table={"type": "object"}, items={"type": "array"}),
    "map": {"additionalProperties": {"type": "integer"}},
    "odd keys": record(**{"a-b": {"type": "integer"}, "c d": {"type": "boolean"}}),
}
UNENFORCED = {
    "$ref": Tree.model_json_schema(),
    "uniqueItems": record(x={"type": "array", "uniqueItems": True}),
    "oneOf": record(x={"oneOf": [{"type": "integer"}, {"type": "number"}]}),
    "not": record(x={"not": {"type": "string"}}),
    "allOf": record(x={"allOf": [{"type": "integer"}, {"minimum": 0}]}),
    "anyOf": {"anyOf": [record(a={"type": "string"}), record(b={"type": "string"})]},
    "type": record(x={"type": "text"}),
    "properties": {"properties": ["x"]},
}
_AVOIDED = {*b"eE", *range(128, 256)}


def offered(schema, **fields):
    return [{"type": "function", "function": {"name": "get_it", "parameters": schema, **fields}}]


def babble(rule, marks, random):
    """A text of the rule. It leans to the given marks, so that strings and lists end."""
    matcher, text = compiled(rule), bytearray()
    while not matcher.complete:
        # A long exponent makes a number infinite.
        choices = [token for token in allowed(matcher) if token not in _AVOIDED] or allowed(matcher)
        ways = [[*mark] for mark in marks if matcher.allowed_prefix([*mark]) == len(mark)]
        for token in random.choice(ways) if ways and random.random() < 0.5 else [random.choice(choices)]:
            if token == END:
                return text.decode()
            matcher.accept(token)
            text.append(token)
    return text.decode()


def random_calls(model, expected):
    random, rule = Random(0), model.syntax.calls.rule(expected.tools, parallel=True)
    closings = ['<|"|>', "</｜DSML｜parameter>", "</ifm|arg_value>", "]<]minimax[>[</", *"\"'])}:=>"]
    for _ in range(5):
        text = babble(rule, [closing.encode() for closing in closings], random)
        reply = read_pieces(model.syntax, expected, text)
        assert reply.tool_calls, text
        assert not reply.text.strip()
        yield from reply.tool_calls


@pytest.mark.parametrize(
    ("name", "case"),
    [
        *((name, case) for name in (GEMMA, LFM) for case in PLAIN | LIMITED),
        *((DEEPSEEK, case) for case in PLAIN),
        ("IFM-K2-Horizon", "optional"),
    ],
)
def test_random_calls_validate(vendor, name, case):
    model, schema = vendor(name), (PLAIN | LIMITED)[case]
    expected, warnings = model.enforced(model.expect(offered(schema), think=False))
    assert not warnings
    for call in random_calls(model, replace(expected, prompt="")):
        jsonschema.validate(call.arguments, schema)


@pytest.mark.parametrize("name", [GEMMA, LFM, DEEPSEEK])
@pytest.mark.parametrize("keyword", UNENFORCED)
def test_a_keyword_that_is_not_enforced_is_named_and_the_tool_still_works(vendor, name, keyword):
    model = vendor(name)
    expected, (warning,) = model.enforced(model.expect(offered(UNENFORCED[keyword]), think=False))
    assert f'"{keyword}" cannot be enforced' in warning
    assert {call.name for call in random_calls(model, expected)} == {"get_it"}
    with pytest.raises(InvalidRequestError, match="strict"):
        model.enforced(model.expect(offered(UNENFORCED[keyword], strict=True)))


@pytest.mark.parametrize("names", [True, {}, {"type": "string"}])
def test_property_names_that_rule_out_no_key_are_no_obstacle(vendor, names):
    model = vendor(GEMMA)
    _, warnings = model.enforced(model.expect(offered(record(x={"type": "object", "propertyNames": names}))))
    assert not warnings


@pytest.mark.parametrize("keys", [range(2000), ["k" * 60_000]], ids=["many", "long"])
def test_keys_that_would_overwhelm_upstream_are_left_free(vendor, keys):
    model, inner = vendor(DEEPSEEK), {"properties": dict.fromkeys(map(str, keys), True)}
    expected, (warning,) = model.enforced(expect([tool("get_it", x=inner)]))
    assert '"properties" cannot be enforced' in warning
    assert {call.name for call in random_calls(model, expected)} == {"get_it"}


@pytest.mark.parametrize(
    ("name", "schema", "keyword"),
    [
        (DEEPSEEK, {"enum": ["a", "b"]}, "enum"),
        (DEEPSEEK, {"type": "integer", "minimum": 1}, "minimum"),
        (DEEPSEEK, {"type": "array", "items": {"enum": ["a", "b"]}}, None),
        (DEEPSEEK, {"enum": [1, 2]}, None),
        ("openbmb-MiniCPM5-1B", {"type": "string"}, "required"),
    ],
)
def test_what_upstream_s_grammar_leaves_out_is_noticed(vendor, name, schema, keyword):
    _, warnings = vendor(name).enforced(vendor(name).expect([tool("f", x=schema)]))
    assert [f'"{keyword}"' in warning for warning in warnings] == ([True] if keyword else [])


@pytest.mark.parametrize("name", [GEMMA, LFM, DEEPSEEK, "tencent-Hy3"])
def test_without_parallel_calls_a_reply_has_one(vendor, name):
    model, call = vendor(name), ToolCall("get_weather", {"city": "Bern", "days": 1})
    expected = model.expect(TOOLS, choice=ToolChoice("required", parallel=False))
    assert model.allows(expected, model.reply(calls=[call], thinking="So."))
    assert not model.allows(model.expect(TOOLS, choice=ToolChoice(parallel=False)), model.reply(calls=[call, call]))


def test_pythonic_calls_take_a_name_that_python_would_not(vendor):
    model, call = vendor(LFM), ToolCall("get-it", {"x": 1})
    named, free = tool("get-it", x="integer"), {"function": {"name": "a-b", "parameters": LIMITED["map"]}}
    expected, (warning,) = model.enforced(model.expect([named, free]))
    assert "free keys" in warning
    assert read_pieces(model.syntax, expected, model.reply(calls=[call])).tool_calls == (call,)


def test_calls_with_no_grammar_are_read_but_cannot_be_demanded(vendor):
    model = vendor("muse-glimmer")
    expected, warnings = model.enforced(model.expect(TOOLS))
    assert len(warnings) == len(TOOLS)
    assert read_pieces(model.syntax, expected, model.reply(calls=[WEATHER])).tool_calls == (WEATHER,)
    for fields in ({"choice": ToolChoice("required")}, {"choice": ToolChoice(parallel=False)}, {"format": "json"}):
        with pytest.raises(InvalidRequestError, match="leave out"):
            model.enforced(model.expect(TOOLS, **fields))
