"""The bodies of Ollama's requests, and their translation."""

from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from ollama_native import options
from ollama_native.errors import InvalidRequestError, NotFoundError
from ollama_native.refusals import IMAGE_GENERATION
from ollama_native.request import (
    MOST_TOP_LOGPROBS,
    AnyRequest,
    EmbedRequest,
    Message,
    Question,
    Request,
    RerankRequest,
    ToolCall,
    check_format,
    check_think,
)
from ollama_native.tools import check_choice, check_tools
from ollama_native.wire.calls import Call
from ollama_native.wire.decoding import Also, Body, TextOrObject, Texts, items
from ollama_native.wire.images import image_bytes
from ollama_native.wire.keep_alive import keep_alive_s

_Token = Annotated[int, Field(ge=0, lt=2**31)]


class _Function(Body):
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class _ToolCall(Body):
    id: str = ""
    function: _Function


class MessageBody(Body):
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
    keep_alive: Annotated[Any, Also(float | str)] = None
    truncate: bool = True

    def _call(self, request: AnyRequest | None, **fields: Any) -> Call:
        if not self.model:
            raise NotFoundError("model '' not found")
        checked = request.options if isinstance(request, Request) else options.check(self.options)
        return Call(self.model, request, checked, keep_alive_s(self.keep_alive), **fields)

    def _require_model(self) -> None:
        if not self.model:
            raise InvalidRequestError("model is required")


class _TextBody(_ModelBody):
    stream: bool = True
    format: Annotated[Any, Also(str | dict[str, Any] | list[str])] = None
    think: Annotated[Any, Also(bool | str)] = None
    shift: bool = True
    logprobs: bool | None = None
    top_logprobs: int = 0
    debug_render_only: bool = Field(False, alias="_debug_render_only")

    def _request(self, **fields: Any) -> Request:
        return Request(
            format=check_format(self.format),
            think=check_think(self.think),
            options=options.check(self.options),
            truncate=self.truncate,
            shift=self.shift,
            top_logprobs=alternatives(self.logprobs, self.top_logprobs),
            render_only=self.debug_render_only,
            **fields,
        )

    def _text_call(self, request: Request | None) -> Call:
        """The answer to a load, an unload or a rendering is one object, whatever `stream` says."""
        return self._call(request, stream=self.stream and request is not None and not request.render_only)


class GenerateBody(_TextBody):
    prompt: str = ""
    suffix: str = ""
    system: str = ""
    template: str = ""
    context: list[_Token] = items()
    raw: bool = False
    images: list[str] = items()
    width: int = 0
    height: int = 0
    steps: int = 0

    def call(self) -> Call:
        if self.raw and (self.template or self.system or self.context):
            raise InvalidRequestError("raw mode does not support template, system, or context")
        if self.width or self.height or self.steps:
            raise InvalidRequestError(f"{IMAGE_GENERATION}; for text, leave out width, height and steps")
        request = self._request(
            prompt=self.prompt,
            suffix=self.suffix,
            system=self.system,
            template=self.template,
            context=tuple(self.context),
            raw=self.raw,
            images=_images(self.images, "images"),
        )
        return self._text_call(request if self.prompt or self.suffix or self.images else None)


class ChatBody(_TextBody):
    messages: list[MessageBody] = items()
    tools: list[dict[str, Any]] = items()
    tool_choice: TextOrObject = None
    parallel_tool_calls: bool = True

    def call(self) -> Call:
        self._require_model()
        messages = tuple(message.translate(f"messages[{i}]") for i, message in enumerate(self.messages))
        tools = check_tools(self.tools)
        choice = check_choice(self.tool_choice, tools, parallel=self.parallel_tool_calls)
        request = self._request(messages=messages, tools=tools, tool_choice=choice)
        return self._text_call(request if messages else None)


class EmbedBody(_ModelBody):
    input: Texts = ""
    dimensions: int = Field(0, ge=0)

    def call(self) -> Call:
        texts = _texts(self.input)
        return self._call(EmbedRequest(texts, self.truncate, self.dimensions or None) if texts else None)


class OneEmbeddingBody(_ModelBody):
    """Of `/api/embeddings`, the older route."""

    prompt: str = ""

    def call(self) -> Call:
        self._require_model()
        return self._call(EmbedRequest((self.prompt,), truncate=False, legacy=True) if self.prompt else None)


def _as_text(document: object) -> object:
    return document.get("text", document) if isinstance(document, dict) else document


class RerankBody(_ModelBody):
    query: str = Field(min_length=1)
    documents: list[Annotated[str, BeforeValidator(_as_text), Also(dict[str, Any])]] = Field(fail_fast=True)
    top_n: int = Field(0, ge=0)
    return_documents: bool = False

    def call(self) -> Call:
        self._require_model()
        request = RerankRequest(self.query, tuple(self.documents), self.truncate) if self.documents else None
        return self._call(request, top_n=self.top_n or None, return_documents=self.return_documents)


class TokenizeBody(_ModelBody):
    content: str = Field(validation_alias=AliasChoices("content", "prompt", "text"))
    add_special: bool = True

    def call(self) -> Call:
        self._require_model()
        return self._call(Question("tokenize", self.content, add_special=self.add_special))


class DetokenizeBody(_ModelBody):
    tokens: list[_Token] = Field(fail_fast=True)

    def call(self) -> Call:
        self._require_model()
        return self._call(Question("detokenize", tokens=tuple(self.tokens)))


def alternatives(logprobs: bool | None, top_logprobs: int) -> int | None:
    """`Request.top_logprobs`. Asking for alternatives implies `logprobs`, unless that is false."""
    if not 0 <= top_logprobs <= MOST_TOP_LOGPROBS:
        raise InvalidRequestError(f"top_logprobs must be between 0 and {MOST_TOP_LOGPROBS}")
    return top_logprobs if logprobs or (logprobs is None and top_logprobs) else None


def _images(images: list[str], field: str) -> tuple[bytes, ...]:
    return tuple(image_bytes(image, f"{field}[{i}]") for i, image in enumerate(images))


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
