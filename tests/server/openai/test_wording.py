"""Scripted events through the real routes, read raw and by the official client."""

import asyncio
import json
import math
from dataclasses import replace

import openai
import pytest
from pydantic import BaseModel
from starlette.testclient import TestClient

from ollama_native.errors import BusyError, Error
from ollama_native.events import Done, Logprob, Text
from ollama_native.request import ToolCall
from ollama_native.server.app import create_app
from ollama_native.server.metrics import Metrics
from ollama_native.server.openai.chat import chat_completions
from tests.server.openai.strict import CHAT, HELLO, OLD_ROUTE, TEXT, streamed, whole

DONE = Done("stop", prompt_tokens=10, cached_tokens=4, generated_tokens=3, prompt_ns=1, generate_ns=1)
FIRST = ToolCall("Weather", {"city": "Köln", "days": 9007199254740993}, "call_a", 0)
SECOND = ToolCall("Weather", {"city": "}A", "days": 1}, "call_b", 1)
AGENT = [
    Text(thinking="Let me "),
    Text(thinking="see."),
    Text("Looking."),
    Text(tool_calls=(FIRST,)),
    Text(tool_calls=(SECOND,)),
    replace(DONE, thinking_tokens=2, warnings=("a schema is not enforced",)),
]
FUNCTION = {"name": "Weather", "arguments": '{"city":"Köln","days":9007199254740993}'}
FOREVER = object()
PAUSE = object()


class Weather(BaseModel):
    city: str
    days: int


class Scripted:
    """A service that answers its calls with one script each, and the clients that talk to it."""

    def __init__(self, *scripts):
        self.unstarted = list(scripts)
        self.running = self.most_running = 0
        self.metrics = Metrics()
        self.http = TestClient(create_app(self))
        self.client = openai.OpenAI(base_url="http://testserver/v1", api_key="-", max_retries=0, http_client=self.http)

    async def events(self, call, missing):
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            for step in self.unstarted.pop(0):
                await (asyncio.Event().wait() if step is FOREVER else asyncio.sleep(0))
                if isinstance(step, Exception):
                    raise step
                if step is not PAUSE:
                    yield [step]
        finally:
            self.running -= 1

    def post(self, path=CHAT, **body):
        return self.http.post(path, json={"model": "m", "messages": HELLO, "prompt": "Hi", **body})


def token(text, logprob=-1.0, *others):
    data = text if isinstance(text, bytes) else text.encode()
    return Logprob(data.decode(errors="replace"), logprob, data, others)


