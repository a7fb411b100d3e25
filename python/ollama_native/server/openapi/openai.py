"""The replies that `server.openai` words."""

from typing import Literal

from typing_extensions import NotRequired, TypedDict

_Reason = Literal["stop", "length", "tool_calls", "function_call"]


class Cause(TypedDict):
    message: str
    type: str
    param: str | None
    code: str | None


class Error(TypedDict):
    error: Cause


class PromptDetails(TypedDict, total=False):
    cached_tokens: int
    truncated_tokens: int


class OutputDetails(TypedDict):
    reasoning_tokens: int


class InputUsage(TypedDict):
    prompt_tokens: int
    total_tokens: int
    prompt_tokens_details: NotRequired[PromptDetails]


class Usage(InputUsage):
    completion_tokens: int
    completion_tokens_details: OutputDetails


class Alternative(TypedDict):
    token: str
    logprob: float
    bytes: list[int]


class Logprob(Alternative):
    top_logprobs: list[Alternative]


class ChatLogprobs(TypedDict):
    content: list[Logprob]


class Function(TypedDict):
    name: str
    arguments: str


class ToolCall(TypedDict):
    id: str
    index: int
    type: Literal["function"]
    function: Function


class Message(TypedDict, total=False):
    role: Literal["assistant"]
    content: str
    reasoning: str
    tool_calls: list[ToolCall]
    function_call: Function


class _Choice(TypedDict):
    index: int
    finish_reason: _Reason | None


class ChatChoice(_Choice):
    message: Message
    logprobs: NotRequired[ChatLogprobs]


class ChunkChoice(_Choice):
    delta: Message
    logprobs: NotRequired[ChatLogprobs]


class TextLogprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]]
    text_offset: list[int]


class TextChoice(_Choice):
    text: str
    reasoning: NotRequired[str]
    logprobs: NotRequired[TextLogprobs]


class _Head(TypedDict):
    id: str
    created: int
    model: str
    system_fingerprint: str
    usage: NotRequired[Usage]
    warnings: NotRequired[list[str]]


class Chat(_Head):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]


class ChatChunk(_Head):
    """The last event of a stream that succeeds is `[DONE]`, which is not JSON."""

    object: Literal["chat.completion.chunk"]
    choices: list[ChunkChoice]


class Completion(_Head):
    """The last event of a stream that succeeds is `[DONE]`, which is not JSON."""

    object: Literal["text_completion"]
    choices: list[TextChoice]


class Embedding(TypedDict):
    """As text, a vector is little-endian 32-bit floats in base64."""

    object: Literal["embedding"]
    embedding: list[float] | str
    index: int


class Embeddings(TypedDict):
    object: Literal["list"]
    data: list[Embedding]
    model: str
    usage: InputUsage


class Document(TypedDict):
    text: str


class Rank(TypedDict):
    """The score is the model's logit."""

    index: int
    relevance_score: float
    document: NotRequired[Document]


class Ranking(TypedDict):
    id: str
    object: Literal["list"]
    model: str
    results: list[Rank]
    usage: InputUsage


class Model(TypedDict):
    """With Anthropic's fields too, whose clients ask the same paths."""

    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    type: Literal["model"]
    display_name: str
    created_at: str
    lifecycle: Literal["active"]


class Models(TypedDict):
    object: Literal["list"]
    data: list[Model]
    has_more: bool
    first_id: str | None
    last_id: str | None
