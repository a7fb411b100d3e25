"""The messages of a chat completion's request."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, ToolCall
from ollama_native.server.fields import plain_role
from ollama_native.server.openai.values import image_for, tool_call
from ollama_native.server.turns import image_part, in_order
from ollama_native.wire.decoding import Also, Body, TextOrObject, items

_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_THINKING_PARTS = ("thinking", "reasoning")
# LangChain and LiteLLM leave these in a history that another provider wrote. `tool_calls` repeats the first.
_FOREIGN_PARTS = ("tool_call", "redacted_thinking")


def _as_url(image: object) -> object:
    return image.get("url") if isinstance(image, dict) else image


def _as_parts(content: object) -> object:
    parts = [content] if isinstance(content, str) else content
    return [{"text": part} if isinstance(part, str) else part for part in parts] if isinstance(parts, list) else parts


def _unless_blank(call: object) -> object:
    return None if isinstance(call, dict) and not any(call.values()) else call


class _Part(Body):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None
    thinking: str = ""
    reasoning: str = ""
    image_url: Annotated[str, BeforeValidator(_as_url), Also(dict[str, Any])] = ""

    def check(self, field: str) -> None:
        if self.type not in ("image_url", *_TEXT_PARTS, *_THINKING_PARTS, *_FOREIGN_PARTS):
            raise InvalidRequestError(f"{field}.type: {self.type!r:.60} parts are not supported; send text or images")
        if "type" not in self.model_fields_set and self.text is None:
            raise InvalidRequestError(f"{field}.type: field required")

    def translate(self, field: str) -> Message:
        if self.type == "image_url":
            return image_part(image_for(self.image_url, field))
        return Message("", self.text or self.refusal or "")


class _Function(Body):
    name: str
    arguments: TextOrObject = ""

    def translate(self, call_id: str, field: str) -> ToolCall:
        if not isinstance(self.arguments, str | dict):
            raise InvalidRequestError(f"{field}.arguments must be a JSON object, or one in a string")
        return tool_call(self.name, self.arguments, call_id, f"{field}.arguments")


class _ToolCall(Body):
    type: Literal["function", ""] = "function"
    id: str = ""
    function: _Function


class MessageBody(Body):
    role: Annotated[str, BeforeValidator(plain_role)]
    content: Annotated[list[_Part], BeforeValidator(_as_parts), Also(str)] = items()
    refusal: str = ""
    reasoning: str = ""
    reasoning_content: str = ""
    tool_calls: list[_ToolCall] = items()
    function_call: Annotated[_Function | None, BeforeValidator(_unless_blank)] = None
    name: str = ""
    tool_call_id: str = ""
    audio: Any = None

    def translate(self, field: str) -> Message:
        if self.audio is not None:
            raise InvalidRequestError(f"{field}.audio is not supported; send the transcript as content")
        parts = {f"{field}.content[{i}]": part for i, part in enumerate(self.content)}
        for place, part in parts.items():
            part.check(place)
        shown = [part.translate(at) for at, part in parts.items() if part.type in ("image_url", *_TEXT_PARTS)]
        content, image_offsets = in_order(shown, "\n")
        thoughts = (p.thinking or p.reasoning or p.text or "" for p in self.content if p.type in _THINKING_PARTS)
        return Message(
            role=self.role,
            content=content or self.refusal,
            thinking=self.reasoning or self.reasoning_content or "\n".join(thoughts),
            images=tuple(image for part in shown for image in part.images),
            image_offsets=image_offsets,
            tool_calls=self._calls(field),
            tool_name=self.name if self.role == "tool" else "",
            tool_call_id=self.tool_call_id,
        )

    def _calls(self, field: str) -> tuple[ToolCall, ...]:
        if self.function_call and not self.tool_calls:
            return (self.function_call.translate("", f"{field}.function_call"),)
        calls = enumerate(self.tool_calls)
        return tuple(call.function.translate(call.id, f"{field}.tool_calls[{i}].function") for i, call in calls)
