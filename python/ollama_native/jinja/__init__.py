"""Chats through the Jinja template in a weights file."""

import json
from collections.abc import Sequence
from functools import cached_property

from ollama_native.chat.layout import Layout
from ollama_native.chat.reply.tagged import Tagged
from ollama_native.errors import InvalidRequestError
from ollama_native.native import core
from ollama_native.request import Message


class JinjaTemplate:
    """Parsed at its first use, so that a model whose template is broken can still run raw or with a Go template."""

    def __init__(self, model: core.Model, source: str) -> None:
        self._model = model
        self.source = source

    def __call__(self, messages: Sequence[Message], think: bool | str | None) -> list[tuple[str, bool]]:
        document = _utf8(json.dumps([_as_openai(message) for message in messages], ensure_ascii=False))
        prefill = bool(messages) and messages[-1].role == "assistant"
        try:
            return self._native.render(document, prefill=prefill, thinking=bool(think))
        except (RuntimeError, ValueError) as error:
            raise InvalidRequestError(f"the model's chat template failed: {' '.join(str(error).split())}") from None

    def layout(self) -> Layout:
        return Layout(lambda messages, tools, think: self(messages, think), Tagged())

    @cached_property
    def _native(self) -> core.ChatTemplate:
        return core.ChatTemplate(self._model, self.source)


def _utf8(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidRequestError(f"the text is not valid Unicode: it holds {text[error.start]!a}") from None
    return text


def _as_openai(message: Message) -> dict[str, object]:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json.dumps(call.arguments)}}
        for call in message.tool_calls
    ]
    optional = {
        "reasoning_content": message.thinking,
        "tool_calls": calls,
        "name": message.tool_name,
        "tool_call_id": message.tool_call_id,
    }
    return {"role": message.role, "content": message.content} | {key: value for key, value in optional.items() if value}
