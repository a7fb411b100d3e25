"""Routing, Host and Origin rules, and bodies that are not what a route takes."""

import pytest

from compat.comparison import ABSENT, Ask, Otherwise, table
from compat.differences import TEXT_CHARSET, worded
from compat.models import TINY

ROUTING = {
    "root": Ask("GET /"),
    "HEAD root": Ask("HEAD /"),
    "version": Ask(
        "GET /api/version", None, 200, {"body.version": ("0.24.0", "0.33.0"), "body.native_version": (ABSENT, str)}
    ),
    "HEAD version": Ask("HEAD /api/version"),
    "HEAD tags": Ask("HEAD /api/tags"),
    "HEAD ps": Ask("HEAD /api/ps", None, 405, Otherwise(200, "")),
    "status": Ask("GET /api/status", None, 200, {"body.cloud.source": ("env", "ollama-native")}),
    "unknown path": Ask("GET /api/nothing", None, 404, TEXT_CHARSET),
    "GET for POST": Ask("GET /api/chat", None, 405, TEXT_CHARSET),
    "POST for GET": Ask("/api/tags", None, 405, TEXT_CHARSET | {"header.allow": ("HEAD, GET", "GET, HEAD")}),
    "OPTIONS with no origin": Ask("OPTIONS /api/chat", None, 405, TEXT_CHARSET),
    "POST with a slash": Ask("/api/chat/", None, 307),
    "GET with a slash": Ask(
        "GET /api/tags/", None, 301, {"header.content-type": ("text/html…", ABSENT), "body": ("<a href=…", "")}
    ),
    "only we tokenize": Ask("/api/tokenize", {"model": TINY, "content": "a"}, 404, Otherwise(200, '"tokens"')),
    "only we detokenize": Ask("/api/detokenize", {"model": TINY, "tokens": [100]}, 404, Otherwise(200, '"content"')),
    **{
        f"only we have {path}": Ask(
            path, {"model": TINY, "query": "a", "documents": ["b"]}, 404, Otherwise(501, "rank")
        )
        for path in ["/api/rerank", "/v1/rerank"]
    },
}

_POSTS = ["generate", "chat", "embed", "embeddings", "show", "create", "copy", "pull", "push"]
BODIES = {
    **{f"none to {route}": Ask(f"/api/{route}", b"", 400) for route in _POSTS},
    "none to delete": Ask("DELETE /api/delete", b"", 400),
    "cut": Ask("/api/generate", b"{", 400, worded("unexpected EOF", "the request body is not valid JSON: …")),
    "array": Ask("/api/generate", b"[]", 400, worded("json: cannot unmarshal array …", "… must be a JSON object")),
    "case, unknown key and tail": Ask("/api/generate", b'{"MODEL": "tiny", "x": 1} tail'),
    "any content type": Ask("/api/generate", {"model": TINY}, headers={"Content-Type": "text/plain"}),
    "lone surrogate": Ask("/api/generate", {"model": TINY, "prompt": "\ud800"}, 200, Otherwise(400, "surrogate")),
}

HOSTS = {
    200: ["localhost", "LOCALHOST:80", "a.localhost", "a.local", "a.internal", "10.0.0.1:1", "0.0.0.0", "[::1]:80"],
    403: ["other.example", "localhost.example", "203.1.113.1"],
}
ORIGINS = {
    200: [
        *("http://localhost", "https://localhost:3000", "http://127.0.0.1:8080", "http://0.0.0.0", "app://a"),
        *("file://", "tauri://localhost", "vscode-webview://a", "vscode-file://a", "https://a.allowed.example"),
    ],
    403: ["https://other.example", "http://localhost.example", "chrome-extension://a", "null"],
}


@table(ROUTING | BODIES)
def test_route(both, ask):
    both.check(ask)


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        (header, value, status)
        for header, values in {"Host": HOSTS, "Origin": ORIGINS}.items()
        for status in values
        for value in values[status]
    ],
)
def test_who_may_ask(both, header, value, status):
    both.check(Ask("GET /", None, status, headers={header: value}))


def test_preflight(both):
    differences = {
        "header.access-control-allow-headers": ("…X-Stainless-Arch…", "…x-stainless-arch…"),
        "header.allow": ("POST", ABSENT),
        "header.vary": ("Origin, Access-Control-Request-Method, Access-Control-Request-Headers", "Origin"),
    }
    headers = {"Origin": "http://localhost", "Access-Control-Request-Method": "POST"}
    ask = Ask("OPTIONS /api/chat", None, 204, differences, headers)
    both.check(ask)
    theirs, ours = (ask.send(side).headers["access-control-allow-headers"].lower() for side in both)
    added = "x-api-key,anthropic-version,anthropic-beta,anthropic-dangerous-direct-browser-access,x-request-id,"
    assert ours == theirs.replace("openai-beta,", f"openai-beta,{added}")
