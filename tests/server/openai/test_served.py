"""Real models behind the real server, asked by OpenAI's client and by an agent framework."""

import asyncio
import base64
import json
import math
import re
from typing import Literal

import numpy as np
import openai
import pytest
from openai.types import CreateEmbeddingResponse, Model
from pydantic import BaseModel

from tests.models import COUNT, EMBEDDING_MODEL, TEXT_MODEL
from tests.server.openai.strict import CHAT, OLD_ROUTE, TEXT, streamed, whole

pytestmark = [pytest.mark.usefixtures("text_gguf", "embedding_gguf"), pytest.mark.filterwarnings(OLD_ROUTE)]

QUESTION = "What is the weather in Paris?"
ASK = {"model": TEXT_MODEL, "messages": [{"role": "user", "content": QUESTION}], "temperature": 0, "max_tokens": 80}


class Weather(BaseModel):
    city: Literal["Paris", "Rome"]


class Clock(BaseModel):
    twelve_hours: bool


TOOLS = [openai.pydantic_function_tool(Weather), openai.pydantic_function_tool(Clock)]


def contents(reply):
    return [choice["message"]["content"] for choice in reply["choices"]]


def test_a_tool_loop_goes_the_same_streamed_or_not(server):
    completions = server.openai.chat.completions
    forced = {**ASK, "tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
    first = completions.parse(**forced)
    with completions.stream(**forced) as stream:
        again = stream.get_final_completion().choices[0]
    ((call,), (same,)) = first.choices[0].message.tool_calls, again.message.tool_calls
    assert (first.choices[0].finish_reason, again.finish_reason) == ("tool_calls", "tool_calls")
    assert isinstance(call.function.parsed_arguments, Weather | Clock)
    assert (same.function.parsed_arguments, bool(call.id)) == (call.function.parsed_arguments, True)

    history = [*ASK["messages"], again.message, {"role": "tool", "tool_call_id": same.id, "content": "Sunny"}]
    clock = {"type": "function", "function": {"name": "Clock"}}
    second = completions.parse(**forced | {"messages": history, "tool_choice": clock})
    assert [call.function.name for call in second.choices[0].message.tool_calls] == ["Clock"]
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens - 1
    last = completions.create(**forced | {"messages": history, "tool_choice": "none", "max_tokens": 4}).choices[0]
    assert (last.message.tool_calls, bool(last.message.content)) == (None, True)


def test_the_old_functions_make_a_loop_too(server):
    body = {**ASK, "functions": [tool["function"] for tool in TOOLS], "function_call": {"name": "Weather"}}
    (choice,) = whole(server.post(CHAT, **body))["choices"]
    assert choice["finish_reason"] == "function_call"
    Weather.model_validate_json(choice["message"]["function_call"]["arguments"])
    history = [*ASK["messages"], choice["message"], {"role": "function", "name": "Weather", "content": "Sunny"}]
    *_, call, _ = streamed(server.post(CHAT, **body | {"messages": history, "stream": True}))
    assert call["choices"][0]["delta"]["function_call"]["name"] == "Weather"


@pytest.mark.parametrize("stream", [False, True])
def test_a_pydantic_ai_agent_calls_a_tool_and_gives_a_typed_answer(server, stream):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    asked = []

    def weather(city: Literal["Paris", "Rome"]) -> str:
        asked.append(city)
        return "Sunny"

    def settings(context):
        """So small a model has to be told when to call."""
        name = "final_result" if asked else "weather"
        forced = {"tool_choice": {"type": "function", "function": {"name": name}}}
        return {"temperature": 0, "max_tokens": 80, "parallel_tool_calls": False, "extra_body": forced}

    async def run():
        http = openai.DefaultAsyncHttpxClient(trust_env=False)
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="-", http_client=http) as client:
            model = OpenAIChatModel(TEXT_MODEL, provider=OpenAIProvider(openai_client=client))
            agent = Agent(model, tools=[weather], output_type=Weather, model_settings=settings)
            if not stream:
                return (await agent.run(QUESTION)).output
            async with agent.run_stream(QUESTION) as result:
                return await result.get_output()

    assert (type(asyncio.run(run())), len(asked)) == (Weather, 1)


