"""OpenAI's routes and the wording of their replies."""

import asyncio
import base64
import secrets
import time
from collections.abc import Sequence

from ollama_native.events import Done, Embedded, Event, Text
from ollama_native.server.endpoint import Dialect, Stream, read
from ollama_native.server.openai_bodies import CompletionBody, EmbeddingsBody
from ollama_native.server.service import NOT_PULLED, Service
from ollama_native.wire.replies import Json, collect, logprob_json

_ERROR_TYPES = {400: "invalid_request_error", 404: "not_found_error", 413: "invalid_request_error"}
_FINISH_REASONS = {"stop": "stop", "length": "length", "repetition": "length"}


def _error(message: str, status: int) -> Json:
    return {"error": {"message": message, "type": _ERROR_TYPES.get(status, "api_error"), "param": None, "code": None}}


OPENAI = Dialect(_error, b"text/event-stream", b"data: %b\n\n", b"data: [DONE]\n\n")


async def chat_completions(service: Service, body: bytes) -> Json | Stream:
    request, call = await read(body, lambda data: (parsed := CompletionBody.parse(data), parsed.call()))
    return await service.answer(call, _CompletionFormat(request))


async def embeddings(service: Service, body: bytes) -> Json:
    request, call = await read(body, lambda data: (parsed := EmbeddingsBody.parse(data), parsed.call()))
    return await service.whole(call, _EmbeddingsFormat(request), NOT_PULLED)


async def models(service: Service, body: bytes) -> Json:
    stored = await asyncio.to_thread(service.store.list)
    data = [
        {"id": m.name, "object": "model", "created": int(m.modified_at.timestamp()), "owned_by": _namespace(m.name)}
        for m in stored
    ]
    return {"object": "list", "data": data}


class _CompletionFormat:
    def __init__(self, request: CompletionBody) -> None:
        self._include_usage = bool(request.stream_options and request.stream_options.include_usage)
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion.chunk" if request.stream else "chat.completion",
            "created": int(time.time()),
            "model": request.model,
            "system_fingerprint": "fp_ollama",
        }
        self._unsent_role: Json = {"role": "assistant"}

    def whole(self, events: Sequence[Event]) -> Json:
        text, done = collect(events)
        message = {"role": "assistant", "content": text.text}
        choice = {"index": 0, "message": message, "finish_reason": _FINISH_REASONS[done.reason], **_logprobs(text)}
        return {**self._head, "choices": [choice], "usage": _usage(done)}

    def chunks(self, event: Event) -> list[Json]:
        role, self._unsent_role = self._unsent_role, {}
        if isinstance(event, Text):
            choice = {"index": 0, "delta": {**role, "content": event.text}, "finish_reason": None, **_logprobs(event)}
            return [{**self._head, "choices": [choice]}]
        _, done = collect([event])
        finish = {**self._head, "choices": [{"index": 0, "delta": role, "finish_reason": _FINISH_REASONS[done.reason]}]}
        if self._include_usage:
            return [finish, {**self._head, "choices": [], "usage": _usage(done)}]
        # A cut prompt is reported even to a client that did not ask for usage.
        return [{**finish, "usage": _usage(done)} if done.truncated_tokens else finish]


class _EmbeddingsFormat:
    def __init__(self, request: EmbeddingsBody) -> None:
        self._model = request.model
        self._packed = request.encoding_format == "base64"

    def whole(self, events: Sequence[Event]) -> Json:
        (embedded,) = (event for event in events if isinstance(event, Embedded))
        vectors = [
            base64.b64encode(row.astype("<f4").tobytes()).decode() if self._packed else row.tolist()
            for row in embedded.vectors
        ]
        return {
            "object": "list",
            "data": [{"object": "embedding", "embedding": vector, "index": i} for i, vector in enumerate(vectors)],
            "model": self._model,
            "usage": {"prompt_tokens": embedded.prompt_tokens, "total_tokens": embedded.prompt_tokens},
        }


def _logprobs(text: Text) -> Json:
    if not text.logprobs:
        return {}
    return {"logprobs": {"content": [{"top_logprobs": [], **logprob_json(logprob)} for logprob in text.logprobs]}}


def _usage(done: Done) -> Json:
    cut = {"truncated_tokens": done.truncated_tokens} if done.truncated_tokens else {}
    return {
        "prompt_tokens": done.prompt_tokens,
        "completion_tokens": done.generated_tokens,
        "total_tokens": done.prompt_tokens + done.generated_tokens,
        "prompt_tokens_details": {"cached_tokens": done.cached_tokens, **cut},
    }


def _namespace(name: str) -> str:
    parts = name.split("/")
    return parts[-2] if len(parts) > 1 else "library"
