"""A real model that has never seen Harmony, and has no tokens for its markers, is still led through it."""

import json

import pytest

from ollama_native import Model
from ollama_native.request import ModelSpec, Preset
from tests.chat.harmony.samples import GO_TEMPLATE
from tests.chat.replies import tool

ASKED = [{"role": "user", "content": "What is the weather in Oslo?"}]
TOOLS = [tool("get-weather", city={"enum": ["Oslo", "Rome"]})]


@pytest.fixture(scope="module")
def model(text_gguf):
    spec = ModelSpec("harmony", (text_gguf,), Preset(GO_TEMPLATE, parser="harmony"))
    with Model(spec, temperature=0, num_predict=120) as model:
        yield model


def test_it_thinks_calls_and_answers_in_a_format(model):
    called = model.chat(ASKED, tools=TOOLS, tool_choice="required", think_budget=4)
    (call,) = called.tool_calls
    assert (call.name, [*call.arguments], called.text, called.done_reason) == ("get-weather", ["city"], "", "stop")
    assert called.thinking

    history = [*ASKED, called.message, {"role": "tool", "content": "Rain", "tool_call_id": call.id}]
    schema = {"type": "object", "properties": {"wet": {"type": "boolean"}}, "required": ["wet"]}
    answered = model.chat(history, format=schema, think_budget=4)
    assert answered.thinking
    assert type(json.loads(answered.text)["wet"]) is bool


def test_it_answers_at_once_if_it_may_not_think(model):
    reply = model.generate("Is it wet?", think=False, format=["yes", "no"])
    assert (reply.text in ("yes", "no"), reply.thinking) == (True, "")
    assert reply.generated_tokens <= 4