def test_seeded_choices_differ_from_each_other_but_repeat(server):
    body = {**ASK, "temperature": 1.5, "seed": 3, "max_tokens": 8}
    reply, single = whole(server.post(CHAT, **body, n=3)), whole(server.post(CHAT, **body))
    texts = [""] * 3
    for chunk in streamed(server.post(CHAT, **body, n=3, stream=True)):
        texts[chunk["choices"][0]["index"]] += chunk["choices"][0]["delta"].get("content", "")
    assert (contents(reply), len(set(texts)), contents(single)) == (texts, 3, texts[:1])
    assert reply["usage"]["prompt_tokens"] == single["usage"]["prompt_tokens"]


def test_a_sampling_field_that_openai_lacks_takes_effect(server):
    body = {**ASK, "max_tokens": 4}
    hot = whole(server.post(CHAT, **body | {"temperature": 9, "top_k": 1, "n": 2}))
    assert contents(hot) == contents(whole(server.post(CHAT, **body))) * 2


def test_a_pattern_and_choices_hold(server):
    (date,) = contents(whole(server.post(CHAT, **ASK, structured_outputs={"regex": r"[0-9]{2}:[0-9]{2}"})))
    assert re.fullmatch(r"\d\d:\d\d", date)
    assert contents(whole(server.post(CHAT, **ASK, guided_choice=["wet", "dry"]))) in (["wet"], ["dry"])


def test_only_openais_effort_needs_a_model_that_thinks(server):
    body = {**ASK, "max_tokens": 1}
    wishes = {"chat_template_kwargs": {"enable_thinking": True}}, {"reasoning": {"max_tokens": 9}}
    for switch in ({"reasoning_effort": "none"}, *wishes):
        assert "reasoning" not in whole(server.post(CHAT, **body, **switch))["choices"][0]["message"]
    with pytest.raises(openai.BadRequestError, match="does not support thinking"):
        server.openai.chat.completions.create(**body, reasoning_effort="low")


def test_completions_are_generates_replies_in_order(server):
    prompts, options = [QUESTION, COUNT], {"temperature": 0, "num_predict": 3}
    native = [server.ollama.generate(TEXT_MODEL, prompt, options=options) for prompt in prompts]
    body = {"model": TEXT_MODEL, "prompt": prompts, "temperature": 0, "max_tokens": 3, "logprobs": 2}
    reply = whole(server.post(TEXT, **body))
    assert [choice["text"] for choice in reply["choices"]] == [one.response for one in native]
    assert "".join(reply["choices"][0]["logprobs"]["tokens"]) == native[0].response
    *chunks, last = server.openai.completions.create(**body, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].text for chunk in chunks if chunk.choices[0].index) == native[1].response
    assert last.usage.prompt_tokens == sum(one.prompt_eval_count for one in native)


def test_a_suffix_needs_a_template_with_a_place_for_it(server):
    with pytest.raises(openai.BadRequestError, match="insert"):
        server.openai.completions.create(model=TEXT_MODEL, prompt="a", suffix="b")


def test_embeddings_are_shortened_and_packed_on_request(server):
    body = {"model": EMBEDDING_MODEL, "input": ["a", "", "b"], "dimensions": 64}
    floats = CreateEmbeddingResponse.model_validate_json(server.post("/v1/embeddings", **body).text, strict=True)
    assert [(len(i.embedding), math.hypot(*i.embedding)) for i in floats.data] == [(64, pytest.approx(1, abs=1e-5))] * 3
    packed = server.post("/v1/embeddings", **body, encoding_format="base64").json()["data"]
    vectors = [np.frombuffer(base64.b64decode(item["embedding"]), "<f4").tolist() for item in packed]
    assert vectors == [item.embedding for item in floats.data]


def test_a_model_is_found_by_name_whether_or_not_that_is_escaped(server):
    name = f"{TEXT_MODEL}:latest"
    (listed,) = (model for model in server.http.get("/v1/models").json()["data"] if model["id"] == name)
    Model.model_validate_json(json.dumps(listed), strict=True)
    for spelling in (name, name.replace("/", "%2F").replace(":", "%3A")):
        assert server.http.get(f"/v1/models/{spelling}").json() == listed
    assert server.openai.models.retrieve(TEXT_MODEL).id == TEXT_MODEL
    with pytest.raises(openai.NotFoundError) as refusal:
        server.openai.models.retrieve("team/nope:v1")
    assert refusal.value.code == "model_not_found"
