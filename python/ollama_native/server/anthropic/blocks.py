"""The content blocks of Anthropic's messages. Each translates to a part of a `Message`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, ToolCall
from ollama_native.server.fields import by_type, text_is_one
from ollama_native.server.turns import combined, image_part, paragraphs
from ollama_native.wire.decoding import Also, Body, items
from ollama_native.wire.images import image_bytes

SIGNATURE = "plain:"
"""Some clients drop thinking that has no signature. Thinking that is not to be displayed follows this one."""


class _Block(Body):
    """As it stands, a block of a type that we do not know."""

    type: str

    def translate(self, field: str, warnings: list[str]) -> Message:
        warnings.append(f'blocks of type "{self.type:.60}" were left out of the prompt')
        return Message("")


Blocks = Annotated[
    list[Annotated[_Block, by_type(lambda: _KINDS, _Block)]],
    Field(fail_fast=True),
    text_is_one("text", type="text"),
    Also(str),
]


def parts(blocks: Sequence[_Block], field: str, warnings: list[str]) -> list[Message]:
    """Only a tool's result has a role."""
    return [block.translate(f"{field}[{i}]", warnings) for i, block in enumerate(blocks)]


class _Text(_Block):
    text: str = ""

    def translate(self, field: str, warnings: list[str]) -> Message:
        return Message("", self.text)


class _Source(Body):
    type: str
    data: str = ""
    content: Blocks = items()


class _Image(_Block):
    source: _Source

    def translate(self, field: str, warnings: list[str]) -> Message:
        if self.source.type != "base64":
            raise InvalidRequestError(f'{field}.source.type: images are not fetched; send a source of type "base64"')
        return image_part(image_bytes(self.source.data, f"{field}.source.data"))


class _Document(_Block):
    source: _Source
    title: str = ""
    context: str = ""

    def translate(self, field: str, warnings: list[str]) -> Message:
        if self.source.type not in ("text", "content"):
            raise InvalidRequestError(
                f'{field}.source.type: PDFs, URLs and files are not supported; send the text in a source of type "text"'
            )
        head = Message("", paragraphs(self.title, self.context, self.source.data))
        return combined("", [head, *parts(self.source.content, f"{field}.source.content", warnings)])


class _SearchResult(_Block):
    title: str = ""
    source: str = ""
    content: Blocks = items()

    def translate(self, field: str, warnings: list[str]) -> Message:
        head = Message("", paragraphs(self.title, self.source))
        return combined("", [head, *parts(self.content, f"{field}.content", warnings)])


class _Thinking(_Block):
    """Redacted thinking too, which has neither field: only Anthropic can read it."""

    thinking: str = ""
    signature: str = ""

    def translate(self, field: str, warnings: list[str]) -> Message:
        omitted = self.signature.removeprefix(SIGNATURE) if self.signature.startswith(SIGNATURE) else ""
        return Message("", thinking=self.thinking or omitted)


class _ToolUse(_Block):
    id: str
    name: str
    input: dict[str, Any] = Field(default_factory=dict)

    def translate(self, field: str, warnings: list[str]) -> Message:
        return Message("", tool_calls=(ToolCall(self.name, self.input, self.id),))


class _ToolResult(_Block):
    tool_use_id: str
    content: Blocks = items()
    is_error: bool = False
    status: str = ""

    def translate(self, field: str, warnings: list[str]) -> Message:
        result = combined("tool", parts(self.content, f"{field}.content", warnings))
        # No template has a place for a failure but the text.
        lead = "Error: " if self.is_error or self.status == "failed" else ""
        offsets = tuple(len(lead) + offset for offset in result.image_offsets)
        return replace(result, content=lead + result.content, image_offsets=offsets, tool_call_id=self.tool_use_id)


class _ToolReference(_Block):
    """What a client's search for tools finds. The prompt already shows every tool, deferred or not."""

    tool_name: str

    def translate(self, field: str, warnings: list[str]) -> Message:
        return Message("", f"The tool {self.tool_name} is available.")


_KINDS: dict[str, type[_Block]] = {
    "text": _Text,
    "image": _Image,
    "document": _Document,
    "search_result": _SearchResult,
    "thinking": _Thinking,
    "redacted_thinking": _Thinking,
    "tool_use": _ToolUse,
    "tool_result": _ToolResult,
    "tool_reference": _ToolReference,
}
