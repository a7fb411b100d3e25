"""The replies that `server.responses` words."""

from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict

from ollama_native.server.openapi.openai import Cause, Logprob, OutputDetails


class Count(TypedDict):
    object: Literal["response.input_tokens"]
    input_tokens: int


class InputDetails(TypedDict):
    cached_tokens: int
    cache_write_tokens: int
    truncated_tokens: NotRequired[int]


class Usage(TypedDict):
    input_tokens: int
    input_tokens_details: InputDetails
    output_tokens: int
    output_tokens_details: OutputDetails
    total_tokens: int


class Text(TypedDict):
    type: Literal["output_text"]
    text: str
    annotations: list[Any]
    logprobs: list[Logprob]


class Summary(TypedDict):
    type: Literal["summary_text"]
    text: str


class _Item(TypedDict):
    id: str
    status: Literal["in_progress", "completed", "incomplete"]


class Message(_Item):
    type: Literal["message"]
    role: Literal["assistant"]
    content: list[Text]


class Reasoning(_Item):
    type: Literal["reasoning"]
    summary: list[Summary]
    encrypted_content: NotRequired[str]


class _Call(_Item):
    call_id: str
    name: str
    namespace: NotRequired[str]


class FunctionCall(_Call):
    type: Literal["function_call"]
    arguments: str


class CustomCall(_Call):
    type: Literal["custom_tool_call"]
    input: str


_AnyItem = Message | Reasoning | FunctionCall | CustomCall


class Failure(TypedDict):
    code: Literal["server_error"]
    message: str


class Incomplete(TypedDict):
    reason: Literal["max_output_tokens"]


class _Settings(TypedDict):
    model: str
    instructions: str | None
    tools: list[dict[str, Any]]
    tool_choice: str | dict[str, Any]
    parallel_tool_calls: bool
    text: dict[str, Any]
    reasoning: dict[str, Any] | None
    temperature: float
    top_p: float
    presence_penalty: float
    frequency_penalty: float
    top_logprobs: int
    max_output_tokens: int | None
    max_tool_calls: int | None
    truncation: Literal["auto", "disabled"]
    metadata: Any
    safety_identifier: Any
    prompt_cache_key: Any
    previous_response_id: None
    store: Literal[False]
    background: Literal[False]
    service_tier: Literal["default"]


class Response(_Settings):
    """It repeats the settings of its request."""

    id: str
    object: Literal["response"]
    created_at: int
    completed_at: int | None
    status: Literal["in_progress", "completed", "incomplete", "failed"]
    output: list[_AnyItem]
    usage: Usage | None
    error: Failure | None
    incomplete_details: Incomplete | None
    warnings: NotRequired[list[str]]


class _Event(TypedDict):
    sequence_number: int


class StatusEvent(_Event):
    type: Literal[
        "response.created", "response.in_progress", "response.completed", "response.incomplete", "response.failed"
    ]
    response: Response


class ItemEvent(_Event):
    type: Literal["response.output_item.added", "response.output_item.done"]
    output_index: int
    item: _AnyItem


class _InItem(_Event):
    item_id: str
    output_index: int


class TextEvent(_InItem):
    """It has `part`, or `delta` or `text` with `logprobs`."""

    type: Literal[
        "response.content_part.added",
        "response.output_text.delta",
        "response.output_text.done",
        "response.content_part.done",
    ]
    content_index: int
    part: NotRequired[Text]
    delta: NotRequired[str]
    text: NotRequired[str]
    logprobs: NotRequired[list[Logprob]]


class ReasoningEvent(_InItem):
    """It has `part`, `delta` or `text`."""

    type: Literal[
        "response.reasoning_summary_part.added",
        "response.reasoning_summary_text.delta",
        "response.reasoning_summary_text.done",
        "response.reasoning_summary_part.done",
    ]
    summary_index: int
    part: NotRequired[Summary]
    delta: NotRequired[str]
    text: NotRequired[str]


class CallEvent(_InItem):
    """It has `delta`, or `name` with `arguments` or `input`."""

    type: Literal[
        "response.function_call_arguments.delta",
        "response.function_call_arguments.done",
        "response.custom_tool_call_input.delta",
        "response.custom_tool_call_input.done",
    ]
    delta: NotRequired[str]
    name: NotRequired[str]
    arguments: NotRequired[str]
    input: NotRequired[str]


class ErrorEvent(_Event, Failure):
    """`response.failed` follows it."""

    type: Literal["error"]
    param: str | None
    error: Cause


Event = StatusEvent | ItemEvent | TextEvent | ReasoningEvent | CallEvent
