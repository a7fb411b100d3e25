"""The real model, which knows neither of these formats, is held to both."""

from contextlib import closing

import jsonschema
import pytest

from ollama_native.events import joined
from ollama_native.model import LoadedModel
from ollama_native.options import LoadOptions
from ollama_native.request import ModelSpec, Preset, Request, ToolChoice
from ollama_native.streams import events
from tests.chat.named.conversations import USER
from tests.chat.replies import tool

TRIP = tool(
    "trip",
    city={"type": ["string", "null"], "maxLength": 6},
    days={"type": "array", "items": {"enum": [1, 2]}, "maxItems": 2},
)


@pytest.fixture(scope="module")
def host(text_gguf):
    with closing(LoadedModel(ModelSpec("text", (text_gguf,)), LoadOptions(num_ctx=1024))) as model:
        yield model


@pytest.mark.parametrize("name", ["qwen3.5", "glm-4.6"])
def test_thinking_and_then_a_valid_call(host, name):
    request = Request(
        messages=(USER,),
        tools=(TRIP,),
        tool_choice=ToolChoice("required", parallel=False),
        think_budget=3,
        preset=Preset(renderer=name, parser=name),
        options={"temperature": 0, "num_predict": 160},
    )
    *parts, done = events(host, request)
    reply = joined(parts)
    (call,) = reply.tool_calls
    jsonschema.validate(call.arguments, TRIP["function"]["parameters"])
    assert (reply.text, done.reason, done.warnings) == ("", "stop", ())
