"""The vendors' own clients, and a framework, each run a tool loop with SmolLM2-1.7B-Instruct choosing for itself.

The model is asked about two cities, one after the other. Only the tool knows the temperatures, so each answer shows
that a call was made, and that its result reached the model.
"""

import asyncio
import json

import anthropic
import pytest
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.race.models import SOURCES, STORE, fetch
from tests.server.running import Server

TEMPERATURES = {"Paris": 17, "Oslo": -4}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "get_temperature", "description": "Get the current temperature in a city."}
MOST_ROUNDS = 3
MOST_TOKENS = 80

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def get_temperature(city: str) -> str:
    """Get the current temperature in a city."""
    return f"{TEMPERATURES[city]} degrees Celsius"


def question(city):
    return f"What is the temperature in {city} right now?"


def converse(step):
    """`step` sends the history, adds the reply and any results to it, and returns the text, or `None` after calls."""
    history = []
    for city, temperature in TEMPERATURES.items():
        history.append({"role": "user", "content": question(city)})
        answer = next(filter(None, (step(history) for _ in range(MOST_ROUNDS))), "")
        assert str(temperature) in answer, history


@pytest.fixture(scope="module")
def model():
    return fetch(SOURCES["1.7b-q4"]).name


@pytest.fixture(scope="module")
def server(model, dead_end):
    with Server(OLLAMA_MODELS=str(STORE), OLLAMA_NATIVE_REGISTRY=dead_end) as server:
        yield server


@both_ways
def test_ollama(server, model, stream):
    def step(history):
        options = {"temperature": 0, "num_predict": MOST_TOKENS}
        reply = server.ollama.chat(model, history, tools=[get_temperature], stream=stream, options=options)
        parts = [chunk.message for chunk in (reply if stream else [reply])]
        text, calls = "".join(part.content for part in parts), [c for part in parts for c in part.tool_calls or ()]
        history.append({"role": "assistant", "content": text, "tool_calls": calls})
        for function in (call.function for call in calls):
            history.append(
                {"role": "tool", "tool_name": function.name, "content": get_temperature(**function.arguments)}
            )
        return None if calls else text

    converse(step)


@both_ways
def test_openai_chat(server, model, stream):
    def step(history):
        tools = [{"type": "function", "function": {**FUNCTION, "parameters": SCHEMA}}]
        asked = {"model": model, "messages": history, "tools": tools, "temperature": 0, "max_tokens": MOST_TOKENS}
        if stream:
            with server.openai.chat.completions.stream(**asked) as chunks:
                (choice,) = chunks.get_final_completion().choices
        else:
            (choice,) = server.openai.chat.completions.create(**asked).choices
        history.append(choice.message)
        for call in choice.message.tool_calls or ():
            result = get_temperature(**json.loads(call.function.arguments))
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return None if choice.finish_reason == "tool_calls" else choice.message.content

    converse(step)


@both_ways
def test_openai_responses(server, model, stream):
    def step(history):
        tools = [{"type": "function", **FUNCTION, "parameters": SCHEMA}]
        asked = {"model": model, "input": history, "tools": tools, "temperature": 0, "max_output_tokens": MOST_TOKENS}
        if stream:
            with server.openai.responses.stream(**asked) as events:
                response = events.get_final_response()
        else:
            response = server.openai.responses.create(**asked)
        history += response.output
        calls = [item for item in response.output if item.type == "function_call"]
        for call in calls:
            result = get_temperature(**json.loads(call.arguments))
            history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        return None if calls else response.output_text

    converse(step)


@both_ways
def test_anthropic(server, model, stream):
    def step(history):
        asked = {"model": model, "messages": history, "tools": [{**FUNCTION, "input_schema": SCHEMA}]}
        asked |= {"max_tokens": MOST_TOKENS, "extra_body": {"temperature": 0}}
        if stream:
            with client.messages.stream(**asked) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(**asked)
        history.append({"role": "assistant", "content": message.content})
        if message.stop_reason != "tool_use":
            return message.content[0].text
        uses = [block for block in message.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": u.id, "content": get_temperature(**u.input)} for u in uses]
        history.append({"role": "user", "content": results})
        return None

    http = anthropic.DefaultHttpxClient(trust_env=False)
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0, http_client=http) as client:
        converse(step)


@both_ways
def test_pydantic_ai(server, model, stream):
    async def main():
        chat = OpenAIChatModel(model, provider=OpenAIProvider(base_url=f"{server.url}/v1", api_key="none"))
        agent = Agent(chat, tools=[get_temperature], model_settings={"temperature": 0, "max_tokens": MOST_TOKENS})
        history = []
        for city, temperature in TEMPERATURES.items():
            if stream:
                async with agent.run_stream(question(city), message_history=history) as result:
                    answer = await result.get_output()
            else:
                answer = (result := await agent.run(question(city), message_history=history)).output
            history = result.all_messages()
            assert str(temperature) in answer, history

    asyncio.run(main())
