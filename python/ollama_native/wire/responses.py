"""What the clients take and return. Each type reads like its namesake in the `ollama` package."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, field_validator, model_serializer

from ollama_native.wire.images import PillowImage, as_base64, file_bytes


class Record(BaseModel):
    """Fields read as attributes or as keys. One that was left at `None` is absent as a key."""

    def __contains__(self, key: str) -> bool:
        field = type(self).model_fields.get(key)
        return key in self.model_fields_set or (field is not None and field.default is not None)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, value)

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key, default)


class _OpenRecord(Record):
    """Keeps the fields that it does not list, since dropping them would change the answer unnoticed."""

    model_config = ConfigDict(extra="allow", populate_by_name=True)


class Options(_OpenRecord):
    """How a model is loaded and sampled. Any other option, such as `min_p`, may be given too."""

    numa: bool | None = None
    num_ctx: int | None = None
    num_batch: int | None = None
    num_gpu: int | None = None
    main_gpu: int | None = None
    low_vram: bool | None = None
    f16_kv: bool | None = None
    logits_all: bool | None = None
    vocab_only: bool | None = None
    use_mmap: bool | None = None
    use_mlock: bool | None = None
    embedding_only: bool | None = None
    num_thread: int | None = None
    num_keep: int | None = None
    seed: int | None = None
    num_predict: int | None = None
    top_k: int | None = None
    top_p: float | None = None
    tfs_z: float | None = None
    typical_p: float | None = None
    repeat_last_n: int | None = None
    temperature: float | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    mirostat: int | None = None
    mirostat_tau: float | None = None
    mirostat_eta: float | None = None
    penalize_newline: bool | None = None
    stop: Sequence[str] | None = None


class Image(BaseModel):
    """A file, its bytes or their base64, or a Pillow image, which is kept as a PNG. It is dumped as base64."""

    value: str | bytes | Path

    @field_validator("value", mode="before")
    @classmethod
    def _from_pillow(cls, value: Any) -> Any:
        return file_bytes(value) if isinstance(value, PillowImage) else value

    @model_serializer
    def _dump(self) -> str:
        return as_base64(self.value)


def _as_image(image: Any) -> Any:
    return image if isinstance(image, dict | Image) else {"value": getattr(image, "value", image)}


AnyImage: TypeAlias = Annotated[Image, BeforeValidator(_as_image)]


class Message(Record):
    """One turn of a chat. A reply's message can be appended to the next request's `messages`."""

    class ToolCall(Record):
        class Function(Record):
            name: str
            arguments: Mapping[str, Any]
            index: int | None = None
            """The call's place among those of its reply."""

        function: Function
        id: str | None = None

    role: str
    content: str | None = None
    thinking: str | None = None
    images: Sequence[AnyImage] | None = None
    tool_name: str | None = None
    tool_calls: Sequence[ToolCall] | None = None
    tool_call_id: str | None = None


class Tool(Record):
    """A function that a model may call. Its schema may use any keyword."""

    class Function(Record):
        class Parameters(_OpenRecord):
            class Property(_OpenRecord):
                type: str | Sequence[str] | None = None
                items: Any = None
                description: str | None = None
                enum: Sequence[Any] | None = None

            type: Literal["object"] | None = "object"
            defs: Any = Field(default=None, alias="$defs")
            items: Any = None
            required: Sequence[str] | None = None
            properties: Mapping[str, Property] | None = None

        name: str | None = None
        description: str | None = None
        parameters: Parameters | None = None
        strict: bool | None = None
        """Refuse the request, rather than warn, if the schema cannot be enforced."""

    type: str | None = "function"
    function: Function | None = None


class TokenLogprob(Record):
    token: str
    logprob: float


class Logprob(TokenLogprob):
    top_logprobs: Sequence[TokenLogprob] | None = None


class _Response(Record):
    """Durations are in nanoseconds, counts in tokens and memory in bytes. In a stream, only the last part has them."""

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
    prompt_truncated_count: int | None = None
    peak_memory: int | None = None


class _TextResponse(_Response):
    prompt_eval_cached_count: int | None = None
    logprobs: Sequence[Logprob] | None = None
    warnings: Sequence[str] | None = None


class GenerateResponse(_TextResponse):
    """The reply of `generate`, or one part of it. The last three fields are from servers that generate images."""

    response: str | None = None
    thinking: str | None = None
    context: Sequence[int] | None = None
    image: str | None = None
    completed: int | None = None
    total: int | None = None


class ChatResponse(_TextResponse):
    """The reply of `chat`, or one part of it."""

    message: Message


class EmbedResponse(_Response):
    """One vector of unit length for each input, in order."""

    embeddings: Sequence[Sequence[float]]


class EmbeddingsResponse(Record):
    embedding: Sequence[float]


class RerankResponse(_Response):
    """The documents, best first."""

    class Result(Record):
        index: int
        """The document's place in the request."""
        relevance_score: float
        """The model's logit."""
        document: str | None = None

    results: Sequence[Result]


class TokenizeResponse(Record):
    model: str | None = None
    tokens: Sequence[int]


class DetokenizeResponse(Record):
    model: str | None = None
    content: str


class StatusResponse(Record):
    status: str | None = None


class ProgressResponse(StatusResponse):
    """A step of `pull`, `push` or `create`. Counts are in bytes."""

    completed: int | None = None
    total: int | None = None
    digest: str | None = None


class ModelDetails(Record):
    parent_model: str | None = None
    format: str | None = None
    family: str | None = None
    families: Sequence[str] | None = None
    parameter_size: str | None = None
    quantization_level: str | None = None


class _Listed(Record):
    name: str | None = None
    model: str | None = None
    digest: str | None = None
    size: ByteSize | None = None
    details: ModelDetails | None = None


class ListResponse(Record):
    """The stored models, newest first."""

    class Model(_Listed):
        modified_at: datetime | None = None

    models: Sequence[Model]


class ProcessResponse(Record):
    """The loaded models, latest expiry first."""

    class Model(_Listed):
        expires_at: datetime | None = None
        size_vram: ByteSize | None = None
        context_length: int | None = None

    models: Sequence[Model]


class ShowResponse(Record):
    model_config = ConfigDict(populate_by_name=True)

    modified_at: datetime | None = None
    template: str | None = None
    modelfile: str | None = None
    license: str | None = None
    licenses: list[str] | None = None
    details: ModelDetails | None = None
    modelinfo: Mapping[str, Any] | None = Field(default=None, alias="model_info")
    parameters: str | None = None
    capabilities: list[str] | None = None


class WebSearchResponse(Record):
    class Result(Record):
        content: str | None = None
        title: str | None = None
        url: str | None = None

    results: Sequence[Result]


class WebFetchResponse(Record):
    title: str | None = None
    content: str | None = None
    links: Sequence[str] | None = None
