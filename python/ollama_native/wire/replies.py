"""Events as Ollama's replies. They are plain dictionaries, because a stream makes one for every token."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

from ollama_native.events import Answer, Done, Embedded, Event, Logprob, Progress, Ranked, Text, joined
from ollama_native.request import RerankRequest, ToolCall
from ollama_native.wire.calls import Call
from ollama_native.wire.lists import listed

Json: TypeAlias = dict[str, Any]
_Last = TypeVar("_Last", bound=Event)

# JSON has no minus infinity. This is the figure that OpenAI gives a token that cannot occur.
_LOWEST_LOGPROB = -9999.0


class Format(ABC):
    """How one dialect words the answer to one call. A failure never reaches it."""

    def __init__(self, call: Call) -> None:
        self._call = call

    @abstractmethod
    def whole(self, events: Sequence[Event]) -> Json:
        """The unstreamed reply, whose lists may be lazy. A call that only loads or unloads has no events."""

    def chunks(self, event: Event) -> list[Json]:
        """What a stream says of one event."""
        return [self.whole([event])]

    def _metrics(self, last: Done | Embedded | Ranked, **more: object) -> Json:
        metrics = {
            "total_duration": self._call.elapsed_ns(),
            "load_duration": self._call.load_ns,
            "prompt_eval_count": last.prompt_tokens,
            **more,
            "prompt_truncated_count": last.truncated_tokens,
            "peak_memory": last.peak_memory,
        }
        return {key: value for key, value in metrics.items() if value}


class _TextFormat(Format):
    def chunks(self, event: Event) -> list[Json]:
        return [self._reply(event, {"done": False}) if isinstance(event, Text) else self.whole([event])]

    def whole(self, events: Sequence[Event]) -> Json:
        if not events:
            return self._reply(Text(""), {"done": True, "done_reason": "unload" if self._call.unloads else "load"})
        if isinstance(answer := events[-1], Answer):
            images = {"image_count": answer.value.image_count} if answer.value.image_count else {}
            rendering = {"rendered_template": answer.value.text, **images}
            return self._reply(Text(""), {"done": False, "_debug_info": rendering})
        text, done = collect(events)
        metrics = self._metrics(
            done,
            prompt_eval_duration=done.prompt_ns,
            eval_count=done.generated_tokens,
            eval_duration=done.generate_ns,
            prompt_eval_cached_count=done.cached_tokens,
        )
        context = {"context": list(done.context)} if done.context else {}
        warnings = {"warnings": list(done.warnings)} if done.warnings else {}
        return self._reply(text, {"done": True, "done_reason": done.reason, **context, **warnings, **metrics})

    @abstractmethod
    def _content(self, text: Text) -> Json: ...

    def _reply(self, text: Text, ending: Json) -> Json:
        reply = {"model": self._call.model, "created_at": _now(), **self._content(text), **ending}
        if text.logprobs:
            reply["logprobs"] = listed(logprob_json, text.logprobs)
        return reply


class GenerateFormat(_TextFormat):
    def _content(self, text: Text) -> Json:
        return {"response": text.text, **_beside_content(text)}


class ChatFormat(_TextFormat):
    def _content(self, text: Text) -> Json:
        return {"message": {"role": "assistant", "content": text.text, **_beside_content(text)}}


class EmbedFormat(Format):
    def whole(self, events: Sequence[Event]) -> Json:
        if not events:
            return {"model": self._call.model, "embeddings": []}
        embedded = only(Embedded, events)
        vectors = listed(lambda row: row.tolist(), list(embedded.vectors))
        return {"model": self._call.model, "embeddings": vectors, **self._metrics(embedded)}


class OneEmbeddingFormat(Format):
    def whole(self, events: Sequence[Event]) -> Json:
        return {"embedding": only(Embedded, events).vectors[0].tolist() if events else []}


class RerankFormat(Format):
    def whole(self, events: Sequence[Event]) -> Json:
        call = self._call
        if not isinstance(call.request, RerankRequest):
            return {"model": call.model, "results": []}
        ranked = only(Ranked, events)
        best = sorted(enumerate(ranked.scores), key=lambda pair: -pair[1])[: call.top_n]
        results: list[Json] = [{"index": index, "relevance_score": score} for index, score in best]
        if call.return_documents:
            results = [{**result, "document": call.request.documents[result["index"]]} for result in results]
        return {"model": call.model, "results": results, **self._metrics(ranked)}


class TokensFormat(Format):
    def whole(self, events: Sequence[Event]) -> Json:
        return {"model": self._call.model, "tokens": list(only(Answer, events).value)}


class ContentFormat(Format):
    def whole(self, events: Sequence[Event]) -> Json:
        return {"model": self._call.model, "content": only(Answer, events).value}


def only(kind: type[_Last], events: Sequence[Event]) -> _Last:
    (found,) = (event for event in events if isinstance(event, kind))
    return found


def collect(events: Sequence[Event]) -> tuple[Text, Done]:
    """A finished stream as one piece of text and its end."""
    return joined(events), only(Done, events)


def _beside_content(text: Text) -> Json:
    parts: Json = {"thinking": text.thinking} if text.thinking else {}
    return {**parts, "tool_calls": list(map(_call_json, text.tool_calls))} if text.tool_calls else parts


def _call_json(call: ToolCall) -> Json:
    return {"id": call.id, "function": {"index": call.index, "name": call.name, "arguments": call.arguments}}


def finite_logprob(logprob: Logprob) -> float:
    return max(_LOWEST_LOGPROB, logprob.logprob)


def logprob_json(logprob: Logprob) -> Json:
    entry: Json = {"token": logprob.token, "logprob": finite_logprob(logprob), "bytes": list(logprob.bytes)}
    if logprob.top_logprobs:
        entry["top_logprobs"] = [logprob_json(other) for other in logprob.top_logprobs]
    return entry


def progress_json(progress: Progress) -> Json:
    return {key: value for key, value in vars(progress).items() if value is not None}


def _now() -> str:
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{nanoseconds:09d}Z"
