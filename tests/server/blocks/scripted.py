"""The real application and the official clients, in this process, around a model that says what it is told to."""

import json

import anthropic
import openai
from starlette.testclient import TestClient

from ollama_native.events import Done, Text
from ollama_native.request import ToolCall
from ollama_native.server.app import create_app
from ollama_native.server.metrics import Metrics
from ollama_native.server.service import Service

BIG = 9007199254740993
PIXELS = b"\x89PNG"
SCHEMA = {"type": "object", "properties": {"zone": {"type": "string"}, "Day": {"$ref": "#/$defs/day"}}}
CALLS = (ToolCall("look", {"zone": 'é"}\n', "day": BIG}, "call_a", 0), ToolCall("look", {}, "call_b", 1))
EVERY_PART = (
    Text(thinking="Let me "),
    Text(thinking="see."),
    Text("One "),
    Text("moment\u2028🦙"),
    *(Text(tool_calls=(call,)) for call in CALLS),
    Text("After"),
)


def done(reason="stop", **fields):
    """Of 30 prompt tokens 20 were cached, and 7 were generated."""
    return Done(reason, 30, 20, 7, 1, 1, **fields)


def sent_events(response):
    """Each event of a stream is named after its type."""
    assert (response.status_code, response.headers["content-type"]) == (200, "text/event-stream"), response.text
    *frames, rest = response.text.split("\n\n")
    assert rest == ""
    events = [json.loads(frame.partition("\ndata: ")[2]) for frame in frames]
    assert [frame.splitlines()[0] for frame in frames] == [f"event: {event['type']}" for event in events]
    return events


class Scripted(Service):
    def __init__(self):
        self.script = [Text("Hi"), done()]
        self.request = None
        self.metrics = Metrics()
        self.http = TestClient(create_app(self))
        settings = {"api_key": "none", "max_retries": 0, "http_client": self.http}
        self.openai = openai.OpenAI(base_url="http://testserver/v1", **settings)
        self.anthropic = anthropic.Anthropic(base_url="http://testserver", **settings)

    async def events(self, call, missing):
        self.request = call.request
        for event in self.script:
            if isinstance(event, Exception):
                raise event
            yield [event]
