"""A real model that thinks, in the vendors' dialects: each reply is gathered by the official client, and sent back."""

import json

import anthropic
import pytest

from tests.processes import PATIENCE_S
from tests.server.openai.strict import OLD_ROUTE
from tests.server.running import Server
from tests.thinker import TEMPLATE

CALLS = (
    "{{ if .ToolCalls }}{{ range .ToolCalls }}"
    '<tool_call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}</tool_call>'
    "{{ end }}{{ end }}"
)
TOOLS = "{{ range .Tools }}<|im_start|>system\nYou have the tool {{ .Function.Name }}.<|im_end|>\n{{ end }}"
WITH_TOOLS = TOOLS + TEMPLATE.replace(".Content }}", ".Content }}" + CALLS)
ARGUMENTS = {"n": 2**64 + 1}
SCHEMA = {"type": "object", "properties": {"n": {"const": 2**64 + 1}}, "required": ["n"], "additionalProperties": False}
QUESTION = {"role": "user", "content": "What is the capital of France?"}
BUDGET = {"type": "enabled", "budget_tokens": 3}
GREEDY = {"model": "thinker", "temperature": 0}


@pytest.fixture(scope="module")
def server(text_gguf, tmp_path_factory):
    with Server(OLLAMA_MODELS=str(tmp_path_factory.mktemp("store"))) as server:
        files = {"model.gguf": server.ollama.create_blob(text_gguf)}
        server.ollama.create("thinker", files=files, template=WITH_TOOLS, parameters={"num_predict": 400})
        server.ollama.create("filler", files=files, template="{{ .Suffix }}\n{{ .Prompt }}")
        yield server


def prompt_tokens(server, thinking):
    """Of the second turn, as Ollama's dialect spells it."""
    call = {"function": {"name": "note", "arguments": ARGUMENTS}}
    said = {"role": "assistant", "thinking": thinking, "tool_calls": [call]}
    history = [QUESTION, said, {"role": "tool", "content": "Noted"}]
    *_, last = server.lines("/api/chat", model="thinker", messages=history, options={"num_predict": 1})
    return last["prompt_eval_count"]


def test_chat_completions(server):
    completions, asked = server.openai.chat.completions, {**GREEDY, "extra_body": {"thinking": BUDGET}}
    tools = [{"type": "function", "function": {"name": "note", "parameters": SCHEMA}}]
    forced = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    with completions.stream(**asked, messages=[QUESTION], **forced) as stream:
        said = stream.get_final_completion().choices[0].message
    (call,) = said.tool_calls
    assert (bool(said.reasoning), said.content, json.loads(call.function.arguments)) == (True, "", ARGUMENTS)

    history = [QUESTION, said, {"role": "tool", "tool_call_id": call.id, "content": "Noted"}]
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}
    reply = completions.create(**asked, messages=history, response_format=wanted)
    assert json.loads(reply.choices[0].message.content) == ARGUMENTS
    assert reply.usage.prompt_tokens == prompt_tokens(server, said.reasoning) != prompt_tokens(server, "")


def test_responses(server):
    tools = [{"type": "function", "name": "note", "parameters": SCHEMA}]
    forced = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    with server.openai.responses.stream(**GREEDY, input=[QUESTION], **forced) as stream:
        reasoning, call = stream.get_final_response().output
    assert json.loads(call.arguments) == ARGUMENTS

    history = [QUESTION, reasoning, call, {"type": "function_call_output", "call_id": call.call_id, "output": "Noted"}]
    reply = server.openai.responses.create(**GREEDY, input=history, max_output_tokens=1)
    assert reply.usage.input_tokens == prompt_tokens(server, reasoning.summary[0].text) != prompt_tokens(server, "")


def test_messages_with_thinking_that_is_not_displayed(server):
    http = anthropic.DefaultHttpxClient(timeout=PATIENCE_S, trust_env=False)
    asked = {"model": "thinker", "max_tokens": 200, "extra_body": {"temperature": 0}}
    hidden = {**BUDGET, "display": "omitted"}
    tools = [{"name": "note", "input_schema": SCHEMA}]
    forced = {"tools": tools, "tool_choice": {"type": "any", "disable_parallel_tool_use": True}}
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0, http_client=http) as client:
        with client.messages.stream(**asked, thinking=hidden, messages=[QUESTION], **forced) as stream:
            thought, use = stream.get_final_message().content
        assert (thought.thinking, use.input) == ("", ARGUMENTS)

        result = {"type": "tool_result", "tool_use_id": use.id, "content": "Noted"}
        history = [QUESTION, {"role": "assistant", "content": [thought, use]}, {"role": "user", "content": [result]}]
        wanted = {"format": {"type": "json_schema", "schema": SCHEMA}}
        reply = client.messages.create(**asked, thinking=BUDGET, messages=history, output_config=wanted)
    assert json.loads(reply.content[-1].text) == ARGUMENTS
    read = reply.usage.input_tokens + reply.usage.cache_read_input_tokens
    assert read == prompt_tokens(server, thought.signature.partition(":")[2]) != prompt_tokens(server, "")


@pytest.mark.filterwarnings(OLD_ROUTE)
def test_a_suffix_takes_its_place_in_the_template(server):
    filled = server.openai.completions.create(model="filler", prompt="1, 2,", suffix="9", temperature=0, max_tokens=3)
    raw = server.ollama.generate("filler", "9\n1, 2,", raw=True, options={"temperature": 0, "num_predict": 3})
    assert (filled.choices[0].text, filled.usage.prompt_tokens) == (raw.response, raw.prompt_eval_count)
