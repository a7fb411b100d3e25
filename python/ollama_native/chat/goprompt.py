"""A conversation, or a gap to fill, put through a Go template in the way that Ollama does it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from ollama_native.chat.gotemplate import Template
from ollama_native.chat.legacy import render_turns
from ollama_native.chat.variables import messages_value, tools_value
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message


def render_chat(
    template: Template,
    messages: Sequence[Message],
    tools: Sequence[Mapping[str, Any]] = (),
    think: bool | str | None = None,
) -> str:
    merged = _merge(messages)
    if not template.mentions("Messages"):
        return render_turns(template, merged, _thinking(think))
    system = "\n\n".join(message.content for message in messages if message.role == "system")
    try:
        root = {"System": system, "Messages": messages_value(merged), "Tools": tools_value(tools), "Response": ""}
    except RecursionError:
        raise InvalidRequestError("a tool's schema or a tool call's arguments are nested too deeply") from None
    return template.render(root | _thinking(think))


def render_infill(template: Template, prompt: str, suffix: str, think: bool | str | None = None) -> str:
    return template.render({"Prompt": prompt, "Suffix": suffix, "Response": ""} | _thinking(think))


def _thinking(think: bool | str | None) -> dict[str, object]:
    level = think if isinstance(think, str) else "medium" if think else ""
    return {"Think": bool(think), "ThinkLevel": level, "IsThinkSet": think is not None}


def _merge(messages: Sequence[Message]) -> list[Message]:
    """Neighbours of one role become one message. Tool results stay apart, since each answers its own call."""
    merged: list[Message] = []
    for role, group in groupby(messages, key=lambda message: message.role):
        run = list(group)
        merged += run if role == "tool" or len(run) == 1 else [_join(run)]
    return merged


def _join(run: Sequence[Message]) -> Message:
    return replace(
        run[0],
        content="\n\n".join(message.content for message in run),
        thinking="\n\n".join(message.thinking for message in run if message.thinking),
        images=tuple(image for message in run for image in message.images),
        tool_calls=tuple(call for message in run for call in message.tool_calls),
    )
