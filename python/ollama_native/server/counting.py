"""The length of a prompt, for the dialects that tell it beforehand."""

from contextlib import aclosing
from dataclasses import replace

from ollama_native.api.routes import NOT_FOUND
from ollama_native.events import Answer
from ollama_native.request import Rendered, Request
from ollama_native.server.service import Service
from ollama_native.wire.calls import Call
from ollama_native.wire.replies import only


async def count_tokens(service: Service, call: Call) -> int:
    """With every turn, whether or not they fit the context."""
    assert isinstance(call.request, Request)
    call = Call(call.model, replace(call.request, render_only=True, truncate=False))
    async with aclosing(service.events(call, NOT_FOUND)) as batches:
        rendered: Rendered = only(Answer, [event async for events in batches for event in events]).value
    return rendered.token_count
