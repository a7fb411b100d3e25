"""The items of a response's input. Each translates to a part of a `Message`."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, ToolCall
from ollama_native.server.fields import Role, by_type, text_is_one
from ollama_native.server.openai.values import image_for, tool_call
from ollama_native.server.responses.tools import CUSTOM_INPUT, Tool, qualified
from ollama_native.server.turns import combined, image_part, paragraphs
from ollama_native.wire.decoding import Also, Body, items

STATELESS = "this server keeps no responses, so send the whole conversation in input, with store set to false"

# Our `encrypted_content` is plain text. OpenAI's, in a conversation that began there, is a Fernet token.
_ENCRYPTED = "gAAAAA"


class _Part(Body):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: str = ""

    def translate(self, field: str) -> Message:
        if self.type in ("input_text", "output_text", "text", "refusal"):
            return Message("", self.text or self.refusal)
        if self.type == "input_image":
            return image_part(image_for(self.image_url, f"{field}.image_url"))
        if self.type == "input_file":
            raise InvalidRequestError(f"{field}: file inputs are not currently supported; send the text as input_text")
        raise InvalidRequestError(f'{field}: unknown content type: "{self.type:.60}"; send input_text or input_image')


_Parts = Annotated[list[_Part], Field(fail_fast=True), text_is_one("text", type="input_text"), Also(str)]


def _joined(role: str, parts: list[_Part], field: str) -> Message:
    return combined(role, [part.translate(f"{field}[{i}]") for i, part in enumerate(parts)])


class _Item(Body):
    """As it stands, an item of a type that we do not take."""

    type: str = ""

    def translate(self, field: str) -> Message | None:
        if self.type == "item_reference":
            raise InvalidRequestError(f"{field}: item_reference is not supported; {STATELESS}")
        raise InvalidRequestError(
            f'{field}: unknown input item type: "{self.type:.60}"; send messages, calls and outputs'
        )


class _Message(_Item):
    role: Role
    content: _Parts = items()

    def translate(self, field: str) -> Message:
        return _joined(self.role, self.content, f"{field}.content")


class _Reasoning(_Item):
    content: _Parts = items()
    summary: _Parts = items()
    encrypted_content: str = ""

    def translate(self, field: str) -> Message | None:
        plain = "" if self.encrypted_content.startswith(_ENCRYPTED) else self.encrypted_content
        thinking = paragraphs(*(part.text for part in self.content)) or plain
        thinking = thinking or paragraphs(*(part.text for part in self.summary))
        return Message("assistant", thinking=thinking) if thinking else None


class _Call(_Item):
    call_id: str = ""
    name: str
    namespace: str = ""
    arguments: str = ""
    input: str = ""

    def translate(self, field: str) -> Message:
        name = qualified(self.namespace, self.name)
        if self.type == "custom_tool_call":
            call = ToolCall(name, {CUSTOM_INPUT: self.input}, self.call_id)
        else:
            call = tool_call(name, self.arguments, self.call_id, f"{field}.arguments")
        return Message("assistant", tool_calls=(call,))


class _Output(_Item):
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    output: _Parts = items()

    def translate(self, field: str) -> Message:
        result = _joined("tool", self.output, f"{field}.output")
        return replace(result, tool_name=self.name and qualified(self.namespace, self.name), tool_call_id=self.call_id)


class AdditionalTools(_Item):
    tools: list[Tool] = items()

    def translate(self, field: str) -> None:
        """They join the request's tools."""


_KINDS: dict[str, type[_Item]] = {
    "": _Message,
    "message": _Message,
    "reasoning": _Reasoning,
    "function_call": _Call,
    "custom_tool_call": _Call,
    "function_call_output": _Output,
    "custom_tool_call_output": _Output,
    "additional_tools": AdditionalTools,
}

Items = Annotated[
    list[Annotated[_Item, by_type(lambda: _KINDS, _Item)]],
    Field(fail_fast=True),
    text_is_one("content", role="user"),
    Also(str),
]