def test_a_reply_keeps_reasoning_content_and_calls_apart():
    reply = whole(Scripted(AGENT).post())
    ((message, reason),) = [(choice["message"], choice["finish_reason"]) for choice in reply["choices"]]
    assert (message["reasoning"], message["content"], reason) == ("Let me see.", "Looking.", "tool_calls")
    assert message["tool_calls"][0] == {"id": "call_a", "index": 0, "type": "function", "function": FUNCTION}
    assert reply["warnings"] == ["a schema is not enforced"]
    assert reply["usage"] == {
        "prompt_tokens": 10,
        "completion_tokens": 3,
        "total_tokens": 13,
        "prompt_tokens_details": {"cached_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }


def test_a_hint_that_has_no_effect_brings_a_warning():
    hints = {"verbosity": "low", "chat_template_kwargs": {"enable_thinking": False, "clear_thinking": False}}
    for reply in (whole(Scripted(AGENT).post(**hints)), streamed(Scripted(AGENT).post(**hints, stream=True))[-1]):
        fields = [warning.split()[0] for warning in reply["warnings"][:-1]]
        assert fields == ["verbosity", "chat_template_kwargs.clear_thinking"]


def test_a_stream_says_what_the_whole_reply_says():
    reply = whole(Scripted(AGENT).post())
    *texts, finish, usage = streamed(Scripted(AGENT).post(stream=True, stream_options={"include_usage": True}))
    first, second = reply["choices"][0]["message"]["tool_calls"]
    assert [chunk["choices"][0]["delta"] for chunk in texts] == [
        {"role": "assistant", "content": "", "reasoning": "Let me "},
        {"content": "", "reasoning": "see."},
        {"content": "Looking."},
        {"content": "", "tool_calls": [first]},
        {"content": "", "tool_calls": [second]},
    ]
    assert finish["choices"] == [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]
    assert (finish["warnings"], usage["choices"], usage["usage"]) == (reply["warnings"], [], reply["usage"])


@pytest.mark.parametrize("script", [AGENT, AGENT[3:], [Text(tool_calls=(FIRST, SECOND)), DONE]])
def test_the_clients_helpers_parse_the_calls(script):
    completions = Scripted(script, script).client.chat.completions
    body = {"model": "m", "messages": HELLO, "tools": [openai.pydantic_function_tool(Weather)]}
    with completions.stream(**body) as stream:
        ended = [event.parsed_arguments for event in stream if event.type == "tool_calls.function.arguments.done"]
        replies = [completions.parse(**body), stream.get_final_completion()]
    expected = [Weather(**FIRST.arguments), Weather(**SECOND.arguments)]
    assert ended == expected
    for reply in replies:
        calls = reply.choices[0].message.tool_calls
        assert [call.function.parsed_arguments for call in calls] == expected
        assert [call.id for call in calls] == ["call_a", "call_b"]


def test_functions_are_answered_in_the_old_shape():
    scripted = Scripted(*[[Text(tool_calls=(FIRST,)), DONE]] * 2)
    message = {"role": "assistant", "content": "", "function_call": FUNCTION}
    (choice,) = whole(scripted.post(functions=[{"name": "Weather"}]))["choices"]
    assert choice == {"index": 0, "message": message, "finish_reason": "function_call"}
    call, finish = streamed(scripted.post(functions=[{"name": "Weather"}], stream=True))
    assert (call["choices"][0]["delta"], finish["choices"][0]["finish_reason"]) == (message, "function_call")


@pytest.mark.parametrize("reason", ["length", "repetition"])
def test_a_reply_that_is_cut_after_a_call_says_so(reason):
    scripted = Scripted(*[[Text(tool_calls=(FIRST,)), replace(DONE, reason=reason)]] * 2)
    replies = whole(scripted.post()), streamed(scripted.post(stream=True))[-1]
    assert [reply["choices"][0]["finish_reason"] for reply in replies] == ["length"] * 2


def test_an_empty_reply_still_has_its_role():
    (chunk,) = streamed(Scripted([DONE]).post(stream=True))
    assert chunk["choices"] == [{"index": 0, "delta": {"role": "assistant"}, "finish_reason": "stop"}]


def test_choices_that_overtake_each_other_keep_their_places():
    scripts = (
        [PAUSE, PAUSE, Text("a", (token("a"),)), Text("A", (token("A"),)), replace(DONE, cached_tokens=9)],
        [PAUSE, Text(tool_calls=(FIRST,)), DONE],
        [Text("c"), replace(DONE, reason="length", cached_tokens=9, thinking_tokens=1)],
    )
    assert streamed(Scripted(*scripts).post(n=3, stream=True))[3]["choices"][0]["index"] == 2
    completions = Scripted(*scripts * 2).client.chat.completions
    with completions.stream(model="m", messages=HELLO, n=3, stream_options={"include_usage": True}) as stream:
        replies = [stream.until_done().current_completion_snapshot, completions.create(model="m", messages=HELLO, n=3)]
    for reply in replies:
        assert [(c.index, c.message.role, c.message.content, c.finish_reason) for c in reply.choices] == [
            (0, "assistant", "aA", "stop"),
            (1, "assistant", "", "tool_calls"),
            (2, "assistant", "c", "length"),
        ]
        assert [entry.token for entry in reply.choices[0].logprobs.content] == ["a", "A"]
        usage = reply.usage
        assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (10, 9, 19)
        assert (usage.prompt_tokens_details.cached_tokens, usage.completion_tokens_details.reasoning_tokens) == (4, 1)


def test_no_more_choices_run_than_the_model_can_advance(monkeypatch):
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "3")
    scripted = Scripted(*([Text(str(i)), DONE] for i in range(8)))
    assert [choice["message"]["content"] for choice in whole(scripted.post(n=8))["choices"]] == list("01234567")
    assert scripted.most_running == 3


@pytest.mark.parametrize("stream", [False, True])
def test_a_choice_that_is_refused_gives_its_status_and_cancels_the_others(stream):
    scripted = Scripted([FOREVER], [BusyError("busy")], [FOREVER])
    with scripted.http:  # Its event loop now outlives the request.
        response = scripted.post(n=3, stream=stream)
        assert (response.status_code, response.json()["error"]["message"], scripted.running) == (503, "busy", 0)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_every_choice(stream, monkeypatch):
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "2")
    scripted = Scripted(*[[FOREVER]] * 3)

    async def ask():
        body = {"model": "m", "messages": HELLO, "n": 3, "stream": stream}
        await anext(await chat_completions(scripted, json.dumps(body).encode()))

    async def leave():
        asking = asyncio.create_task(ask())
        while scripted.running < 2:
            await asyncio.sleep(0)
        asking.cancel()
        await asyncio.wait([asking])
        return scripted.running, len(scripted.unstarted)

    assert asyncio.run(leave()) == (0, 1)


