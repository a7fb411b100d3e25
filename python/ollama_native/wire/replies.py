"""Events as Ollama's replies. They are plain dictionaries, because a stream makes one for every token."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from ollama_native.events import Done, Embedded, Event, Logprob, Progress, Text
from ollama_native.wire.calls import Call

Json: TypeAlias = dict[str, Any]

# JSON has no minus infinity. This is the figure that OpenAI gives a token that cannot occur.
_LOWEST_LOGPROB = -9999.0


class Format(Protocol):
    """How one dialect words the answer to one call. A failure never reaches it."""

    def whole(self, events: Sequence[Event]) -> Json:
        """The unstreamed reply. A call that only loads or unloads has no events."""


class StreamFormat(Format, Protocol):
    def chunks(self, event: Event) -> list[Json]: ...


class _TextFormat(ABC):
    def __init__(self, call: Call) -> None:
        self._call = call

    def chunks(self, event: Event) -> list[Json]:
        return [self._reply(event, {"done": False}) if isinstance(event, Text) else self.whole([event])]

    def whole(self, events: Sequence[Event]) -> Json:
        if not events:
            return self._reply(Text(""), {"done": True, "done_reason": "unload" if self._call.unloads else "load"})
        text, done = collect(events)
        return self._reply(text, {"done": True, "done_reason": done.reason, **self._metrics(done)})

    @abstractmethod
    def _content(self, text: str) -> Json: ...

    def _reply(self, text: Text, ending: Json) -> Json:
        reply = {"model": self._call.model, "created_at": _now(), **self._content(text.text), **ending}
        if text.logprobs:
            reply["logprobs"] = [logprob_json(logprob) for logprob in text.logprobs]
        return reply

    def _metrics(self, done: Done) -> Json:
        return _without_zeros(
            context=list(done.context),
            total_duration=self._call.elapsed_ns(),
            load_duration=self._call.load_ns,
            prompt_eval_count=done.prompt_tokens,
            prompt_eval_duration=done.prompt_ns,
            eval_count=done.generated_tokens,
            eval_duration=done.generate_ns,
            prompt_eval_cached_count=done.cached_tokens,
            prompt_truncated_count=done.truncated_tokens,
        )


class GenerateFormat(_TextFormat):
    def _content(self, text: str) -> Json:
        return {"response": text}


class ChatFormat(_TextFormat):
    def _content(self, text: str) -> Json:
        return {"message": {"role": "assistant", "content": text}}


class EmbedFormat:
    def __init__(self, call: Call) -> None:
        self._call = call

    def whole(self, events: Sequence[Event]) -> Json:
        if not events:
            return {"model": self._call.model, "embeddings": []}
        (embedded,) = (event for event in events if isinstance(event, Embedded))
        metrics = _without_zeros(
            total_duration=self._call.elapsed_ns(),
            load_duration=self._call.load_ns,
            prompt_eval_count=embedded.prompt_tokens,
        )
        return {"model": self._call.model, "embeddings": embedded.vectors.tolist(), **metrics}


def collect(events: Sequence[Event]) -> tuple[Text, Done]:
    """A finished stream as one piece of text and its end."""
    texts = [event for event in events if isinstance(event, Text)]
    (done,) = (event for event in events if isinstance(event, Done))
    return Text("".join(text.text for text in texts), tuple(p for text in texts for p in text.logprobs)), done


def logprob_json(logprob: Logprob) -> Json:
    entry: Json = {
        "token": logprob.token,
        "logprob": max(_LOWEST_LOGPROB, logprob.logprob),
        "bytes": list(logprob.bytes),
    }
    if logprob.top_logprobs:
        entry["top_logprobs"] = [logprob_json(other) for other in logprob.top_logprobs]
    return entry


def progress_json(progress: Progress) -> Json:
    return {key: value for key, value in vars(progress).items() if value is not None}


def _without_zeros(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value}


def _now() -> str:
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{nanoseconds:09d}Z"
