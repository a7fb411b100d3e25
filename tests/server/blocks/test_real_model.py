"""Responses and Messages the whole way: the official clients, the server and a model."""

import json
from itertools import islice
from typing import Literal

import anthropic
import jsonschema
import openai
import pytest
from pydantic import BaseModel

from tests.models import COUNT, TEXT_MODEL
from tests.processes import PATIENCE_S

pytestmark = pytest.mark.usefixtures("text_gguf")

GREEDY = {"model": TEXT_MODEL, "extra_body": {"temperature": 0}}
QUESTION = {"role": "user", "content": "How warm is Oslo?"}
SCHEMAS = {
    name: {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    for name, fields in {"weather": {"city": {"enum": ["Oslo", "Rome"]}}, "clock": {"utc": {"type": "boolean"}}}.items()
}
MESSAGE_TOOLS = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]
RESPONSE_TOOLS = [{"type": "function", "name": name, "parameters": schema} for name, schema in SCHEMAS.items()]


class Place(BaseModel):
    city: Literal["Oslo", "Rome"]


@pytest.fixture(scope="module")
def messages(server):
    http = anthropic.DefaultHttpxClient(timeout=PATIENCE_S, trust_env=False)
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0, http_client=http) as client:
        yield client.messages


@pytest.fixture(scope="module")
def responses(server):
    return server.openai.responses


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_over_messages(messages, stream):
    def ask(**fields):
        if not stream:
            return messages.create(**GREEDY, messages=history, tools=MESSAGE_TOOLS, **fields)
        with messages.stream(**GREEDY, messages=history, tools=MESSAGE_TOOLS, **fields) as events:
            return events.get_final_message()

    history, read = [QUESTION], 0
    for name, schema in SCHEMAS.items():
        reply = ask(max_tokens=80, tool_choice={"type": "tool", "name": name, "disable_parallel_tool_use": True})
        (use,) = reply.content
        assert (reply.stop_reason, use.name) == ("tool_use", name)
        jsonschema.validate(use.input, schema)
        assert reply.usage.cache_read_input_tokens >= read
        read = reply.usage.input_tokens + reply.usage.cache_read_input_tokens
        result = {"type": "tool_result", "tool_use_id": use.id, "content": "12"}
        history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
    assert [block.type for block in ask(max_tokens=4, tool_choice={"type": "none"}).content] == ["text"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_over_responses(responses, stream):
    def ask(**fields):
        reply = responses.create(**GREEDY, input=history, tools=RESPONSE_TOOLS, stream=stream, **fields)
        return list(reply)[-1].response if stream else reply

    history, read = [QUESTION], 0
    for name, schema in SCHEMAS.items():
        reply = ask(max_output_tokens=80, tool_choice={"type": "function", "name": name}, parallel_tool_calls=False)
        (call,) = reply.output
        assert (reply.status, call.name) == ("completed", name)
        jsonschema.validate(json.loads(call.arguments), schema)
        assert reply.usage.input_tokens_details.cached_tokens >= read
        read = reply.usage.input_tokens
        history += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "12"}]
    assert [item.type for item in ask(max_output_tokens=4, tool_choice="none").output] == ["message"]


def test_a_free_text_tool_in_a_namespace_is_called(responses):
    tool = {"type": "custom", "name": "dial", "format": {"type": "grammar", "syntax": "regex", "definition": r"\d{3}"}}
    group = {"type": "namespace", "name": "phone", "description": "", "tools": [tool]}
    forced = {"tool_choice": "required", "parallel_tool_calls": False, "max_output_tokens": 80}
    (call,) = responses.create(**GREEDY, input="Call 112.", tools=[group], **forced).output
    assert (call.namespace, call.name, len(call.input), call.input.isdigit()) == ("phone", "dial", 3, True)


