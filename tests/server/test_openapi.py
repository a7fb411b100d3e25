"""`/openapi.json` is valid, complete and true. Replies are held to it more strictly than it says: no key is unknown."""

import base64
import json
import re

import jsonschema
import openapi_spec_validator
import pytest

from ollama_native.errors import WorkerError
from ollama_native.events import Logprob, Text
from ollama_native.server.app import create_app
from tests.fuzz import tiny
from tests.server.blocks.scripted import EVERY_PART, PIXELS, SCHEMA, Scripted, done
from tests.server.running import Server
from tests.store.stores import digest_of

HELLO = [{"role": "user", "content": "Hi"}]
IMAGE = base64.b64encode(PIXELS).decode()
FUNCTION = {"name": "look", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
RANKING = {"model": "ranker", "query": "a", "documents": ["b", {"text": "c"}], "return_documents": True}
LOGPROB = Logprob("a", -1.0, b"a", (Logprob("b", -2.0, b"b"),))
CALLED = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE}}

GENERATING = {
    "/api/generate": {"prompt": "Hi", "top_logprobs": 2, "keep_alive": "1m", "options": {"stop": ["z"], "seed": 1}},
    "/api/chat": {"messages": HELLO, "tools": TOOLS, "tool_choice": "auto", "top_logprobs": 2, "think": False},
    "/v1/completions": {"prompt": ["Hi", "Ho"], "logprobs": 2, "stop": "z", "temperature": 0},
    "/v1/chat/completions": {"messages": HELLO, "n": 2, "top_logprobs": 2, "stream_options": {"include_usage": True}},
    "/v1/responses": {"input": "Hi", "top_logprobs": 2, "reasoning": {"effort": "none"}},
    "/v1/messages": {"messages": HELLO, "system": "Be brief", "max_tokens": 8, "temperature": 0.5},
}
WITH_HISTORY = [
    (
        "/v1/chat/completions",
        {
            "messages": [
                {"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"data:;base64,{IMAGE}"}}]},
                {"role": "assistant", "tool_calls": [CALLED]},
                {"role": "tool", "tool_call_id": "a", "content": "Sunny"},
            ],
            "tools": TOOLS,
        },
    ),
    ("/v1/chat/completions", {"messages": HELLO, "functions": [FUNCTION]}),
    ("/v1/responses", {"input": HELLO, "tools": [{"type": "custom", "name": "look"}]}),
    (
        "/v1/responses",
        {
            "input": [
                {"role": "developer", "content": [{"type": "input_text", "text": "Hi"}]},
                {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "a", "output": "Sunny"},
            ],
            "tools": [{"type": "namespace", "name": "all", "tools": [{"type": "function", **FUNCTION}]}],
        },
    ),
    (
        "/v1/messages",
        {
            "messages": [
                {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [PICTURE]}]},
            ],
            "tools": [{"name": "look", "input_schema": SCHEMA}],
            "max_tokens": 8,
        },
    ),
]


@pytest.fixture(scope="module")
def server(tiny_models):
    with Server(**tiny_models, OLLAMA_NATIVE_API_KEY="key") as server:
        yield server


@pytest.fixture(scope="module")
def document(server):
    return server.http.get("/openapi.json").json()


@pytest.fixture(scope="module")
def judge(document):
    return Judge(document)


class Judge:
    def __init__(self, document):
        self.paths = document["paths"]
        schemas = document["components"]["schemas"].items()
        closed = {"additionalProperties": False}
        self._components = {"schemas": {name: each | closed if "Reply" in name else each for name, each in schemas}}

    def faults(self, value, described):
        validator = jsonschema.Draft202012Validator({**described["schema"], "components": self._components})
        return [f"{error.json_path}: {error.message:.300}" for error in validator.iter_errors(value)]

    def body_faults(self, path, body, method="post"):
        return self.faults(body, self.paths[path][method]["requestBody"]["content"]["application/json"])

    def ask(self, http, method, path, body=None, *, status=200, value="a"):
        """Checks the request and its reply, and returns the parts of that."""
        sending = {"content": body} if isinstance(body, bytes) else {"json": body}
        reply = http.request(method, re.sub("{.*}", value, path), **sending)
        assert reply.status_code == status, reply.text
        if isinstance(body, dict):
            assert self.body_faults(path, body, method.lower()) == []
        responses = self.paths[path][method.lower()]["responses"]
        described = responses[str(status) if status < 400 else "default"]
        if not reply.content:
            assert "content" not in described
            return []
        kind = reply.headers["content-type"].partition(";")[0]
        if kind == "text/plain":
            parts = [reply.text]
        elif kind == "text/event-stream":
            parts = list(map(json.loads, re.findall(r"^data: (?!\[DONE])(.*)", reply.text, re.MULTILINE)))
        else:
            parts = list(map(json.loads, reply.content.splitlines()))
        assert parts
        assert [fault for part in parts for fault in self.faults(part, described["content"][kind])] == []
        return parts


def test_it_is_valid(document):
    openapi_spec_validator.validate(document)
    assert not [name for name in document["components"]["schemas"] if not re.fullmatch(r"[A-Z][A-Za-z]{3,45}", name)]


