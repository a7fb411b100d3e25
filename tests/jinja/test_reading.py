import pytest

from ollama_native.events import Text
from ollama_native.jinja.upstream_calls import Parser
from ollama_native.request import Message, ToolCall
from tests.chat.replies import read, read_pieces
from tests.jinja.vendors import NOTE, QUESTION, TOOLS, WEATHER

GEMMA, COMMAND = "google-gemma-4-31B-it", "CohereForAI-c4ai-command-r7b-12-2024-tool_use"
GOOD = '<|tool_call>call:get_weather{days:2,city:<|"|>a<tool_call|>b<|"|>}<tool_call|>'
CALL = ToolCall("get_weather", {"days": 2, "city": "a<tool_call|>b"})


@pytest.fixture
def parsed(monkeypatch):
    """The lengths of the texts that upstream's parser is given."""
    lengths, replies = [], Parser._replies
    monkeypatch.setattr(
        Parser, "_replies", lambda self, text, **k: lengths.append(len(text)) or replies(self, text, **k)
    )
    return lengths


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (f"Well. {GOOD}\n{GOOD} Done.", Text("Well. Done.", tool_calls=(CALL, CALL))),
        (f"<|channel>thought\nSo.{GOOD}", Text(thinking="So.", tool_calls=(CALL,))),
        (f"<|tool_call>oops<tool_call|>{GOOD}", Text("<|tool_call>oops<tool_call|>", tool_calls=(CALL,))),
        (f"<|tool_call>{GOOD}", Text("<|tool_call>", tool_calls=(CALL,))),
        *((text, Text(text)) for text in (GOOD[:-1], GOOD.replace("2", "1e999"), GOOD.replace("{", "("), "<|tool_")),
    ],
)
def test_upstream_reads_whole_calls_and_all_else_is_content(vendor, text, wanted):
    assert read(vendor(GEMMA).syntax, vendor(GEMMA).expect(TOOLS), text) == wanted


def test_a_value_too_deep_for_upstream_is_content(vendor):
    text = f"<|tool_call>call:take_note{{tags:{'[' * 5000}{']' * 5000}}}<tool_call|>"
    assert read_pieces(vendor(GEMMA).syntax, vendor(GEMMA).expect(TOOLS), [text]) == Text(text)


def test_text_after_a_false_opening_streams_again_soon(vendor):
    reader = vendor(GEMMA).syntax.reader(vendor(GEMMA).expect(TOOLS))
    text = "Write <|tool_call> to call a tool."
    assert "".join(part.text for character in text for part in reader.feed(character)) == text


def test_upstream_s_work_is_linear_and_none_for_plain_text(vendor, parsed):
    model = vendor(GEMMA)
    expected, long = model.expect(TOOLS), GOOD.replace("a<tool_call|>b", "word " * 4000)
    for text, most in [("word " * 4000, 0), (long, 4), (GOOD * 250, 4), ("<|tool_call>x " * 1000, 4)]:
        parsed.clear()
        read_pieces(model.syntax, expected, [text[at : at + 4] for at in range(0, len(text), 4)])
        assert sum(parsed) <= most * len(text)


def test_a_plain_chat_is_neither_guided_nor_held_back(vendor):
    model = vendor("Qwen-Qwen2.5-7B-Instruct")
    assert not model.syntax.stages(model.expect())
    assert model.syntax.reader(model.expect()).feed("<tool") == [Text("<tool")]


def test_a_section_keeps_the_calls_before_its_fault(vendor):
    model = vendor("MiniMax-M2")
    text = model.reply(calls=[WEATHER, NOTE]).replace("take_note", "make_note")
    reply = read(model.syntax, model.expect(TOOLS), text)
    assert reply == Text(text.partition("</invoke>")[2], tool_calls=(WEATHER,))


@pytest.mark.parametrize(
    ("name", "text", "wanted"),
    [
        (COMMAND, "<|START_RESPONSE|>A <|END_ B<|END_RESPONSE|>", Text("A <|END_ B")),
        (COMMAND, "No tags <|END_RESP", Text("No tags <|END_RESP")),
        (COMMAND, "<|START_THINKING|>So.<|END_THINKING|><|START_RESPONSE|>A", Text("A", thinking="So.")),
        ("meetkai-functionary-medium-v3.2", "all\nall\nThat is all\n", Text("all\nThat is all\n")),
        ("MiniMax-M3", "</mm:think>A </mm:think>", Text("A </mm:think>")),
        ("muse-glimmer", " to=user<|message|>Send to=me", Text("Send to=me")),
    ],
)
def test_the_tags_around_content_are_no_part_of_it(vendor, name, text, wanted):
    model = vendor(name)
    assert read(model.syntax, model.expect(TOOLS if model.layout.takes_tools else ()), text) == wanted


def test_a_format_follows_the_thinking_and_the_opening_of_the_content(vendor):
    model = vendor(COMMAND)
    expected = model.expect(format=["yes", "no"])
    text = "<|START_THINKING|>So.<|END_THINKING|><|START_RESPONSE|>yes"
    assert model.allows(expected, text)
    assert not model.allows(expected, text.replace("yes", "maybe"))
    assert read(model.syntax, expected, text) == Text("yes", thinking="So.")
    begun = model.expect(messages=[QUESTION, Message("assistant", "I say ")], format=["yes", "no"], think=False)
    assert model.allows(begun, "yes")


def test_a_level_may_have_tags_of_its_own(vendor):
    model = vendor("IFM-K2-Horizon")
    expected = model.expect(think="medium")
    assert read(model.syntax, expected, "So.</ifm|think_fast>A") == Text("A", thinking="So.")
