"""The bodies of Ollama's requests, and their translation."""

from typing import Annotated, Any

from pydantic import Field

from ollama_native import options
from ollama_native.errors import InvalidRequestError, NotFoundError
from ollama_native.request import EmbedRequest, Message, Request, ToolCall, check_format
from ollama_native.wire.calls import Call
from ollama_native.wire.decoding import Body, image_bytes, items
from ollama_native.wire.keep_alive import keep_alive_s

_THINK_LEVELS = ("high", "medium", "low", "max")
_MOST_LOGPROBS = 20


class _Function(Body):
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class _ToolCall(Body):
    id: str = ""
    function: _Function


class _Message(Body):
    role: str = ""
    content: str = ""
    thinking: str = ""
    images: list[str] = items()
    tool_calls: list[_ToolCall] = items()
    tool_name: str = ""
    tool_call_id: str = ""

    def translate(self, field: str) -> Message:
        return Message(
            role=self.role.lower(),
            content=self.content,
            thinking=self.thinking,
            images=_images(self.images, f"{field}.images"),
            tool_calls=tuple(ToolCall(c.function.name, c.function.arguments, c.id) for c in self.tool_calls),
            tool_name=self.tool_name,
            tool_call_id=self.tool_call_id,
        )


class _ModelBody(Body):
    model: str = ""
    options: dict[str, Any] = Field(default_factory=dict)
    keep_alive: Any = None
    truncate: bool = True

    def _call(self, request: Request | EmbedRequest | None, *, stream: bool = False) -> Call:
        if not self.model:
            raise NotFoundError("model '' not found")
        checked = request.options if isinstance(request, Request) else options.check(self.options)
        return Call(self.model, request, checked, keep_alive_s(self.keep_alive), stream and request is not None)


class _TextBody(_ModelBody):
    stream: bool = True
    format: Any = None
    think: Any = None
    shift: bool = True
    logprobs: bool | None = None
    top_logprobs: int = 0
    debug_render_only: bool = Field(False, alias="_debug_render_only")

    def _request(self, **fields: Any) -> Request:
        if self.debug_render_only:
            raise InvalidRequestError("_debug_render_only is not supported")
        return Request(
            format=check_format(self.format),
            think=_think(self.think),
            options=options.check(self.options),
            truncate=self.truncate,
            shift=self.shift,
            top_logprobs=alternatives(self.logprobs, self.top_logprobs),
            **fields,
        )


class GenerateBody(_TextBody):
    prompt: str = ""
    suffix: str = ""
    system: str = ""
    template: str = ""
    context: list[Annotated[int, Field(ge=0, lt=2**31)]] = items()
    raw: bool = False
    images: list[str] = items()
    width: int = 0
    height: int = 0
    steps: int = 0

    def call(self) -> Call:
        if self.raw and (self.template or self.system or self.context):
            raise InvalidRequestError("raw mode does not support template, system, or context")
        if self.width or self.height or self.steps:
            raise InvalidRequestError("width, height and steps are for image generation, which is not supported")
        request = self._request(
            prompt=self.prompt,
            suffix=self.suffix,
            system=self.system,
            template=self.template,
            context=tuple(self.context),
            raw=self.raw,
            images=_images(self.images, "images"),
        )
        return self._call(request if self.prompt or self.suffix or self.images else None, stream=self.stream)


class ChatBody(_TextBody):
    messages: list[_Message] = items()
    tools: list[dict[str, Any]] = items()

    def call(self) -> Call:
        if not self.model:
            raise InvalidRequestError("model is required")
        messages = tuple(message.translate(f"messages[{i}]") for i, message in enumerate(self.messages))
        request = self._request(messages=messages, tools=tuple(self.tools))
        return self._call(request if messages else None, stream=self.stream)


class EmbedBody(_ModelBody):
    input: Any = ""
    dimensions: int = Field(0, ge=0)

    def call(self) -> Call:
        texts = _texts(self.input)
        return self._call(EmbedRequest(texts, self.truncate, self.dimensions or None) if texts else None)


class PullBody(Body):
    model: str = ""
    name: str = ""
    stream: bool = True

    def source(self) -> str:
        if not (self.model or self.name):
            raise InvalidRequestError("model is required")
        return self.model or self.name


def alternatives(logprobs: bool | None, top_logprobs: int) -> int | None:
    """`Request.top_logprobs`. Asking for alternatives implies `logprobs`, unless that is false."""
    if not 0 <= top_logprobs <= _MOST_LOGPROBS:
        raise InvalidRequestError(f"top_logprobs must be between 0 and {_MOST_LOGPROBS}")
    return top_logprobs if logprobs or (logprobs is None and top_logprobs) else None


def _images(images: list[str], field: str) -> tuple[bytes, ...]:
    return tuple(image_bytes(image, f"{field}[{i}]") for i, image in enumerate(images))


def _think(value: object) -> bool | str | None:
    if value is None or isinstance(value, bool) or (isinstance(value, str) and value in _THINK_LEVELS):
        return value
    levels = ", ".join(f'"{level}"' for level in _THINK_LEVELS)
    raise InvalidRequestError(f'invalid think value: "{value!s:.60}" (must be {levels}, true, or false)')


def _texts(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        return (value,) if value else ()
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return tuple(value)
    if isinstance(value, list) and type(value[0]) in (int, list):
        raise InvalidRequestError(
            "invalid input type: token ids belong to another model's vocabulary, so send text"
            " (with LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False)"
        )
    raise InvalidRequestError("invalid input type: input must be a string or an array of strings")
