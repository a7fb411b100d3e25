"""What the in-process functions return and raise. Each reads like its namesake in the `ollama` package."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from ollama_native.errors import Error


class ResponseError(Error):
    """A request failed. `error` is the reason, and `status_code` is the status that the server would answer."""

    def __init__(self, error: str, status_code: int = -1) -> None:
        super().__init__(error, status_code)
        self.error = error
        self.status_code = status_code

    def __str__(self) -> str:
        return f"{self.error} (status code: {self.status_code})"


class _Record(BaseModel):
    """Fields read as attributes or as keys. A field that was never given is `None` as the one, and absent as a key."""

    def __contains__(self, key: str) -> bool:
        return key in self.model_fields_set

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, value)

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key) if key in type(self).model_fields else default


class Message(_Record):
    """One turn of a chat. A reply's message can be appended to the next request's `messages`."""

    class ToolCall(_Record):
        class Function(_Record):
            name: str
            arguments: Mapping[str, Any]

        function: Function

    role: str
    content: str | None = None
    thinking: str | None = None
    images: Sequence[Any] | None = None
    tool_name: str | None = None
    tool_calls: Sequence[ToolCall] | None = None


class TokenLogprob(_Record):
    token: str
    logprob: float


class Logprob(TokenLogprob):
    top_logprobs: Sequence[TokenLogprob] | None = None


class _Response(_Record):
    """Durations are in nanoseconds and counts in tokens. In a stream, only the last part has them."""

    model: str | None = None
    created_at: str | None = None
    done: bool | None = None
    done_reason: str | None = None
    total_duration: int | None = None
    load_duration: int | None = None
    prompt_eval_count: int | None = None
    prompt_eval_duration: int | None = None
    eval_count: int | None = None
    eval_duration: int | None = None


class _TextResponse(_Response):
    prompt_eval_cached_count: int | None = None
    prompt_truncated_count: int | None = None
    logprobs: Sequence[Logprob] | None = None


class GenerateResponse(_TextResponse):
    """The reply of `generate`, or one part of it."""

    response: str | None = None
    thinking: str | None = None
    context: Sequence[int] | None = None


class ChatResponse(_TextResponse):
    """The reply of `chat`, or one part of it."""

    message: Message


class EmbedResponse(_Response):
    """The reply of `embed`: one vector of unit length for each input, in order."""

    embeddings: Sequence[Sequence[float]]


class ProgressResponse(_Record):
    """A step of `pull`. Counts are in bytes."""

    status: str | None = None
    completed: int | None = None
    total: int | None = None
    digest: str | None = None
