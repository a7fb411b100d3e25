import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ollama_native.events import Text, joined
from ollama_native.request import Message, ToolCall
from tests.chat.harmony.samples import (
    ANALYSIS,
    BUILT_IN,
    COMMENTARY,
    FINAL,
    HEADERS,
    NEXT,
    OSLO,
    SYNTAX,
    THOUGHT,
    TO_WEATHER,
    TOOLS,
    after,
)
from tests.chat.replies import expect, read, read_pieces, tool

CALL = (ToolCall("get-weather", {"city": "Oslo"}),)
TO_PYTHON = "<|channel|>analysis to=python code<|message|>"
ASKED = Message("user", "Well?")


def reply(text, tools=TOOLS, **fields):
    return read(SYNTAX, expect(tools, **{"think": True, **fields}), text)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (f"{THOUGHT}{FINAL}Yes. <| ", Text("Yes. <| ", thinking="Hm.")),
        (f"{THOUGHT}{THOUGHT}{FINAL}Yes<|end|>\n", Text("Yes\n", thinking="Hm.Hm.")),
        (f"{COMMENTARY}One moment.{NEXT}{TO_WEATHER}{OSLO}", Text("One moment.", tool_calls=CALL)),
        (f"{TO_WEATHER}{OSLO}{NEXT}{TO_WEATHER}{OSLO}{NEXT}{FINAL}Done", Text("Done", tool_calls=CALL * 2)),
        (f"<|start|>assistant{FINAL}Yes", Text("Yes")),
        ("<|channel|>final <|constrain|>json<|message|>{}", Text("{}")),
        ("<|channel|>other<|message|>Yes", Text("Yes")),
        (f"{ANALYSIS}Cut <|en", Text(thinking="Cut <|en")),
        (f"{THOUGHT}<|channel|>fin", Text(thinking="Hm.")),
        (f"<|channel|>commentary to=get-weather<|message|>{OSLO}", Text(tool_calls=CALL)),
    ],
)
def test_messages_are_sorted_by_their_headers(text, parts):
    assert reply(text) == parts


@pytest.mark.parametrize("header", HEADERS)
def test_a_recipient_makes_a_call_under_the_name_that_was_given(header):
    assert reply(f"{THOUGHT}{header} {OSLO}\n") == Text(thinking="Hm.", tool_calls=CALL)


def test_arguments_keep_markers_braces_order_and_digits():
    (call,) = reply(TO_WEATHER + r'{"z": "}\"<|end|>\\", "y": "<|end|>", "a": 9007199254740993}<|end|>').tool_calls
    assert [*call.arguments.items()] == [("z", '}"<|end|>\\'), ("y", "<|end|>"), ("a", 9007199254740993)]


@pytest.mark.parametrize(
    "text",
    [
        " Plain text, to=you, with no header",
        "<",
        "to",
        "to=" + "x" * 300 + "<|message|>y",
        "<|channel|>final has no body",
        "<|channel|>commentary to=functions.get_wea",
        f"<|channel|>commentary to=functions.unknown<|message|>{OSLO}",
        *(TO_WEATHER + body for body in ["", " ", '{"city": "Os', "[1]", '{"a": NaN}', '{"a": 1e999}', "{} more"]),
    ],
)
def test_what_is_no_message_or_no_valid_call_is_content(text):
    assert reply(text) == Text(text)


def test_names_that_collide_are_told_apart():
    tools = [tool(name) for name in ("a-b", "a.b", "a_b", "3 d!", "?")]
    for spelled, name in {"a_b": "a_b", "a_b_2": "a-b", "a_b_3": "a.b", "_3_d": "3 d!", "unnamed": "?"}.items():
        assert reply(f" to=functions.{spelled}<|message|>{{}}", tools).tool_calls == (ToolCall(name, {}),)


