"""Calls whose arguments are JSON: what the reader makes of a reply, and what the rule lets a model write."""

import json
import pickle
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ollama_native.chat.reply.cursor import MOST_DEPTH
from ollama_native.chat.reply.json_calls import HERMES, LISTED, JsonCalls
from ollama_native.chat.reply.json_form import envelope
from ollama_native.chat.reply.syntax import Expected, Tool
from ollama_native.chat.reply.tagged import Tagged
from ollama_native.events import Text, joined
from ollama_native.request import ToolCall, ToolChoice
from tests.chat.replies import allows, expect, read, read_pieces, tool

BARE = JsonCalls("{", call=envelope("name", "parameters"), separator="")
BRACKET = JsonCalls("[", "[", separator=", ", tail="]")
FENCED = JsonCalls("```json", "```json\n", tail="\n```")

TOOLS = [tool("f", m="string"), tool("f2", n="integer"), tool("météo"), tool("parameters")]
EXPECTED = expect(TOOLS)
REQUIRED = expect(TOOLS, ToolChoice("required"))
CALL = ToolCall("f", {"m": "x"})
OBJECT = '{"name": "f", "arguments": {"m": "x"}}'


def tagged(body):
    return f"<tool_call>\n{body}\n</tool_call>"


def reading(text, calls=HERMES):
    return read(Tagged(calls=calls), EXPECTED, text)


@pytest.mark.parametrize("calls", [HERMES, LISTED])
@pytest.mark.parametrize(
    "body",
    [
        OBJECT,
        '{"name":"f","parameters":{"m":"x"}}',
        '{\n  "arguments" : {\n    "m": "x"\n  } ,\n  "name" : "f"\n}',
        r'{"name": "f", "arguments": "{\"m\": \"x\"}"}',
        '{"f": {"m": "x"}}',
        '{"name": "f", "m": "x"}',
        'f {"m": "x"}',
        '{"id": 0, "why": ["}"], "tool_name": "f", "parameters": {"m": "x"}, "more": null}',
        f'{{"type": "function", "function": {OBJECT}}}',
        f'{{"tool_calls": [{OBJECT}]}}',
        f"[{OBJECT}]",
        f"[{OBJECT},]",
        f"```json\n{OBJECT}\n```",
    ],
)
def test_the_usual_ways_of_missing_the_form_are_read(calls, body):
    assert reading(tagged(body), calls) == Text(tool_calls=(CALL,))


@pytest.mark.parametrize("rest", ["", ', "arguments": null', ', "arguments": ""', ', "arguments": {}'])
@pytest.mark.parametrize(("spelled", "name"), [("météo", "météo"), (r"m\u00e9t\u00e9o", "météo"), ("parameters",) * 2])
def test_a_call_needs_no_arguments(spelled, name, rest):
    assert reading(tagged(f'{{"name": "{spelled}"{rest}}}')) == Text(tool_calls=(ToolCall(name, {}),))


@pytest.mark.parametrize("text", ["}A", "{", '"}}', "\\", 'a\nb\\"', "</tool_call>", tagged(OBJECT), "🦙"])
def test_a_string_may_hold_anything(text):
    body = json.dumps({"name": "f", "arguments": {"m": text}}, separators=(",", ":"))
    assert reading(tagged(body)) == Text(tool_calls=(ToolCall("f", {"m": text}),))


@pytest.mark.parametrize(("written", "text"), [("a\nb\t", "a\nb\t"), (r"\ud83e!", "\ufffd!")])
def test_raw_line_breaks_and_half_characters_are_mended(written, text):
    assert reading(tagged(OBJECT.replace("x", written))).tool_calls == (ToolCall("f", {"m": text}),)


def test_arguments_keep_their_order_and_every_digit():
    arguments = '{"z": 9007199254740993, "a": [-123456789012345678901234567890, 0.30000000000000004], "m": 1.0}'
    (call,) = reading(tagged(f'{{"name": "f", "arguments": {arguments}}}')).tool_calls
    assert json.dumps(call.arguments) == arguments


