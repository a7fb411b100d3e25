from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ollama_native.chat.reply.json_calls import HERMES, JsonCalls
from ollama_native.chat.reply.scanning import held_back
from ollama_native.chat.reply.tagged import Tagged, Thinking
from ollama_native.events import Text, joined
from ollama_native.request import Message, ToolCall, ToolChoice
from tests.chat.replies import allows, expect, read, read_pieces, tool

SYNTAX = Tagged(Thinking(), HERMES)
TOOLS = [tool("f", n="integer"), tool("g")]
CALL = '<tool_call>\n{"name": "f", "arguments": {"n": 1}}\n</tool_call>'
OTHER = '<tool_call>\n{"name": "g", "arguments": {}}\n</tool_call>'
WRONG = CALL.replace("1", '"x"')
F = ToolCall("f", {"n": 1})
FLAG = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}


@pytest.mark.parametrize(
    ("prompt", "reply", "thinking", "content"),
    [
        ("", " \n<think>\n a b\n</think>\n\nc ", "a b\n", "c "),
        ("", " c <think>a</think>", "", " c <think>a</think>"),
        ("", "<thin", "", "<thin"),
        ("", " \n", "", " \n"),
        ("", "<think>a </thi", "a </thi", ""),
        ("", "<think>a</think>b</think>", "a", "b</think>"),
        ("<think>\n", "\na</think> c", "a", "c"),
        ("<think>\n\n</think>\n\n", "\n<think>c", "", "<think>c"),
    ],
)
def test_thinking_is_kept_apart(prompt, reply, thinking, content):
    assert read(SYNTAX, expect(think=True, prompt=prompt), reply) == Text(content, thinking=thinking)


@pytest.mark.parametrize(
    ("prefill", "prompt", "parts"),
    [
        (Message("assistant", "So"), "<a>So", Text(" a</think> b")),
        (Message("assistant", "<think>So"), "<a><think>So", Text("b", thinking=" a")),
        (Message("assistant", thinking="So"), "<a><think>So", Text("b", thinking=" a")),
        (Message("assistant", thinking="So"), "<a><think>So</think>", Text("a</think> b")),
    ],
)
def test_a_prefill_is_continued_where_it_ends(prefill, prompt, parts):
    assert read(SYNTAX, expect(think=True, prompt=prompt, messages=[prefill]), " a</think> b") == parts


@pytest.mark.parametrize(
    ("reply", "content", "calls"),
    [
        (f"\n{CALL}\n{CALL}\n", "", 2),
        (f"Well.\n\n{CALL}\nDone. ", "Well.\nDone. ", 1),
        (f"a <tool {CALL}", "a <tool", 1),
        (f"a \n{CALL[:30]}", f"a \n{CALL[:30]}", 0),
        (f"a <tool_call> is a tag. {CALL}", "a <tool_call> is a tag.", 1),
        (f"{CALL}\n<tool_", "\n<tool_", 1),
        (f"<think>{CALL}</think>", "", 0),
    ],
)
def test_calls_stand_among_content(reply, content, calls):
    found = read(SYNTAX, expect(TOOLS, think=True), reply)
    assert (found.text, found.tool_calls) == (content, (F,) * calls)


def test_a_whole_call_stands_if_its_closing_is_cut_off():
    for length in range(CALL.index("}}") + 2, len(CALL)):
        assert read(SYNTAX, expect(TOOLS), CALL[:length]) == Text(tool_calls=(F,))


def test_some_models_call_from_their_thinking():
    syntax, expected = replace(SYNTAX, trims=True, calls_end_thinking=True), expect(TOOLS, think=True)
    assert read(syntax, expected, f"<think>a\n\n{CALL}") == Text(thinking="a", tool_calls=(F,))
    assert allows(syntax, expected, f"<think>a{CALL}")
    assert not allows(syntax, expected, f"<think>a{WRONG}")


def test_text_does_not_wait():
    reader = SYNTAX.reader(expect(TOOLS, think=True))
    pieces = ["<", "b>", " and", " <", "3", "{"]
    assert [joined(reader.feed(piece)).text for piece in pieces] == ["", "<b>", " and", "", " <3", "{"]


_BITS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<", "</", " ", "\n", "a", "{", "}", '"', CALL]


@given(st.lists(st.sampled_from(_BITS), max_size=12), st.booleans(), st.booleans(), st.sampled_from(["", "<think>"]))
def test_no_cut_matters_and_no_word_is_lost(bits, trims, calls_end_thinking, prompt):
    syntax = replace(SYNTAX, trims=trims, calls_end_thinking=calls_end_thinking)
    expected, reply = expect(TOOLS, think=True, prompt=prompt), "".join(bits)
    whole = read_pieces(syntax, expected, [reply])
    assert read_pieces(syntax, expected, reply) == read_pieces(syntax, expected, bits) == whole
    kept = whole.text + whole.thinking + CALL * len(whole.tool_calls)
    assert kept.count("a") >= reply.replace("</tool_call>", "").replace("<tool_call>", "").count("a")


@given(st.text("ab", max_size=8), st.lists(st.text("ab", min_size=1, max_size=4), max_size=3))
def test_the_longest_possible_start_of_a_marker_is_held(text, markers):
    lengths = [n for marker in markers for n in range(len(marker)) if text.endswith(marker[:n])]
    assert held_back(text, markers) == max(lengths, default=0)


