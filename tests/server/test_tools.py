"""Tools and thinking on Ollama's routes, through the real server and its worker."""

import json

import pytest

from tests.chat.replies import tool
from tests.models import TEXT_MODEL

pytestmark = pytest.mark.usefixtures("text_gguf")

ASKED = [{"role": "user", "content": "Is ice cold?"}]
GREEDY = {"temperature": 0, "num_predict": 96}
ARGUMENTS = {"m": '}A "{"\n', "big": 9007199254740993, "bigger": 2**70 + 1}
NOTE = tool("note", **{name: {"const": value} for name, value in ARGUMENTS.items()})


def chat(server, **fields):
    return server.lines("/api/chat", **{"model": TEXT_MODEL, "messages": ASKED, "options": GREEDY, **fields})


def test_braces_and_large_integers_reach_the_client_and_come_back(server):
    *parts, last = chat(server, tools=[NOTE], tool_choice="required", parallel_tool_calls=False)
    (message,) = (part["message"] for part in parts)
    assert (message["content"], last["done_reason"]) == ("", "stop")
    assert [call["function"] for call in message["tool_calls"]] == [
        {"index": 0, "name": "note", "arguments": ARGUMENTS}
    ]
    history = [*ASKED, message, {"role": "tool", "content": "done"}]
    shown = server.post("/api/chat", model=TEXT_MODEL, messages=history, tools=[NOTE], _debug_render_only=True)
    prompt = shown.json()["_debug_info"]["rendered_template"]
    assert json.dumps(ARGUMENTS) in prompt
    assert json.dumps(NOTE) in prompt


def test_a_call_that_is_cut_off_is_content(server):
    parts = chat(server, tools=[NOTE], tool_choice="required", options={**GREEDY, "num_predict": 16}, logprobs=True)
    written = "".join(logprob["token"] for part in parts for logprob in part.get("logprobs", []))
    assert "".join(part["message"]["content"] for part in parts) == written
    assert written.lstrip().startswith("<tool_call>")
    assert not any("tool_calls" in part["message"] for part in parts)


def test_a_seeded_call_is_the_same_with_and_without_drafts(server):
    def written(draft_tokens):
        options = {"temperature": 1, "seed": 5, "num_predict": 40, "draft_num_predict": draft_tokens}
        tools = [tool("weather", city="string", days="integer")]
        parts = chat(server, tools=tools, tool_choice="required", options=options, logprobs=True)
        return [logprob["token"] for part in parts for logprob in part.get("logprobs", [])]

    assert written(0) == written(15) != []


@pytest.mark.parametrize(("path", "asked"), [("/api/chat", {"messages": ASKED}), ("/api/generate", {"prompt": "Hi"})])
def test_only_a_model_that_can_think_is_asked_to(server, path, asked):
    refused = server.post(path, model=TEXT_MODEL, think=True, **asked)
    assert (refused.status_code, "does not support thinking" in refused.json()["error"]) == (400, True)
    assert server.lines(path, model=TEXT_MODEL, think=False, options={"num_predict": 1}, **asked)[-1]["done"]
