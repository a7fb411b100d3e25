"""Tools for a chat model whose template has no place for them. They are written into its ordinary messages."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from ollama_native.chat.layout import Layout, Piece, Tools
from ollama_native.chat.reply.json_calls import LISTED
from ollama_native.chat.reply.json_form import as_json
from ollama_native.chat.reply.tagged import Tagged
from ollama_native.request import Message, Think

# Without the example, a small model either never calls, or calls again instead of answering.
_INSTRUCTIONS = """\
You are a helpful assistant who can call these functions:
<tools>{tools}</tools>

An exchange with a function goes like this.
user: Is it raining?
assistant: <tool_call>[{{"name": "function_name", "arguments": {{"argument_name": "value"}}}}]</tool_call>
user: <tool_response>no rain</tool_response>
assistant: No, it is not raining.

When no function is needed, just answer."""


def with_tools(layout: Layout) -> Layout:
    def render(messages: Sequence[Message], tools: Tools, think: Think) -> list[Piece]:
        return layout.render(_instructed(_as_plain(messages), tools), (), think)

    syntax = replace(layout.syntax if isinstance(layout.syntax, Tagged) else Tagged(), calls=LISTED)
    return replace(layout, render=render, syntax=syntax, takes_tools=True)


def _instructed(messages: list[Message], tools: Tools) -> list[Message]:
    if not tools:
        return messages
    instructions = _INSTRUCTIONS.format(tools=as_json(list(tools)))
    if messages and messages[0].role == "system":
        return [replace(messages[0], content=f"{messages[0].content}\n\n{instructions}"), *messages[1:]]
    return [Message("system", instructions), *messages]


def _as_plain(messages: Sequence[Message]) -> list[Message]:
    """Results become the user's. They join the user's next words, since many templates want roles to take turns."""
    plain: list[Message] = []
    for is_asking, group in groupby(messages, key=lambda message: message.role in ("user", "tool")):
        run = list(group)
        if is_asking and any(message.role == "tool" for message in run):
            images = tuple(image for message in run for image in message.images)
            plain.append(Message("user", "\n".join(map(_said, run)), images=images))
        else:
            plain += [replace(message, content=_said(message), tool_calls=()) for message in run]
    return plain


def _said(message: Message) -> str:
    if message.role == "tool":
        return f"<tool_response>{message.content}</tool_response>"
    if calls := [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]:
        return f"{message.content}\n<tool_call>{as_json(calls)}</tool_call>".removeprefix("\n")
    return message.content
