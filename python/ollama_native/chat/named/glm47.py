"""GLM-4.7, which keeps the thinking of every turn."""

from collections.abc import Sequence

from ollama_native.chat.layout import Tools
from ollama_native.chat.named import glm
from ollama_native.chat.named.history import has_answer, split_prefill, thinking_and_content
from ollama_native.chat.reply.keyed_calls import GLM
from ollama_native.chat.reply.tagged import Tagged, Thinking
from ollama_native.request import Message, Think

PARSER = Tagged(Thinking(), GLM, trims=True)


def render(messages: Sequence[Message], tools: Tools, think: Think) -> str:
    finished, prefill = split_prefill(messages)
    if has_answer(prefill):
        opening = _reply(prefill)
    else:
        opening = "</think>" if think is False else f"<think>{prefill.thinking.strip()}"
    return glm.head(tools, GLM, "") + glm.history(finished, lambda message, _: _reply(message), "") + opening


def _reply(message: Message) -> str:
    thinking, content = thinking_and_content(message)
    opened = f"<think>{thinking.strip()}" if thinking.strip("\n") else ""
    return "".join([opened, "</think>", content.strip(), *map(GLM.write, message.tool_calls)])
