"""Each dialect, and the client in this process, meets the limits before any model is looked up.

No model of that name exists, so a request that is within them gets a 404.
"""

import json

import pytest
import zstandard

import ollama_native
from ollama_native import limits
from tests.images.files import as_text, data_url, flat
from tests.server.running import Server

MOST = {
    limits.BODY: 20_000,
    limits.JSON_DEPTH: 12,
    limits.JSON_VALUES: 300,
    limits.PROMPT: 2000,
    limits.MESSAGES: 5,
    limits.TOOLS: 3,
    limits.INPUTS: 4,
    limits.STOPS: 3,
    limits.STOP_LENGTH: 6,
    limits.IMAGES: 2,
}
HI = {"role": "user", "content": "Hi"}
IMAGE = flat("red", (1, 1))
SMALLEST = {
    "/api/generate": {"prompt": "Hi"},
    "/api/chat": {"messages": [HI]},
    "/api/embed": {"input": "Hi"},
    "/api/rerank": {"query": "Hi", "documents": ["Hi"]},
    "/api/tokenize": {"content": "Hi"},
    "/api/show": {},
    "/v1/chat/completions": {"messages": [HI]},
    "/v1/completions": {"prompt": "Hi"},
    "/v1/embeddings": {"input": "Hi"},
    "/v1/rerank": {"query": "Hi", "documents": ["Hi"]},
    "/v1/responses": {"input": "Hi"},
    "/v1/responses/input_tokens": {"input": "Hi"},
    "/v1/messages": {"messages": [HI], "max_tokens": 1},
    "/v1/messages/count_tokens": {"messages": [HI]},
}


def turns(count):
    return [{"role": ("user", "assistant")[number % 2], "content": "Hi"} for number in range(count)]


def functions(count, **fields):
    return [{"name": f"f{number}", **fields} for number in range(count)]


def tools(count):
    return [{"type": "function", "function": function} for function in functions(count)]


def said(content):
    return [{"role": "user", "content": content}]


BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": as_text(IMAGE)}}
PART = {"type": "image_url", "image_url": {"url": data_url(IMAGE)}}
ITEM = {"type": "input_image", "image_url": data_url(IMAGE)}
COUNTED = [
    (limits.MESSAGES, "/api/chat", lambda n: {"messages": turns(n)}),
    (limits.MESSAGES, "/v1/chat/completions", lambda n: {"messages": turns(n)}),
    (limits.MESSAGES, "/v1/responses", lambda n: {"input": turns(n)}),
    (limits.MESSAGES, "/v1/messages", lambda n: {"messages": turns(n)}),
    (limits.TOOLS, "/api/chat", lambda n: {"tools": tools(n)}),
    (limits.TOOLS, "/v1/chat/completions", lambda n: {"tools": tools(n)}),
    (limits.TOOLS, "/v1/chat/completions", lambda n: {"functions": functions(n)}),
    (limits.TOOLS, "/v1/responses", lambda n: {"tools": functions(n, type="function")}),
    (limits.TOOLS, "/v1/messages", lambda n: {"tools": functions(n, input_schema={"type": "object"})}),
    (limits.INPUTS, "/api/embed", lambda n: {"input": ["a"] * n}),
    (limits.INPUTS, "/v1/embeddings", lambda n: {"input": ["a"] * n}),
    (limits.INPUTS, "/api/rerank", lambda n: {"documents": ["a"] * n}),
    (limits.INPUTS, "/v1/rerank", lambda n: {"documents": ["a"] * n}),
    (limits.STOPS, "/api/generate", lambda n: {"options": {"stop": ["a"] * n}}),
    (limits.STOPS, "/v1/completions", lambda n: {"stop": ["a"] * n}),
    (limits.STOPS, "/v1/messages", lambda n: {"stop_sequences": ["a"] * n}),
    (limits.STOP_LENGTH, "/api/chat", lambda n: {"options": {"stop": ["a" * n]}}),
    (limits.STOP_LENGTH, "/v1/chat/completions", lambda n: {"stop": "a" * n}),
    (limits.IMAGES, "/api/generate", lambda n: {"images": [as_text(IMAGE)] * n}),
    (limits.IMAGES, "/api/chat", lambda n: {"messages": [{**HI, "images": [as_text(IMAGE)]}] * n}),
    (limits.IMAGES, "/v1/chat/completions", lambda n: {"messages": said([PART] * n)}),
    (limits.IMAGES, "/v1/responses", lambda n: {"input": said([ITEM] * n)}),
    (limits.IMAGES, "/v1/messages", lambda n: {"messages": said([BLOCK] * n)}),
]
TEXTS = [
    ("/api/generate", lambda text: {"system": text}),
    ("/api/chat", lambda text: {"messages": said(text)}),
    ("/api/chat", lambda text: {"tools": [{"type": "function", "function": {"name": "f", "description": text}}]}),
    ("/api/chat", lambda text: {"format": {"const": text}}),
    ("/api/tokenize", lambda text: {"content": text}),
    ("/api/rerank", lambda text: {"query": text}),
    ("/v1/chat/completions", lambda text: {"messages": said(text), "n": 2}),
    ("/v1/completions", lambda text: {"prompt": ["Hi", text]}),
    ("/v1/responses", lambda text: {"instructions": text}),
    ("/v1/responses/input_tokens", lambda text: {"input": text}),
    ("/v1/messages", lambda text: {"system": text}),
    ("/v1/messages/count_tokens", lambda text: {"messages": said(text)}),
]


