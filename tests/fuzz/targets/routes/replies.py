"""What each dialect's answers must look like."""

import json

from prometheus_client.parser import text_string_to_metric_families

_EXCUSES = {501: "does not support", 502: "if it has no TLS, add --insecure"}
"""As in Ollama, a model that writes text is "not implemented" as an embedding model. The mock registry has no TLS."""
_PLAIN = ("Ollama is running", "404 page not found", "405 method not allowed")


def check(asked, response):
    """Raises `AssertionError` unless this is a proper answer or a proper refusal."""
    status, kind = response.status_code, response.headers.get("content-type", "").partition(";")[0]
    said = f"the server said {status} {response.text[-600:]!a} to {asked.method} {asked.path}"
    assert status < 500 or (status in _EXCUSES and _EXCUSES[status] in response.text), said
    if asked.method == "HEAD" or status in (301, 307) or response.text in _PLAIN:
        return
    if (status, response.text) == (403, "") and {"Host", "Origin"} & dict(asked.headers).keys():
        return
    if status >= 400:
        assert kind == "application/json", said
        assert _message(asked.path, _strict(response.text)), said
    elif kind == "application/x-ndjson":
        _check_lines(asked.path, response.text, said)
    elif kind == "text/event-stream":
        _check_events(asked.path, response.text, said)
    elif asked.path == "/metrics":
        assert list(text_string_to_metric_families(response.text)), said
    elif response.content:
        assert kind == "application/json", said
        assert not _strict(response.text).get("error"), said


def _strict(text):
    def refuse(constant):
        raise AssertionError(f"the server wrote {constant}, which is no JSON")

    return json.loads(text, parse_constant=refuse)


def _message(path, body):
    match path.split("/"), body:
        case ["", "api" | "health" | "ready", *_], {"error": str(message)}:
            return message
        case ["", "v1", "messages", *_], {"type": "error", "error": {"type": str(), "message": str(message)}}:
            return message
        case ["", "v1", route, *_], {"error": {"type": str(), "message": str(message), "param": _, "code": _}}:
            return route != "messages" and message
    return None


def _check_lines(path, text, said):
    assert text.endswith("\n"), said
    *earlier, last = map(_strict, text.splitlines())
    assert not any("error" in line or line.get("done") for line in earlier), said
    if "error" in last:
        _check_late_error(last["error"], said)
    else:
        assert last["done"] if path in ("/api/generate", "/api/chat") else last["status"] == "success", said


def _check_events(path, text, said):
    assert text.endswith("\n\n"), said
    events = [dict(line.split(": ", 1) for line in event.split("\n")) for event in text[:-2].split("\n\n")]
    if is_done := events[-1] == {"data": "[DONE]"}:
        events.pop()
    chunks = [_strict(event["data"]) for event in events]
    if failure := chunks[-1].get("error") or chunks[-1].get("response", {}).get("error"):
        assert not is_done, said
        _check_late_error(failure["message"], said)
    elif path.endswith("completions"):
        choices = [choice for chunk in chunks for choice in chunk["choices"]]
        finished = sorted(choice["index"] for choice in choices if choice["finish_reason"])
        assert is_done, said
        assert finished == sorted({choice["index"] for choice in choices}), said
    else:
        names = [event["event"] for event in events]
        assert names == [chunk["type"] for chunk in chunks], said
        assert names[0] in ("message_start", "response.created"), said
        assert names[-1] in ("message_stop", "response.completed", "response.incomplete"), said
        for opening, closing in ("content_block_start", "content_block_stop"), ("item.added", "item.done"):
            assert sum(name.endswith(opening) for name in names) == sum(name.endswith(closing) for name in names), said


def _check_late_error(message, said):
    """It has no status of its own. The server logs each that would have had a 500, and its log is checked."""
    assert isinstance(message, str), said
    assert message, said
