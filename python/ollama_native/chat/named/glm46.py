"""GLM-4.6, which opens its thinking itself, unless the user ends with `/nothink`."""

from collections.abc import Sequence
from dataclasses import replace

from ollama_native.chat.layout import Tools
from ollama_native.chat.named import glm
from ollama_native.chat.named.history import has_answer, split_prefill, thinking_and_content
from ollama_native.chat.reply.keyed_calls import GLM_LINES
from ollama_native.chat.reply.tagged import Tagged, Thinking
from ollama_native.request import Message, Think

PARSER = Tagged(Thinking(), GLM_LINES, trims=True)


def render(messages: Sequence[Message], tools: Tools, think: Think) -> str:
    finished, prefill = split_prefill(list(map(_without_thinking, messages)) if think is False else messages)
    last_user = max((index for index, message in enumerate(finished) if message.role == "user"), default=-1)
    if has_answer(prefill):
        opening = _reply(prefill, True)
    elif think is False:
        opening = "\n<think></think>"
    else:
        opening = f"\n<think>{prefill.thinking.strip()}" if prefill.thinking else ""
    history = glm.history(finished, lambda message, index: _reply(message, index > last_user), "\n")
    return glm.head(tools, GLM_LINES, "\n") + history + opening


def _without_thinking(message: Message) -> Message:
    if message.role != "user":
        return message
    return replace(message, content=message.content.removesuffix("/nothink") + "/nothink")


def _reply(message: Message, is_recent: bool) -> str:
    thinking, content = thinking_and_content(message)
    thought = f"<think>{thinking.strip() if is_recent else ''}</think>"
    return "".join(
        f"\n{part}" for part in [thought, content.strip(), *map(GLM_LINES.write, message.tool_calls)] if part
    )
