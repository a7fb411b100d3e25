"""The replies that `server.anthropic` words."""

from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict


class Cause(TypedDict):
    type: str
    message: str


class Error(TypedDict):
    type: Literal["error"]
    error: Cause
    request_id: str


class Count(TypedDict):
    input_tokens: int


class OutputDetails(TypedDict):
    thinking_tokens: int


class Usage(TypedDict):
    """`input_tokens` leaves out those from the cache. A stream's first event has only an estimate of it."""

    input_tokens: int
    output_tokens: int
    cache_creation_input_tokens: NotRequired[int]
    cache_read_input_tokens: NotRequired[int]
    output_tokens_details: NotRequired[OutputDetails]
    truncated_tokens: NotRequired[int]


class Text(TypedDict):
    type: Literal["text"]
    text: str


class Thinking(TypedDict):
    type: Literal["thinking"]
    thinking: str
    signature: str


class ToolUse(TypedDict):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class Ending(TypedDict):
    stop_reason: Literal["end_turn", "max_tokens", "stop_sequence", "tool_use"] | None
    stop_sequence: str | None


class Message(Ending):
    id: str
    type: Literal["message"]
    role: Literal["assistant"]
    model: str
    content: list[Text | Thinking | ToolUse]
    usage: Usage
    warnings: NotRequired[list[str]]


class Delta(TypedDict):
    """It has the one field that its type names."""

    type: Literal["text_delta", "thinking_delta", "signature_delta", "input_json_delta"]
    text: NotRequired[str]
    thinking: NotRequired[str]
    signature: NotRequired[str]
    partial_json: NotRequired[str]


class MessageStart(TypedDict):
    type: Literal["message_start"]
    message: Message


class BlockStart(TypedDict):
    type: Literal["content_block_start"]
    index: int
    content_block: Text | Thinking | ToolUse


class BlockDelta(TypedDict):
    type: Literal["content_block_delta"]
    index: int
    delta: Delta


class BlockStop(TypedDict):
    type: Literal["content_block_stop"]
    index: int


class MessageDelta(TypedDict):
    type: Literal["message_delta"]
    delta: Ending
    usage: Usage
    warnings: NotRequired[list[str]]


class MessageStop(TypedDict):
    type: Literal["message_stop"]


Event = MessageStart | BlockStart | BlockDelta | BlockStop | MessageDelta | MessageStop
