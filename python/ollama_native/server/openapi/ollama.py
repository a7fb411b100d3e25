"""Ollama's replies, where they hold more than the client's types in `wire.responses` read."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from ollama_native.wire import responses
from ollama_native.wire.responses import Record


class Error(Record):
    error: str


class Logprob(responses.Logprob):
    bytes: list[int]
    top_logprobs: Sequence["Logprob"] | None = None


class Rendering(Record):
    """The answer to `_debug_render_only`."""

    rendered_template: str
    image_count: int | None = None


class Generate(responses.GenerateResponse):
    """Durations are in nanoseconds. In a stream, only the last part has them and the counts."""

    logprobs: Sequence[Logprob] | None = None
    rendering: Rendering | None = Field(None, alias="_debug_info")
    tool_calls: list[responses.Message.ToolCall] | None = None


class Chat(responses.ChatResponse):
    """Durations are in nanoseconds. In a stream, only the last part has them and the counts."""

    logprobs: Sequence[Logprob] | None = None
    rendering: Rendering | None = Field(None, alias="_debug_info")


class _Stub(Record):
    """Ollama stores these for a cloud model."""

    remote_host: str | None = None
    remote_model: str | None = None


class Details(responses.ModelDetails):
    context_length: int | None = None
    embedding_length: int | None = None


class Stored(responses.ListResponse.Model, _Stub):
    details: Details | None = None
    capabilities: list[str] | None = None


class Tags(responses.ListResponse):
    """The stored models, newest first."""

    models: Sequence[Stored]


class Tensor(Record):
    name: str
    type: str
    shape: list[int]


class Show(responses.ShowResponse, _Stub):
    system: str | None = None
    messages: list[responses.Message] | None = None
    projector_info: dict[str, Any] | None = None
    tensors: list[Tensor] | None = None
    requires: str | None = None


class Version(Record):
    """`version` is the release of Ollama whose API is followed."""

    version: str
    native_version: str


class Cloud(Record):
    disabled: bool
    source: str


class Status(Record):
    cloud: Cloud


class Me(Record):
    name: str
    notice: str


class Health(Record):
    status: Literal["ok"]
