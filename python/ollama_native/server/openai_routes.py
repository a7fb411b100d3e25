"""The routes under `/v1/` and the wording of their replies: OpenAI's, and the reranking that others added there."""

import asyncio
import base64
import secrets
import time
from collections.abc import Sequence

from ollama_native.api.routes import NOT_FOUND, NOT_PULLED
from ollama_native.events import Done, Embedded, Event, Ranked, Text
from ollama_native.server.endpoint import Dialect, Stream, data_event, read
from ollama_native.server.openai_bodies import CompletionBody, EmbeddingsBody, RankingBody
from ollama_native.server.service import Handling, Service
from ollama_native.wire.calls import Call
from ollama_native.wire.replies import Format, Json, RerankFormat, collect, logprob_json, only

_ERROR_TYPES = {400: "invalid_request_error", 404: "not_found_error", 413: "invalid_request_error"}
_FINISH_REASONS = {"stop": "stop", "length": "length", "repetition": "length"}


def _error(message: str, status: int) -> Json:
    return {"error": {"message": message, "type": _ERROR_TYPES.get(status, "api_error"), "param": None, "code": None}}


OPENAI = Dialect(_error, b"text/event-stream", data_event, b"data: [DONE]\n\n")


async def _chat_completions(service: Service, body: bytes) -> Json | Stream:
    request, call = await read(body, lambda data: (parsed := CompletionBody.parse(data), parsed.call()))
    return await service.answer(call, _CompletionFormat(call, request), NOT_FOUND)


async def _embeddings(service: Service, body: bytes) -> Json | Stream:
    request, call = await read(body, lambda data: (parsed := EmbeddingsBody.parse(data), parsed.call()))
    return await service.answer(call, _EmbeddingsFormat(call, request), NOT_PULLED)


async def _rerank(service: Service, body: bytes) -> Json | Stream:
    call = await read(body, lambda data: RankingBody.parse(data).call())
    return await service.answer(call, _RankingFormat(call), NOT_PULLED)


async def _models(service: Service, body: bytes) -> Json:
    stored = await asyncio.to_thread(service.store.list)
    data = [
        {"id": m.name, "object": "model", "created": int(m.modified_at.timestamp()), "owned_by": _namespace(m.name)}
        for m in stored
    ]
    return {"object": "list", "data": data}


ROUTES = {
    "/v1/chat/completions": Handling("POST", _chat_completions),
    "/v1/embeddings": Handling("POST", _embeddings),
    "/v1/rerank": Handling("POST", _rerank),
    "/v1/models": Handling("GET", _models),
}


class _CompletionFormat(Format):
    def __init__(self, call: Call, request: CompletionBody) -> None:
        super().__init__(call)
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


class _EmbeddingsFormat(Format):
    def __init__(self, call: Call, request: EmbeddingsBody) -> None:
        super().__init__(call)
        self._packed = request.encoding_format == "base64"

    def whole(self, events: Sequence[Event]) -> Json:
        embedded = only(Embedded, events)
        vectors = [
            base64.b64encode(row.astype("<f4").tobytes()).decode() if self._packed else row.tolist()
            for row in embedded.vectors
        ]
        return {
            "object": "list",
            "data": [{"object": "embedding", "embedding": vector, "index": i} for i, vector in enumerate(vectors)],
            "model": self._call.model,
            "usage": _input_usage(embedded),
        }


class _RankingFormat(RerankFormat):
    """The fields of Cohere's reply, Jina's and llama-server's together."""

    def whole(self, events: Sequence[Event]) -> Json:
        results = super().whole(events)["results"]
        return {
            "id": f"rerank-{secrets.token_hex(12)}",
            "object": "list",
            "model": self._call.model,
            "results": [{**r, "document": {"text": r["document"]}} if "document" in r else r for r in results],
            "usage": _input_usage(only(Ranked, events) if events else Ranked((), 0)),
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


def _input_usage(last: Embedded | Ranked) -> Json:
    cut = {"prompt_tokens_details": {"truncated_tokens": last.truncated_tokens}} if last.truncated_tokens else {}
    return {"prompt_tokens": last.prompt_tokens, "total_tokens": last.prompt_tokens, **cut}


def _namespace(name: str) -> str:
    parts = name.split("/")
    return parts[-2] if len(parts) > 1 else "library"
