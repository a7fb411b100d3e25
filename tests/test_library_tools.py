"""Tools, thinking and formats through `Model`, on the real text model."""

import re
from typing import Literal

import ollama
import pytest

from ollama_native import InvalidRequestError, Model, Reply
from ollama_native.request import ModelSpec, Preset
from tests import thinker
from tests.chat.replies import tool

ASKED = [{"role": "user", "content": "What is the weather in Oslo?"}]
ONE_CALL = {"tool_choice": "required", "parallel_tool_calls": False}
WEATHER = tool("weather", city={"enum": ["Oslo", "Rome"]})


def weather(city: Literal["Oslo", "Rome"]):
    """The weather in a city."""
    return f"Rain in {city}"


@pytest.fixture(scope="module")
def model(text_gguf):
    with Model(text_gguf, temperature=0, num_predict=64) as model:
        yield model


@pytest.mark.parametrize("offered", [weather, WEATHER, ollama.Tool(**WEATHER)], ids=["function", "schema", "object"])
def test_a_tool_is_called_with_arguments_that_it_takes(model, offered):
    reply = model.chat(ASKED, tools=[offered], **ONE_CALL)
    (call,) = reply.tool_calls
    assert (call.name, call.index, reply.text, reply.warnings) == ("weather", 0, "", ())
    assert weather(**call.arguments).startswith("Rain")


def test_a_streamed_reply_goes_back_into_the_history_in_any_form(model):
    reply = Reply.join(model.chat(ASKED, tools=[weather], stream=True, **ONE_CALL))
    (call,) = reply.tool_calls
    assert (reply.done_reason, reply.message["tool_calls"][0]["id"]) == ("stop", call.id)

    def prompt_tokens(message):
        result = {"role": "tool", "content": "Rain", "tool_name": call.name, "tool_call_id": call.id}
        return model.chat([*ASKED, message, result], tools=[weather], num_predict=1).prompt_tokens

    forms = [
        reply.message,
        ollama.Message(**reply.message),
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]
    (length,) = set(map(prompt_tokens, forms))
    assert length > prompt_tokens({"role": "assistant"})


def test_a_schema_that_cannot_be_enforced_is_reported(model):
    broken = tool("broken", a={"$ref": "#/$defs/Nope"})
    (warning,) = model.chat(ASKED, tools=[broken], num_predict=1).warnings
    assert '"broken"' in warning


def test_a_format_may_be_a_pattern_or_choices(model):
    for format in re.compile(r"\d{3}"), {"type": "regex", "pattern": r"\d{3}"}, ["123", "456"]:
        assert re.fullmatch(r"\d{3}", model.generate("Say a number.", format=format).text)


def test_thinking_is_kept_apart_from_the_answer(text_gguf):
    with Model(ModelSpec("thinker", (text_gguf,), Preset(thinker.TEMPLATE)), temperature=0, num_predict=32) as model:
        asked = {"think_budget": 4, "format": ["yes", "no"]}
        whole = model.generate("Is rain wet?", think="low", **asked)
        pieces = list(model.chat([{"role": "user", "content": "Is rain wet?"}], stream=True, **asked))
        unthought = model.generate("Is rain wet?", think=False, **asked)
    assert whole.thinking
    assert whole.text in ("yes", "no")
    assert not any(piece.text and piece.thinking for piece in pieces)
    assert Reply.join(pieces).message == {"role": "assistant", "content": whole.text, "thinking": whole.thinking}
    assert (unthought.thinking, unthought.text in ("yes", "no")) == ("", True)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"tools": weather}, "tools must be a list"),
        ({"tools": WEATHER}, "tools must be a list"),
        ({"tools": ["weather"]}, r"tools\[0\] must be"),
        ({"tool_choice": "required"}, "no tools to call"),
        ({"tools": [weather], "tool_choice": {"name": "other"}}, "not among the tools"),
        ({"parallel_tool_calls": 0}, "parallel_tool_calls must be of type bool"),
        ({"think": "hard"}, "invalid think value"),
        ({"think": True}, "does not support thinking"),
        ({"think_budget": -1}, "cannot be -1"),
        ({"messages": [{"role": "tool", "tool_name": 1}]}, '"tool_name" must be a string'),
        ({"messages": [{"role": "assistant", "tool_calls": "f"}]}, "must be a list"),
        ({"messages": [{"role": "assistant", "tool_calls": [{"name": "f"}]}]}, "each of a message's"),
        ({"messages": [{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}]}, "each"),
    ],
)
def test_bad_input_is_named(model, arguments, reason):
    with pytest.raises(InvalidRequestError, match=reason):
        model.chat(**{"messages": ASKED, **arguments})