@pytest.mark.filterwarnings(OLD_ROUTE)
@pytest.mark.parametrize("n", [1, 2])
def test_a_failure_in_mid_stream_makes_the_client_raise(n):
    scripts = [[Text("a"), Error("the worker stopped")], [FOREVER]][:n]
    client = Scripted(*scripts * 2).client
    for stream in (
        client.chat.completions.create(model="m", messages=HELLO, n=n, stream=True),
        client.completions.create(model="m", prompt="Hi", n=n, stream=True),
    ):
        next(stream)
        with pytest.raises(openai.APIError, match="the worker stopped"):
            list(stream)
    assert "[DONE]" not in Scripted(*scripts).post(n=n, stream=True).text


def test_completions_echo_each_prompt_and_count_it_once():
    scripts = [[Text(thinking="t"), Text(text), replace(DONE, truncated_tokens=5)] for text in "1234"]
    body = {"prompt": ["a", "b"], "n": 2, "echo": True}
    reply = whole(Scripted(*scripts).post(TEXT, **body))
    assert reply["choices"] == [
        {"text": text, "index": index, "finish_reason": "stop", "reasoning": "t"}
        for index, text in enumerate(["a1", "a2", "b3", "b4"])
    ]
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (20, 12)
    assert reply["usage"]["prompt_tokens_details"] == {"cached_tokens": 8, "truncated_tokens": 10}
    chunks = streamed(Scripted(*scripts).post(TEXT, **body, stream=True))
    texts = [""] * 4
    for (choice,) in (chunk["choices"] for chunk in chunks):
        texts[choice["index"]] += choice["text"]
    assert (texts, chunks[-1]["usage"]) == (["a1", "a2", "b3", "b4"], reply["usage"])


def test_completions_have_logprobs_in_the_old_shape():
    script = [
        Text("ab", (token("ab", -2.0, token("x", -1.0), token("y", -math.inf)),)),
        Text("é", (token(b"\xc3"), token(b"\xa9"))),
        Text("!", (token("!"),)),
        DONE,
    ]
    expected = {
        "tokens": ["ab", r"bytes:\xc3", r"bytes:\xa9", "!"],
        "token_logprobs": [-2, -1, -1, -1],
        "top_logprobs": [{"x": -1, "y": -9999, "ab": -2}, {r"bytes:\xc3": -1}, {r"bytes:\xa9": -1}, {"!": -1}],
        "text_offset": [2, 4, 4, 5],
    }
    assert whole(Scripted(script).post(TEXT, logprobs=2))["choices"][0]["logprobs"] == expected
    parts = [
        chunk["choices"][0]["logprobs"] for chunk in streamed(Scripted(script).post(TEXT, logprobs=2, stream=True))
    ]
    assert {key: [item for part in parts for item in part[key]] for key in expected} == expected


def test_best_of_returns_the_likeliest_per_token_and_counts_all():
    candidates = {"": [], "short": [-2.0], "long": [-1.0] * 3, "bad": [-9.0]}
    scripts = [[Text(text, tuple(token("x", p) for p in logprobs)), DONE] for text, logprobs in candidates.items()]
    reply = whole(Scripted(*scripts).post(TEXT, n=2, best_of=4))
    assert reply["choices"] == [
        {"text": "long", "index": 0, "finish_reason": "stop"},
        {"text": "short", "index": 1, "finish_reason": "stop"},
    ]
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (10, 12)