def test_it_has_every_route_and_no_other(document):
    routes = [route for route in create_app(None).routes if route.include_in_schema]
    served = {(m, r.path_format) for r in routes for m in r.methods if m != "HEAD" or "GET" not in r.methods}
    assert {(method.upper(), path) for path, item in document["paths"].items() for method in item} == served


def test_it_says_which_routes_need_the_key(document):
    open_paths = {path for path, item in document["paths"].items() for one in item.values() if "security" in one}
    assert open_paths == {"/", "/api/version", "/health", "/ready"}
    assert document["security"] == [{"bearer": []}, {"x-api-key": []}]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", GENERATING)
def test_a_models_replies_fit(server, judge, path, stream):
    judge.ask(server.http, "POST", path, {"model": "text", **GENERATING[path], "stream": stream})
    judge.ask(server.http, "POST", path, {"model": "absent", **GENERATING[path], "stream": stream}, status=404)


@pytest.mark.parametrize(("path", "body"), [*GENERATING.items(), *WITH_HISTORY])
def test_thinking_calls_warnings_and_late_errors_fit(judge, path, body):
    service = Scripted()
    service.script = [*EVERY_PART, Text("a", (LOGPROB,)), done(truncated_tokens=2, warnings=("careful",))]
    for stream in False, True:
        judge.ask(service.http, "POST", path, {"model": "m", **body, "stream": stream})
    service.script = [Text("a"), WorkerError("it died")]
    assert "it died" in str(judge.ask(service.http, "POST", path, {"model": "m", **body, "stream": True})[-1])


def test_the_replies_of_all_other_routes_fit(server, judge):
    weights = tiny.file("text", "uploaded")
    digest = digest_of(weights)
    made = {"model": "made", "files": {"m.gguf": digest}, "system": "a", "license": "b", "messages": HELLO}
    requests = [
        ("POST", "/api/generate", {"model": "text"}),
        ("POST", "/api/chat", {"model": "text", "messages": HELLO, "_debug_render_only": True}),
        ("POST", "/api/embed", {"model": "embedder", "input": ["a", "b"]}),
        ("POST", "/api/embeddings", {"model": "embedder", "prompt": "a"}),
        ("POST", "/v1/embeddings", {"model": "embedder", "input": "a"}),
        ("POST", "/v1/embeddings", {"model": "embedder", "input": "a", "encoding_format": "base64"}),
        ("POST", "/api/rerank", RANKING),
        ("POST", "/v1/rerank", RANKING),
        ("POST", "/api/tokenize", {"model": "text", "content": "a"}),
        ("POST", "/api/detokenize", {"model": "text", "tokens": [100]}),
        ("POST", "/v1/messages/count_tokens", {"model": "text", "messages": HELLO}),
        ("POST", "/v1/responses/input_tokens", {"model": "text", "input": "Hi"}),
        ("POST", "/api/blobs/{digest}", weights, {"status": 201, "value": digest}),
        ("HEAD", "/api/blobs/{digest}", None, {"value": digest}),
        ("POST", "/api/create", made),
        *(("POST", "/api/show", {"model": name, "verbose": True}) for name in ("made", "seer")),
        ("POST", "/api/copy", {"source": "made", "destination": "twin"}),
        ("DELETE", "/api/delete", {"model": "twin"}),
        ("POST", "/api/pull", {"model": "absent"}),
        ("POST", "/api/push", {"model": "absent", "stream": False}, {"status": 404}),
        ("POST", "/api/me", None),
        ("GET", "/v1/models/{name}", None, {"value": "text"}),
        *(("GET", path, None) for path in ("/", "/health", "/ready", "/metrics", "/openapi.json", "/v1/models")),
        *(("GET", f"/api/{name}", None) for name in ("tags", "ps", "version", "status")),
    ]
    operations = {(m.upper(), path): one for path, item in judge.paths.items() for m, one in item.items()}
    for (method, path), operation in operations.items():
        if list(operation["responses"]) == ["default"]:
            requests.append((method, path, None, {"status": 400 if "images" in path else 403}))
    for method, path, body, *more in requests:
        judge.ask(server.http, method, path, body, **dict(*more))
    assert {request[:2] for request in requests} | {("POST", path) for path in GENERATING} == set(operations)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/chat", {"messages": HELLO}),
        ("/api/generate", {"model": "text", "prompt": "Hi", "options": {"temperature": "hot"}}),
        ("/api/embed", {"model": "embedder", "input": [1, 2]}),
        ("/v1/chat/completions", {"model": "text", "messages": [{"role": "user", "content": 1}]}),
        ("/v1/responses", {"model": "text", "input": [{"type": "function_call", "call_id": "a"}]}),
        ("/v1/messages", {"model": "text", "messages": HELLO}),
        (
            "/v1/messages/count_tokens",
            {"model": "text", "messages": [{"role": "user", "content": [{"type": "image"}]}]},
        ),
    ],
)
def test_it_refuses_what_the_server_refuses(server, judge, path, body):
    assert server.post(path, **body).status_code == 400
    assert judge.body_faults(path, body)