def test_a_format_is_parsed_by_both_clients(messages, responses):
    reply = messages.parse(**GREEDY, messages=[QUESTION], max_tokens=40, output_format=Place)
    response = responses.parse(**GREEDY, input=[QUESTION], max_output_tokens=40, text_format=Place)
    assert isinstance(reply.parsed_output, Place)
    assert response.output_parsed == reply.parsed_output


def test_a_prefill_goes_on_to_a_stop_sequence_on_a_model_that_cannot_think(messages):
    history = [{"role": "user", "content": "Count to twenty."}, {"role": "assistant", "content": COUNT}]
    thinking = {"type": "enabled", "budget_tokens": 1024}
    reply = messages.create(
        **GREEDY, messages=history, max_tokens=20, stop_sequences=["x", "14, 15"], thinking=thinking
    )
    assert ([block.text for block in reply.content], reply.stop_sequence) == ([" 13, "], "14, 15")


def test_logprobs_spell_the_text(responses):
    reply = responses.create(**GREEDY, input="Hello", max_output_tokens=3, top_logprobs=2)
    logprobs = reply.output[0].content[0].logprobs
    assert (reply.status, "".join(entry.token for entry in logprobs)) == ("incomplete", reply.output_text)
    assert [len(entry.top_logprobs) for entry in logprobs] == [2, 2, 2]


def test_a_count_is_what_the_reply_then_reports(messages, responses):
    asked = {"model": TEXT_MODEL, "system": "Be brief.", "messages": [QUESTION], "tools": MESSAGE_TOOLS}
    usage = messages.create(**asked, max_tokens=1).usage
    expected = usage.input_tokens + usage.cache_read_input_tokens
    assert messages.count_tokens(**asked).input_tokens == expected
    counted = responses.input_tokens.count(
        model=TEXT_MODEL, instructions="Be brief.", input=[QUESTION], tools=RESPONSE_TOOLS
    )
    assert counted.input_tokens == expected


def test_a_prompt_beyond_the_context_is_counted_whole_and_cut_or_refused(server, messages, responses):
    history = [{"role": "user", "content": COUNT * 120}, {"role": "assistant", "content": "Yes."}, QUESTION]
    server.ollama.generate(TEXT_MODEL, options={"num_ctx": 256})
    workers = server.workers()
    whole = messages.count_tokens(model=TEXT_MODEL, messages=history).input_tokens
    assert server.workers() == workers

    usage = messages.create(model=TEXT_MODEL, messages=history, max_tokens=1).usage
    assert usage.input_tokens + usage.cache_read_input_tokens + usage.truncated_tokens == whole
    with pytest.raises(openai.BadRequestError) as raised:
        responses.create(model=TEXT_MODEL, input=history, truncation="disabled")
    assert raised.value.code == "context_length_exceeded"


def test_a_missing_model_is_not_found(messages, responses):
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        messages.count_tokens(model="absent", messages=[QUESTION])
    with pytest.raises(openai.NotFoundError, match="model 'absent' not found"):
        responses.create(model="absent", input="Hello", stream=True)


def test_a_killed_worker_makes_both_clients_raise(server, messages, responses):
    # Too long to finish, and too random to fall into a pattern.
    schema = {"type": "array", "items": {"type": "string"}, "minItems": 1000}
    endless = {"model": TEXT_MODEL, "stream": True, "extra_body": {"temperature": 2}}
    wanted = {"format": {"type": "json_schema", "schema": schema}}
    first = messages.create(**endless, messages=[QUESTION], max_tokens=10**5, output_config=wanted)
    second = responses.create(**endless, input="Once", text=wanted)
    assert next(islice(first, 2, None)).type == "content_block_delta"
    assert next(islice(second, 4, None)).type == "response.output_text.delta"
    (worker,) = server.workers()
    worker.kill()
    with pytest.raises(anthropic.APIStatusError, match="stopped unexpectedly"):
        list(first)
    with pytest.raises(openai.APIError, match="stopped unexpectedly"):
        list(second)
