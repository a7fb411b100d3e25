"""What a model answers. Any number of `Text` events is followed by exactly one of another kind."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, runtime_checkable

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from ollama_native.errors import Error
    from ollama_native.request import AnyRequest, ToolCall

DoneReason: TypeAlias = Literal["stop", "length", "repetition"]


@dataclass(frozen=True)
class Logprob:
    """A token and the natural logarithm of its probability, before penalties, bias and temperature."""

    token: str
    logprob: float
    bytes: bytes
    top_logprobs: tuple[Logprob, ...] = ()


@dataclass(frozen=True)
class Text:
    """The next part of the reply, in whole characters and whole calls. Only one kind of part is set."""

    text: str = ""
    logprobs: tuple[Logprob, ...] = ()
    """Of the tokens since the last event, if asked for."""
    thinking: str = ""
    tool_calls: tuple[ToolCall, ...] = ()


@dataclass(frozen=True)
class Done:
    reason: DoneReason
    prompt_tokens: int
    """Evaluated or cached, after any cut."""
    cached_tokens: int
    generated_tokens: int
    prompt_ns: int
    generate_ns: int
    truncated_tokens: int = 0
    """Cut from the prompt, or dropped with its oldest messages, to fit `num_ctx`."""
    context: tuple[int, ...] = ()
    """The tokens of the prompt and the reply, for a completion that is not raw."""
    peak_memory: int = 0
    """In bytes, of the process that holds the model and of its GPUs."""
    stop_string: str = ""
    """The one that ended the reply, if any did."""
    thinking_tokens: int = 0
    """Those of `generated_tokens` that the text of the thinking takes."""
    warnings: tuple[str, ...] = ()
    draft_tokens: int = 0
    """The guesses that steps checked for it, of which `accepted_draft_tokens` were right."""
    accepted_draft_tokens: int = 0


@dataclass(frozen=True)
class Embedded:
    vectors: NDArray[np.float32]
    """One row for each text, in order. They have unit length, unless the request is `legacy`."""
    prompt_tokens: int
    peak_memory: int = 0
    truncated_tokens: int = 0


@dataclass(frozen=True)
class Ranked:
    scores: tuple[float, ...]
    """The model's logit for each document, in order."""
    prompt_tokens: int
    peak_memory: int = 0
    truncated_tokens: int = 0


@dataclass(frozen=True)
class Answer:
    """To a `Question`, or to a `Request` that is `render_only`."""

    value: Any


@dataclass(frozen=True)
class Failed:
    error: Error


@dataclass(frozen=True)
class Progress:
    """A step of a pull or a create, in the shape of Ollama's status lines. Counts are in bytes."""

    status: str
    digest: str | None = None
    total: int | None = None
    completed: int | None = None


Event: TypeAlias = Text | Done | Embedded | Ranked | Answer | Failed
Sink: TypeAlias = Callable[[Event], None]
"""Receives a request's events, on any thread. It must not block."""
Report: TypeAlias = Callable[[Progress], None]
Cancel: TypeAlias = Callable[[], None]
"""Stops a request and frees its work. It may be called at any time and more than once."""


def joined(events: Iterable[Event]) -> Text:
    """All the parts of a reply as one."""
    parts = [event for event in events if isinstance(event, Text)]
    return Text(
        "".join(part.text for part in parts),
        tuple(logprob for part in parts for logprob in part.logprobs),
        "".join(part.thinking for part in parts),
        tuple(call for part in parts for call in part.tool_calls),
    )


class Host(Protocol):
    """A loaded model, in this process or in a worker."""

    def submit(self, request: AnyRequest, sink: Sink) -> Cancel:
        """Start a request. A refusal reaches `sink` as `Failed`; a cancelled request gets no last event."""

    def close(self) -> None:
        """Fail the unfinished requests with `ClosedError` and free the model."""


@runtime_checkable
class Watchable(Protocol):
    """A `Host` that tells enough for its supervisor to know when it hangs, and which requests a crash has cost."""

    def submit(self, request: AnyRequest, sink: Sink, on_start: Callable[[], None] | None = None) -> Cancel:
        """`on_start` is called before the model first computes for the request."""

    def progress_mark(self) -> object | None:
        """Something that keeps changing while it works, or `None` while it has nothing to do."""