@pytest.fixture(scope="module")
def server():
    with Server(**{limit.variable: str(most) for limit, most in MOST.items()}) as server:
        yield server


def body(path, **fields):
    return json.dumps({"model": "absent", **SMALLEST[path], **fields}).encode()


def check(server, path, limit, within, past, status=400):
    reply = server.http.post(path, content=within)
    assert reply.status_code == 404, reply.text
    reply = server.http.post(path, content=past)
    assert (reply.status_code, limit.advice in reply.text) == (status, True), reply.text


@pytest.mark.parametrize(("limit", "path", "fields"), COUNTED, ids=lambda value: getattr(value, "variable", None))
def test_counts(server, limit, path, fields):
    check(server, path, limit, *(body(path, **fields(MOST[limit] + more)) for more in (0, 1)))


@pytest.mark.parametrize(("path", "fields"), TEXTS)
def test_text(server, path, fields):
    within, past = (body(path, **fields("a" * (MOST[limits.PROMPT] + more))) for more in (-100, 1))
    check(server, path, limits.PROMPT, within, past, 413)


@pytest.mark.parametrize("path", SMALLEST)
def test_the_size_of_a_body(server, path):
    check(server, path, limits.BODY, *(body(path).ljust(MOST[limits.BODY] + more) for more in (0, 1)), 413)


def test_the_size_of_a_body_once_it_is_unpacked(server):
    path = "/v1/responses"
    within, past = (zstandard.compress(body(path).ljust(MOST[limits.BODY] + more)) for more in (0, 1))
    check(server, path, limits.BODY, within, past, 413)


@pytest.mark.parametrize("path", SMALLEST)
def test_the_depth_of_a_body(server, path):
    levels = MOST[limits.JSON_DEPTH]
    within, past = (body(path, extra=json.loads("[" * inner + "]" * inner)) for inner in (levels - 1, levels))
    check(server, path, limits.JSON_DEPTH, within, past)


def values_in(value):
    if isinstance(value, dict):
        return sum(2 + values_in(item) for item in value.values())
    return sum(1 + values_in(item) for item in value) if isinstance(value, list) else 0


@pytest.mark.parametrize("path", SMALLEST)
def test_the_values_of_a_body(server, path):
    room = MOST[limits.JSON_VALUES] - values_in(json.loads(body(path, extra=[])))
    within, past = (body(path, extra=[',:[{"\\'] * count) for count in (room, room + 1))
    check(server, path, limits.JSON_VALUES, within, past, 413)


def test_the_values_of_json_within_a_string(server):
    def called(count):
        function = {"name": "f", "arguments": json.dumps({"a": [0] * count})}
        message = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}
        return body("/v1/chat/completions", messages=[message, HI])

    most = MOST[limits.JSON_VALUES]
    check(server, "/v1/chat/completions", limits.JSON_VALUES, called(most - 2), called(most - 1), 413)


@pytest.mark.parametrize(("limit", "path", "fields"), [case for case in COUNTED if case[1].startswith("/api/")])
def test_the_client_in_this_process_meets_the_same_counts(monkeypatch, limit, path, fields):
    monkeypatch.setenv(limit.variable, str(MOST[limit]))
    call = getattr(ollama_native, path.removeprefix("/api/"))
    with pytest.raises(ollama_native.ResponseError, match=limit.advice):
        call("absent", **SMALLEST[path] | fields(MOST[limit] + 1))
