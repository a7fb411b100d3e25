"""Tools, thinking and formats through every client."""

import json
import re
from typing import Literal

import pytest

import ollama_native
from tests import thinker
from tests.chat.replies import tool
from tests.models import TEXT_MODEL

ASKED = [{"role": "user", "content": "What is the weather in Oslo?"}]
GREEDY = {"temperature": 0, "num_predict": 64}


def weather(city: Literal["Oslo", "Rome"]):
    """The weather in a city."""
    return f"Rain in {city}"


def test_a_function_is_called_and_its_result_is_read(client):
    tools = [tool("broken", a={"$ref": "#/$defs/Nope"}), weather]
    named = {"tool_choice": {"type": "function", "function": {"name": "weather"}}, "parallel_tool_calls": False}
    parts = client.chat(TEXT_MODEL, ASKED, tools=tools, options=GREEDY, stream=True, **named)
    (message,) = [part.message for part in parts if part.message.tool_calls]
    (call,) = message.tool_calls
    assert (call.id.startswith("call_"), call.function.index, call.function.name) == (True, 0, "weather")

    result = ollama_native.Message(role="tool", content=weather(**call.function.arguments), tool_call_id=call.id)
    (warning,) = client.chat(TEXT_MODEL, [*ASKED, message, result], tools=tools, options={"num_predict": 1}).warnings
    assert '"broken"' in warning


def test_a_format_may_be_a_pattern_or_choices(client):
    for format in re.compile(r"\d{3}"), ("123", "456"):
        assert re.fullmatch(r"\d{3}", client.generate(TEXT_MODEL, "Say a number.", format=format).response)
    with pytest.raises(ollama_native.ResponseError, match="write the flags") as refusal:
        client.generate(TEXT_MODEL, "Say a letter.", format=re.compile("a", re.IGNORECASE))
    assert refusal.value.status_code == 400


def test_thinking_is_kept_apart(client):
    client.create("thinker", from_=TEXT_MODEL, template=thinker.TEMPLATE, parameters={**GREEDY, "num_predict": 4})
    try:
        thought, plain = (client.chat("thinker", ASKED, think=think).message for think in ("high", False))
    finally:
        client.delete("thinker")
    assert thought.thinking
    assert not thought.content
    assert plain.content
    assert not plain.thinking


def test_a_format_follows_free_thinking_in_a_chat_and_in_a_completion(client):
    client.create("reasoner", from_=TEXT_MODEL, template=thinker.TEMPLATE, parameters={**GREEDY, "num_predict": 96})
    question = "What is the capital of France?"
    flag = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    try:
        chatted = client.chat("reasoner", [{"role": "user", "content": question}], think=True, format=flag).message
        generated = client.generate("reasoner", question, think=True, format=flag)
    finally:
        client.delete("reasoner")
    assert (generated.thinking, generated.response) == (chatted.thinking, chatted.content)
    assert "Paris" in chatted.thinking
    assert json.loads(chatted.content) in ({"ok": True}, {"ok": False})
