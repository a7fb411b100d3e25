"""The bodies of OpenAI's requests, and their translation."""

import json
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ollama_native import options
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, Request, ToolCall, check_format
from ollama_native.wire.bodies import EmbedBody, RerankBody, alternatives
from ollama_native.wire.calls import Call
from ollama_native.wire.decoding import Body, check_values, image_bytes, items

_EFFORTS: dict[str, bool | str] = {
    "none": False,
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "max",
    "ultra": "max",
    "max": "max",
}
_SAMPLING = {"temperature", "top_p", "seed", "stop", "frequency_penalty", "presence_penalty", "logit_bias"}
_TokenLimit = Annotated[int, Field(ge=-1, lt=2**31)]


class _ImageUrl(Body):
    url: str


class _Part(Body):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: Annotated[_ImageUrl | None, BeforeValidator(lambda v: {"url": v} if isinstance(v, str) else v)] = None

    def image(self, field: str) -> bytes:
        if not self.image_url or not self.image_url.url.startswith("data:"):
            raise InvalidRequestError(f"{field}: image URLs are not supported, please use base64 encoded data instead")
        return image_bytes(self.image_url.url, field)


class _Function(Body):
    name: str
    arguments: str = ""


class _ToolCall(Body):
    id: str = ""
    function: _Function

    def translate(self, field: str) -> ToolCall:
        try:
            arguments = json.loads(self.function.arguments or "{}")
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            raise InvalidRequestError(f"{field}: invalid tool call arguments; they must be a JSON object in a string")
        check_values(arguments, (field,))
        return ToolCall(self.function.name, arguments, self.id)


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Message(Body):
    role: str
    content: Annotated[list[_Part], BeforeValidator(_as_parts)] = items()
    reasoning: str = ""
    tool_calls: list[_ToolCall] = items()
    name: str = ""
    tool_call_id: str = ""

    def translate(self, field: str, tool_names: dict[str, str]) -> Message:
        role = self.role.lower()
        return Message(
            role="system" if role == "developer" else role,
            content="\n".join(part.text for part in self.content if part.type == "text"),
            thinking=self.reasoning,
            images=tuple(p.image(f"{field}.content[{i}]") for i, p in enumerate(self.content) if p.type != "text"),
            tool_calls=tuple(call.translate(f"{field}.tool_calls[{i}]") for i, call in enumerate(self.tool_calls)),
            tool_name=(self.name or tool_names.get(self.tool_call_id, "")) if role == "tool" else "",
            tool_call_id=self.tool_call_id,
        )


class _JsonSchema(Body):
    value: dict[str, Any] = Field(alias="schema")


class _ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _JsonSchema | None = None

    def translate(self) -> str | dict[str, Any] | None:
        if self.type != "json_schema":
            if self.json_schema:
                raise InvalidRequestError('response_format.type must be "json_schema" when a json_schema is given')
            return "json" if self.type == "json_object" else None
        if self.json_schema is None:
            raise InvalidRequestError("response_format.json_schema: field required")
        return check_format(self.json_schema.value)


class _Reasoning(Body):
    effort: str = ""


class _StreamOptions(Body):
    include_usage: bool = False


class CompletionBody(Body):
    model: str = Field(min_length=1)
    messages: list[_Message] = items(min_length=1)
    stream: bool = False
    stream_options: _StreamOptions | None = None
    max_tokens: _TokenLimit | None = None
    max_completion_tokens: _TokenLimit | None = None
    logprobs: bool | None = None
    top_logprobs: int = 0
    response_format: _ResponseFormat | None = None
    reasoning_effort: str = ""
    reasoning: _Reasoning | None = None
    tools: list[dict[str, Any]] = items()
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    n: int = 1
    modalities: list[str] = items()
    functions: list[Any] = items()
    audio: Any = None
    web_search_options: Any = None
    # `options.check` judges these. OpenAI's defaults for the first two override a Modelfile's, as they do in Ollama.
    temperature: Any = 1.0
    top_p: Any = 1.0
    seed: Any = None
    stop: Any = None
    frequency_penalty: Any = None
    presence_penalty: Any = None
    logit_bias: Any = None

    def call(self) -> Call:
        self._refuse_the_unsupported()
        limit = self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens
        tool_names = {call.id: call.function.name for message in self.messages for call in message.tool_calls}
        request = Request(
            messages=tuple(m.translate(f"messages[{i}]", tool_names) for i, m in enumerate(self.messages)),
            tools=() if self.tool_choice == "none" else tuple(self.tools),
            format=self.response_format.translate() if self.response_format else None,
            think=self._think(),
            options=options.check({"num_predict": limit, **{name: getattr(self, name) for name in _SAMPLING}}),
            top_logprobs=alternatives(self.logprobs, self.top_logprobs),
        )
        return Call(self.model, request, request.options, stream=self.stream)

    def _refuse_the_unsupported(self) -> None:
        refusals = (
            (self.n != 1, "n must be 1; for several replies, send several requests at once"),
            (self.tool_choice not in ("auto", "none"), 'tool_choice must be "auto" or "none"'),
            (self.tools and not self.parallel_tool_calls, "parallel_tool_calls cannot be turned off"),
            (self.functions, "functions is not supported; use tools"),
            (set(self.modalities) - {"text"}, 'modalities must be ["text"]'),
            (self.audio is not None, "audio is not supported"),
            (self.web_search_options is not None, "web_search_options is not supported"),
        )
        for applies, message in refusals:
            if applies:
                raise InvalidRequestError(message)

    def _think(self) -> bool | str | None:
        effort = (self.reasoning.effort if self.reasoning else "") or self.reasoning_effort
        if effort and effort not in _EFFORTS:
            raise InvalidRequestError(f"reasoning_effort must be one of {', '.join(_EFFORTS)}, not {effort!r:.60}")
        return _EFFORTS.get(effort)


class EmbeddingsBody(Body):
    model: str = Field(min_length=1)
    input: Any = ""
    dimensions: int = Field(0, ge=0)
    encoding_format: Literal["float", "base64"] = "float"

    def call(self) -> Call:
        call = EmbedBody(model=self.model, input=self.input, dimensions=self.dimensions).call()
        if call.request is None:
            raise InvalidRequestError("invalid input: input must not be empty")
        return call


class RankingBody(RerankBody):
    """Of `/v1/rerank`. Jina's clients expect the documents back, and the others ignore them."""

    return_documents: bool = True
    rank_fields: list[Literal["text"]] = items()
