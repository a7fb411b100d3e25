"""Replies, checked against the types of the official client, which itself checks nothing."""

import json

from openai.types import Completion, CompletionChoice
from openai.types.chat import ChatCompletion, ChatCompletionChunk

HELLO = [{"role": "user", "content": "hi"}]
CHAT = "/v1/chat/completions"
TEXT = "/v1/completions"
OLD_ROUTE = "ignore:deprecated:DeprecationWarning"
"""The client warns whenever it asks `TEXT`."""


class _UnfinishedChoice(CompletionChoice):
    """The client's type leaves out the null that OpenAI itself streams."""

    finish_reason: None


class _CompletionChunk(Completion):
    choices: list[CompletionChoice | _UnfinishedChoice]


def whole(response):
    assert response.status_code == 200, response.text
    kind = ChatCompletion if response.url.path == CHAT else Completion
    kind.model_validate_json(response.text, strict=True)
    return response.json()


def streamed(response):
    assert (response.status_code, response.headers["content-type"]) == (200, "text/event-stream"), response.text
    *events, done, nothing = response.text.split("\n\n")
    assert (done, nothing) == ("data: [DONE]", "")
    kind = ChatCompletionChunk if response.url.path == CHAT else _CompletionChunk
    texts = [event.removeprefix("data: ") for event in events]
    assert len({kind.model_validate_json(text, strict=True).id for text in texts}) == 1
    return list(map(json.loads, texts))
