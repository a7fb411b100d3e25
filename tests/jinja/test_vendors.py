"""What each vendor's template writes for the assistant is read back, and is allowed by the grammars."""

import json
import re
from dataclasses import replace

import pytest

from ollama_native.chat.capabilities import template_capabilities
from ollama_native.events import Text
from ollama_native.jinja.notations import Notation
from ollama_native.jinja.upstream_calls import UpstreamCalls
from ollama_native.request import Message, Preset, ToolCall, ToolChoice
from tests.chat.replies import read_pieces, tool
from tests.jinja.vendors import CHATS, KINDS, NOTE, QUESTION, TOOLS, WEATHER, names

WITH_GRAMMAR = names("our rule and reader", "our rule, upstream's parser", "upstream's grammar")
WITH_TOOLS = [*WITH_GRAMMAR, *names("no grammar")]
ODD_TOOLS = [
    tool("nullable", x={"type": ["string", "null"]}, y={"anyOf": [{"type": "integer"}, {"type": "null"}]}),
    tool("untyped", x={"enum": [1, 2]}, y=True, z={}),
    tool("bare", x="array", y="object", z={"type": "array", "items": [{"type": "string"}]}),
    tool("nested", x={"type": "object", "properties": {"a": True, "b": {"type": "array"}}}, y={"$ref": "#/$defs/No"}),
    {"type": "function", "function": {"name": "no_parameters"}},
    {"type": "function", "function": {"name": "listed", "parameters": {"type": ["object", "null"]}}},
]


def kind_of(calls):
    if not isinstance(calls, UpstreamCalls):
        return "our rule and reader" if calls else "no tools"
    if isinstance(calls.grammar, Notation):
        return "our rule, upstream's parser"
    return "upstream's grammar" if calls.grammar else "no grammar"


def read(model, expected, text):
    """Whole, a character at a time, and in pieces of three and of seven."""
    whole = read_pieces(model.syntax, expected, [text])
    for size in (1, 3, 7):
        assert read_pieces(model.syntax, expected, [text[at : at + size] for at in range(0, len(text), size)]) == whole
    return whole


def unindented(text):
    return re.sub(
        r"\[\n.*]", lambda listed: json.dumps(json.loads(listed[0]), ensure_ascii=False), text, flags=re.DOTALL
    )


def two_calls(name, model, first, second):
    # Upstream's Jinja prints only the items of a list, where MiniCPM5's template prints the list.
    second = first if "MiniCPM5" in name else second
    return (first, second) if model.rendering.shows_parallel_calls else (second,)


@pytest.mark.parametrize("name", CHATS)
def test_what_a_template_offers_is_what_a_listing_says(vendor, name):
    model = vendor(name)
    assert kind_of(model.syntax.calls) == KINDS[name]
    assert model.layout.takes_tools == (KINDS[name] != "no tools")
    listed = template_capabilities(Preset(), model.source)
    assert ("thinking" in listed) == model.layout.thinks
    assert "tools" in listed or not model.layout.takes_tools


@pytest.mark.parametrize("name", CHATS)
def test_thinking_and_content_are_read_back(vendor, name):
    model = vendor(name)
    text = model.reply("It is <b>warm</b>.", "Let me see." if model.layout.thinks else "")
    # Some templates keep no thinking in the history.
    wanted = Text("It is <b>warm</b>.", thinking="Let me see." if "Let me see." in text else "")
    for tools in ((), TOOLS if model.layout.takes_tools else ()):
        assert read(model, model.expect(tools), text) == wanted


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_calls_are_read_back(vendor, name):
    model = vendor(name)
    calls = two_calls(name, model, WEATHER, NOTE)
    assert read(model, model.expect(TOOLS), model.reply(calls=calls)) == Text(tool_calls=calls)


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_a_call_that_is_cut_off_or_unknown_is_content(vendor, name):
    model = vendor(name)
    text = model.reply(calls=[WEATHER])
    for broken in (text[: text.index("1234") + 4], text.replace("get_weather", "get_feather")):
        reply = read(model, model.expect(TOOLS), broken)
        assert not reply.tool_calls
        assert broken[broken.index("get_") : broken.index("1234") + 4] in reply.text
        assert model.syntax.calls.opening in reply.text or "Inkling" in name


# Upstream's parser wants [ARGS] twice from Mistral Small 3.2.
@pytest.mark.parametrize("name", [name for name in WITH_TOOLS if "Small-3.2" not in name])
def test_upstream_s_parser_finds_the_same_call(vendor, name):
    model = vendor(name)
    format = model.rendering.format({each["function"]["name"]: each["function"]["parameters"] for each in TOOLS})
    reply = format.parse(model.reply(calls=[WEATHER]), partial=True)
    assert [ToolCall(called, json.loads(arguments)) for called, arguments in reply.calls] == [WEATHER]


@pytest.mark.parametrize("name", WITH_GRAMMAR)
def test_the_stages_allow_the_template_s_calls_and_no_others(vendor, name):
    model = vendor(name)
    expected, warnings = model.enforced(model.expect(TOOLS))
    assert bool(warnings) == ("Kimi-K3" in name or "MiniCPM5" in name)
    weather = ToolCall("get_weather", {"city": "Zürich", "days": 3})
    calls = two_calls(name, model, weather, ToolCall("take_note", {"tags": [7], "text": "}A"}))
    text = model.reply(calls=calls)
    # Arguments are held to one way of spacing JSON, and this template indents them.
    assert model.allows(expected, unindented(text) if "r-plus" in name else text)
    if "Kimi-K3" not in name:
        assert not model.allows(expected, model.reply(calls=[replace(weather, arguments={"city": "a", "days": 1.5})]))
    required = replace(expected, choice=ToolChoice("required"))
    assert not model.allows(required, model.reply("It is warm."))
    assert not model.allows(required, "")


@pytest.mark.parametrize("name", [*WITH_TOOLS, "openai-gpt-oss-120b"])
def test_odd_schemas_and_a_history_without_ids_reach_the_prompt(vendor, name):
    chat = [
        QUESTION,
        Message("assistant", tool_calls=(WEATHER, NOTE)),
        Message("tool", "Rain"),
        Message("tool", "Kept"),
    ]
    prompt = vendor(name).prompt([Message("system", "Be brief."), *chat], ODD_TOOLS)
    for needle in ("Rain", "Kept", "take_note", str(WEATHER.arguments["days"])):
        assert needle in prompt
    assert all(each["function"]["name"] in prompt for each in ODD_TOOLS)