def test_a_plain_reply_is_not_guided():
    assert SYNTAX.stages(expect(think=True)) == {}
    assert SYNTAX.stages(expect(think=False, prompt="</think>")) == {}


@pytest.mark.parametrize(
    ("fields", "allowed", "refused"),
    [
        ({}, ["Hi", CALL, f"a{CALL}b{OTHER}c"], [WRONG, f"{CALL}{WRONG}", CALL[:-14], CALL.replace('"f"', '"h"')]),
        ({"choice": ToolChoice(parallel=False)}, ["Hi", f"a{CALL}"], [f"{CALL}\n{CALL}"]),
        ({"choice": ToolChoice("required")}, [CALL, f"{CALL}\n{OTHER}"], ["", "Hi", f"Hi{CALL}"]),
        ({"choice": ToolChoice("required", ("g",))}, [OTHER], [CALL, f"{OTHER}{CALL}"]),
        ({"choice": ToolChoice("none")}, ["Hi <tool"], [CALL]),
        ({"format": FLAG}, ['{"ok": true}', CALL, f"{CALL}\n{OTHER}"], ["Hi", f"{CALL}Hi", "<think>"]),
        ({"format": FLAG, "choice": ToolChoice("required")}, [CALL], ['{"ok": true}']),
        ({"think": True}, ["Hi", "<think>a", f"<think>{WRONG}</think>{CALL}"], [f"<think>a</think>{WRONG}", WRONG]),
        ({"think": True, "format": FLAG}, ['<think>a{</think>\n\n{"ok": true}'], ["<think>a", "<think>a</think>b"]),
        ({"think": True, "choice": ToolChoice("required"), "prompt": "<think>"}, [f"a</think>{CALL}"], ["a</think>"]),
        (
            {"think": True, "think_budget": 9},
            ["<think>123456789\n</think>a", "<think>1</think>a"],
            ["<think>1234567890"],
        ),
        ({"think": False}, ["Hi", "<think>\n</think>Hi"], ["<think>a</think>"]),
        ({"think": False, "prompt": "<think>\n"}, ["\n</think>Hi"], ["a</think>"]),
    ],
)
def test_the_stages_allow_what_was_asked_for(fields, allowed, refused):
    expected = expect(TOOLS, **fields)
    assert [text for text in allowed + refused if allows(SYNTAX, expected, text)] == allowed


@pytest.mark.parametrize("unasked", [False, True])
def test_a_line_break_and_thinking_may_precede_a_format(unasked):
    expected = expect(think=True, format=FLAG, may_skip_thinking=unasked)
    assert allows(SYNTAX, expected, '\n<think>a</think>{"ok": true}')
    assert not allows(SYNTAX, expected, "<think>a</think>b")


def test_a_call_inside_a_format_is_content():
    reply = '{"text": "<tool_call>{\\"name\\": \\"g\\"}"}' + OTHER
    assert read(SYNTAX, expect(TOOLS, format="json"), reply) == Text(reply)


@pytest.mark.parametrize("tools", [(), TOOLS])
@pytest.mark.parametrize(("prompt", "lead"), [("", "<think>a</think>\n\n"), ("</think>\n\n", "")])
@pytest.mark.parametrize("format", [[" a", "\n\n\na"], {"type": "regex", "pattern": r"\s+a"}])
def test_whitespace_that_a_format_asks_for_is_kept(tools, prompt, lead, format):
    expected = expect(tools, format=format, think=True, prompt=prompt)
    for answer in (" a", "\n\n\na"):
        assert allows(SYNTAX, expected, lead + answer)
        assert read(SYNTAX, expected, lead + answer).text == answer
    assert not allows(SYNTAX, expected, lead + "a")
    if tools:
        assert allows(SYNTAX, expected, lead + CALL)
        assert read(SYNTAX, expected, lead + CALL).tool_calls == (F,)


@pytest.mark.parametrize("value", ['{"f": {"n": "x"}}', '{"tool": "f", "n": "x"}', '{"n": 1}'])
def test_a_value_of_the_format_is_not_taken_for_a_bare_call(value):
    syntax, expected = Tagged(calls=JsonCalls("{", separator="")), expect(TOOLS, format="json")
    assert allows(syntax, expected, value)
    assert read(syntax, expected, value) == Text(value)
    assert read(syntax, expected, '{"name": "f", "arguments": {"n": 1}}') == Text(tool_calls=(F,))


@pytest.mark.parametrize(
    ("parameters", "allowed", "refused"),
    [
        ({"type": "", "properties": None, "required": None}, "{}", '{"n": 1}'),
        ({"properties": {"n": {"type": "integer", "enum": None, "items": None}}}, '{"n": 1}', '{"n": "x"}'),
        ({"properties": {"n": {"type": "array", "items": {"type": "null", "enum": []}}}}, '{"n": [null]}', '{"n": 1}'),
        ({"properties": {"n": {"type": "integer, string"}}}, '{"n": "x"}', '{"n": true}'),
        ({"properties": {"n": {"type": "", "const": None}}}, '{"n": null}', '{"n": 1}'),
    ],
)
def test_the_schemas_of_ollamas_clients_are_enforced_as_they_are_meant(parameters, allowed, refused):
    expected = expect([{"function": {"name": "f", "parameters": parameters}}])
    assert allows(SYNTAX, expected, CALL.replace('{"n": 1}', allowed))
    assert not allows(SYNTAX, expected, CALL.replace('{"n": 1}', refused))
