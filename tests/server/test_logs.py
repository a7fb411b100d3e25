"""Request ids, and the log as JSON."""

import json
import re
from datetime import datetime

import pytest

from ollama_native.errors import InvalidRequestError
from ollama_native.server import logs
from tests.server.blocks.scripted import Scripted
from tests.server.running import SERVE, Server

SECRET = [{"role": "user", "content": "SECRET"}]
BUGGY = "from ollama_native.api.routes import STORE_ROUTES; STORE_ROUTES['status'] = lambda *_: 1 / 0; "


@pytest.mark.parametrize(
    ("given", "is_kept"),
    [
        *((given, True) for given in ("3f2b1c9e-0a4d-4e1b", "Root=1-67891233-abcdef", "a" * 128)),
        *((given, False) for given in ("", "a" * 129, "two words", 'a","level":"error', "a\x1b[2J", "<b>")),
    ],
)
def test_a_sane_id_is_echoed_and_any_other_replaced(given, is_kept):
    http = Scripted().http
    first, second = (http.get(path, headers={"X-Request-Id": given}).headers["x-request-id"] for path in ("/", "/no"))
    if is_kept:
        assert first == second == given
    else:
        assert re.fullmatch(r"req_[0-9a-f]{24}", first)
        assert first != second


def test_every_line_is_json_and_tells_of_a_request_without_quoting_it(tiny_models):
    with Server(
        BUGGY + SERVE, **tiny_models, OLLAMA_NATIVE_LOG_FORMAT="json", OLLAMA_NATIVE_API_KEY="SECRET"
    ) as server:
        client = server.openai.with_options(api_key="SECRET")
        reply = client.chat.completions.create(model="TEXT", messages=SECRET, n=2, max_tokens=3)
        refused = server.post("/v1/chat/completions?key=SECRET", model="text", messages=SECRET, stop={"SECRET": 1})
        assert (refused.status_code, "SECRET" in refused.text) == (400, True)
        server.http.get("/api/status", headers={"X-Request-Id": "bug"})
        server.http.get("/api/tags", headers={"X-Request-Id": "stranger", "x-api-key": "SECRET2"})
        server.http.get("/%0A%1B", headers={"X-Request-Id": "page", "Origin": "https://other.test"})
        server.process.terminate()
        text = server.greeting + server.log()
        server._log.clear()  # The traceback is expected.
    assert "SECRET" not in text
    greeting, *lines = map(json.loads, text.splitlines())
    assert greeting["message"].endswith(server.url)
    assert all(datetime.fromisoformat(line["time"]).tzinfo for line in lines)
    requests = {line["request_id"]: line for line in lines if line["message"] == "request"}
    assert len(requests) == 5
    expected = {"level": "info", "client": "127.0.0.1", "method": "POST", "path": "/v1/chat/completions", "status": 200}
    expected |= {"model": "text:latest", "generated_tokens": reply.usage.completion_tokens}
    assert expected.items() < requests[reply._request_id].items()
    assert [requests[name]["status"] for name in ("bug", "stranger", "page")] == [500, 401, 403]
    assert requests["page"]["path"] == "/%0A%1B"
    (error,) = (line for line in lines if line["level"] == "error")
    assert (error["request_id"], "ZeroDivisionError" in error["traceback"]) == ("bug", True)


def test_an_unknown_format_is_refused(monkeypatch):
    monkeypatch.setenv(logs.FORMAT, "xml")
    with pytest.raises(InvalidRequestError, match="give text or json"):
        logs.configure()