@pytest.mark.parametrize(
    ("text", "call"),
    [
        ('<|channel|>analysis to=browser.search code<|message|>{"query": "a"}', ("browser.search", {"query": "a"})),
        (' to=functions.browser_search<|message|>{"query": "a"}', ("browser.search", {"query": "a"})),
        (
            f'{TO_PYTHON}if 1 < 2:\n    print("a\\"", \'"\')<|end|>',
            ("python", {"code": 'if 1 < 2:\n    print("a\\"", \'"\')'}),
        ),
        (f'{TO_PYTHON}{{"code": "1"}}', ("python", {"code": "1"})),
    ],
)
def test_built_in_tools_are_called(text, call):
    assert reply(text, BUILT_IN) == Text(tool_calls=(ToolCall(*call),))


def test_code_is_the_argument_that_the_schema_has_for_it():
    assert reply(f"{TO_PYTHON}1", [tool("python", source="string")]).tool_calls[0].arguments == {"source": "1"}
    for schema in [{"n": "integer"}, {"a": "string", "b": "string"}, {"code": {"type": "string", "maxLength": 0}}]:
        assert reply(f"{TO_PYTHON}1", [tool("python", **schema)]) == Text(f"{TO_PYTHON}1")


def test_code_that_reaches_the_length_limit_is_no_call():
    reader = SYNTAX.reader(expect(BUILT_IN))
    assert joined([*reader.feed(f"{TO_PYTHON}remove("), *reader.finish(cut=True)]) == Text(f"{TO_PYTHON}remove(")


def test_a_begun_turn_goes_on_in_its_channel():
    assert reply("to=", **after([ASKED, Message("assistant", "So", "Hm.")])) == Text("to=")
    thinking = after([ASKED, Message("assistant", thinking="Hm")])
    assert reply(f"m.{NEXT}{FINAL}Yes", **thinking) == Text("Yes", thinking="m.")
    assert reply("<|channel|>", **after([ASKED], think=False)) == Text("<|channel|>")


def test_content_under_a_format_may_spell_a_marker():
    assert reply(f'{THOUGHT}{FINAL}{{"a": "<|end|>"}}', format="json") == Text('{"a": "<|end|>"}', thinking="Hm.")


def test_text_is_not_held_back():
    reader = SYNTAX.reader(expect(TOOLS))
    assert reader.feed(f"{ANALYSIS}H") == [Text(thinking="H")]
    assert reader.feed(f"{NEXT}{FINAL}a <") == [Text("a ")]
    assert SYNTAX.reader(expect(TOOLS)).feed("H") == [Text("H")]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([ANALYSIS, FINAL, NEXT, "<|end|>", TO_WEATHER, TO_PYTHON, OSLO, *'{"\\ <x', "to="])))
def test_any_reply_reads_the_same_wherever_it_is_cut(parts):
    expected, text = expect([*TOOLS, *BUILT_IN]), "".join(parts)
    assert read_pieces(SYNTAX, expected, list(text)) == read_pieces(SYNTAX, expected, [text])


def characters_handled(text):
    """The lengths of the strings that the reader's functions hold as they return, for pieces of 20 characters."""
    total = 0

    def count(frame, event, _):
        nonlocal total
        if event == "return":
            total += sum(len(value) for value in frame.f_locals.values() if isinstance(value, str))

    reader = SYNTAX.reader(expect(TOOLS))
    sys.setprofile(count)
    try:
        for start in range(0, len(text), 20):
            reader.feed(text[start : start + 20])
    finally:
        sys.setprofile(None)
    return total


@pytest.mark.parametrize(
    ("start", "unit"), [(FINAL, "<|en "), ("", " "), ("<|start|>", "a"), ("", THOUGHT), (TO_WEATHER + '{"', "<|end|>")]
)
def test_work_grows_with_the_length_of_the_reply(start, unit):
    short, long = (characters_handled(start + unit * (length // len(unit))) for length in (10_000, 100_000))
    assert long < 11 * short