@pytest.mark.parametrize("depth", [MOST_DEPTH, MOST_DEPTH + 1, 20_000])
def test_what_is_too_deep_to_be_sent_on_is_content(depth):
    text = tagged('{"name": "f", "arguments": {"m": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}}")
    reply = read_pieces(Tagged(calls=HERMES), EXPECTED, [text])
    assert (len(reply.tool_calls), reply.text) == ((1, "") if depth == MOST_DEPTH else (0, text))
    assert pickle.loads(pickle.dumps(reply)) == reply


@pytest.mark.parametrize(
    "body",
    [
        "",
        "[]",
        "{}",
        "I would rather not.",
        '{"name": "g", "arguments": {}}',
        '{"name": "f22", "arguments": {}}',
        '{"arguments": {"m": "x"}}',
        '{"name": "f", "arguments": [1]}',
        '{"name": "f", "arguments": "x"}',
        '{"name": "f", "arguments": "[1]"}',
        '{"name": "f", "arguments": {"m": x}}',
        '{"name": "f", "arguments": {"m": "x"]}',
        '{"name": "f", "arguments": {"m": "x"}',
        '{"name": "f" "arguments": {}}',
        '{"name": "f", "arguments": {"m": NaN}}',
        '{"name": "f", "arguments": {"m": 1e999}}',
        "{'name': 'f', 'arguments': {}}",
        '{"function": ' * 2 + OBJECT + "}}",
    ],
)
def test_a_broken_call_is_content(body):
    text = f"Well. {tagged(body)} So."
    assert reading(text) == Text(text)


@pytest.mark.parametrize(("calls", "start"), [(HERMES, "<tool_call>\n"), (LISTED, "<tool_call>["), (BARE, "")])
def test_a_call_is_content_until_its_object_closes(calls, start):
    text = start + OBJECT
    for end in range(len(text)):
        assert read_pieces(Tagged(calls=calls), EXPECTED, text[:end]) == Text(text[:end])
    assert reading(text, calls) == Text(tool_calls=(CALL,))


def test_calls_stand_among_text_and_after_a_broken_one():
    broken = '<tool_call>{"name": "f", '
    reply = reading(f"First {broken}{tagged(OBJECT)}\n<tool_call>{OBJECT} then")
    assert reply == Text(f"First {broken}".rstrip() + "  then", tool_calls=(CALL, CALL))


@pytest.mark.parametrize("rest", [', {"name": "g", "arguments": {}}]</tool_call>', ', {"name": "f", "argum'])
def test_where_a_list_breaks_the_rest_is_content(rest):
    assert reading(f"<tool_call>[{OBJECT}{rest}", LISTED) == Text(rest, tool_calls=(CALL,))


@pytest.mark.parametrize("separator", ["", "\n", ", ", "; "])
def test_bare_calls_follow_each_other(separator):
    assert reading(f" {OBJECT}{separator}{OBJECT}\n", BARE) == Text(tool_calls=(CALL, CALL))


ORDINARY = [
    (BARE, '{"c', 'ity": "Bonn"}'),
    (BARE, '{\n  "name": "A', 'nn", "parameters": {"a": 1}}'),
    (BARE, '{"name": "fo', 'o"}'),
    (BARE, '{"type": "object", "pr', 'operties": {}}'),
    (BARE, "{x", " | x > 0}"),
    (BARE, "{}", " is empty"),
    (BARE, "Say ", OBJECT),
    (BRACKET, "[f", "](https://example.org)"),
    (BRACKET, "[1", ", 2]"),
    (BRACKET, '[{"c', 'ity": "Bonn"}]'),
    (FENCED, 'Here:\n```json\n{"c', 'ity": "Bonn"}\n```'),
]


@pytest.mark.parametrize(("calls", "start", "rest"), ORDINARY)
def test_an_ordinary_answer_streams_as_soon_as_it_cannot_be_a_call(calls, start, rest):
    reader = Tagged(calls=calls).reader(EXPECTED)
    assert joined(part for character in start for part in reader.feed(character)) == Text(start)
    assert reading(start + rest, calls) == Text(start + rest)


@pytest.mark.parametrize(("calls", "start", "rest"), ORDINARY)
def test_an_ordinary_answer_is_not_held_to_a_call(calls, start, rest):
    assert allows(Tagged(calls=calls), EXPECTED, start + rest)


@pytest.mark.parametrize("start", ['{"name": "f"', '{\n  "name":"f"', '{"type": "function", "name": "f"'])
def test_a_bare_call_is_held_to_its_schema_once_it_names_a_tool(start):
    assert re.fullmatch(BARE.trigger(EXPECTED.tools), start)
    assert allows(Tagged(calls=BARE), EXPECTED, start + ', "parameters": {"m": "x"}}\n')
    assert not allows(Tagged(calls=BARE), EXPECTED, start + ', "parameters": {"m": 1}}')
    assert reading(start + ', "parameters": {"m": "x"}}\n', BARE) == Text(tool_calls=(CALL,))


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        (tagged(OBJECT), True),
        (f"<tool_call>{OBJECT}</tool_call>", True),
        ('<tool_call> {\n  "name": "f2", "arguments": {"n": 1}\n} </tool_call>', True),
        (tagged('{"name": "météo", "arguments": {}}'), True),
        (tagged('{"name": "g", "arguments": {}}'), False),
        (tagged('{"name": "f2", "arguments": {"m": "x"}}'), False),
        (tagged('{"name": "f", "parameters": {"m": "x"}}'), False),
        (tagged(" " * 40 + OBJECT), False),
        (f"<tool_call>{OBJECT}", False),
    ],
)
def test_the_rule_frees_only_whitespace(text, allowed):
    assert allows(Tagged(calls=HERMES), REQUIRED, text) is allowed


def test_a_loose_tool_takes_any_object():
    expected = Expected((Tool("f", {"$ref": "#/nowhere"}, loose=True),), ToolChoice("required"))
    assert allows(Tagged(calls=HERMES), expected, tagged('{"name": "f", "arguments": {"any": [1]}}'))
    assert not allows(Tagged(calls=HERMES), expected, tagged('{"name": "f", "arguments": [1]}'))


def test_a_name_may_need_escapes():
    expected, text = expect([tool('a"b\\')], ToolChoice("required")), tagged(r'{"name": "a\"b\\", "arguments": {}}')
    assert allows(Tagged(calls=HERMES), expected, text)
    assert read(Tagged(calls=HERMES), expected, text).tool_calls == (ToolCall('a"b\\', {}),)


SCRAPS = ["<tool_call>", "</tool_call>", '"name"', '"f"', '"arguments"', "```json", "null", *'{}[]",:;\\ \nf1']


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.sampled_from([HERMES, LISTED, BARE, BRACKET, FENCED]), st.lists(st.sampled_from([*SCRAPS, OBJECT[:-1]])))
def test_any_text_is_read_alike_wherever_it_is_cut_and_none_is_lost(calls, scraps):
    text = calls.head + "".join(scraps)
    reply = read_pieces(Tagged(calls=calls), EXPECTED, [text])
    assert reply == read_pieces(Tagged(calls=calls), EXPECTED, text)
    assert reply.tool_calls or reply.text == text
