"""Responses, Messages and infill: our replies have every field and event that Ollama's have, and the same text."""

import json

import pytest

from compat.models import MESSAGES, SCHEMA, TEXT
from tests.thinker import TEMPLATE

RESPONSES, ANTHROPIC, COMPLETIONS = "/v1/responses", "/v1/messages", "/v1/completions"
THINKER, FILLER = "dialects-thinker", "dialects-filler"
BODIES = {
    RESPONSES: {"input": MESSAGES, "max_output_tokens": 2},
    ANTHROPIC: {"messages": MESSAGES, "max_tokens": 2},
    COMPLETIONS: {"prompt": "1, 2, 3,", "max_tokens": 2},
}
WANTED = {"text": {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}}, "max_output_tokens": 40}
ASKS = {
    "a response": (RESPONSES, {}),
    "a response that is complete": (RESPONSES, WANTED),
    "a response that thinks": (RESPONSES, {"model": THINKER, "reasoning": {"effort": "low"}}),
    "a response with zero values": (RESPONSES, {"truncation": "", "tool_choice": "", "previous_response_id": ""}),
    "a message": (ANTHROPIC, {}),
    "a message that thinks": (ANTHROPIC, {"model": THINKER}),
    "a message with zero values": (ANTHROPIC, {"tool_choice": {"type": ""}, "thinking": {"type": ""}}),
    "a completion with a suffix": (COMPLETIONS, {"model": FILLER, "suffix": "7, 8", "n": 0, "best_of": 0}),
}
TEXT_KEYS = ("text", "thinking", "delta", "encrypted_content")


@pytest.fixture(scope="module", autouse=True)
def derived(both):
    templates = {THINKER: TEMPLATE, FILLER: "{{ if .Suffix }}{{ .Suffix }}\n{{ end }}{{ .Prompt }}"}
    for name, template in templates.items():
        both.ollama.call("create", model=name, template=template, **{"from": TEXT})
    yield
    for side in both:
        side.unload_all()
    for name in templates:
        both.ollama.call("delete", model=name)


def decoded(response):
    if response.headers["content-type"] != "text/event-stream":
        return response.json()
    # Ollama calls a response complete even if it was cut off.
    lines = response.text.replace("response.incomplete", "response.completed").splitlines()
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]


def leaves(value, path=""):
    """Each with its path, in which an object is known by its type, whatever its place in a list."""
    if isinstance(value, list) and value:
        return {leaf for item in value for leaf in leaves(item, path)}
    if isinstance(value, dict) and value:
        kind = f"<{value['type']}>" if "type" in value else ""
        return {(path, "{}")} | {leaf for key, item in value.items() for leaf in leaves(item, f"{path}{kind}.{key}")}
    return {(path, json.dumps(value))}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("route", "fields"), ASKS.values(), ids=ASKS)
def test_nothing_of_ollamas_reply_is_missing(both, route, fields, stream):
    body = {"model": TEXT, "temperature": 0, "stream": stream, **BODIES[route], **fields}
    replies = [side.http.post(route, json=body) for side in both]
    assert [reply.status_code for reply in replies] == [200, 200], [reply.text for reply in replies]
    theirs, ours = (leaves(decoded(reply)) for reply in replies)
    if route == RESPONSES and body["model"] == THINKER:
        # Ollama adds an empty message to a reply that was cut off while thinking, unless it streams.
        theirs = {(path, value) for path, value in theirs if "<message>" not in path}
    assert {path for path, _ in theirs} - {path for path, _ in ours} == set()
    # The two space their JSON differently.
    if fields is not WANTED:
        texts = {(path, value) for path, value in theirs if path.endswith(TEXT_KEYS) and value.startswith('"')}
        assert texts
        assert texts <= ours


@pytest.mark.parametrize("route", BODIES)
def test_an_error_has_the_same_fields(both, route):
    theirs, ours = (side.http.post(route, json={"model": "missing", **BODIES[route]}) for side in both)
    assert (theirs.status_code, ours.status_code) == (404, 404)
    assert {path for path, _ in leaves(theirs.json())} == {path for path, _ in leaves(ours.json())}
