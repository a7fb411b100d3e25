"""Qwen3.5, which thinks as Qwen3 does and calls as Qwen3-Coder does."""

from collections.abc import Sequence
from dataclasses import replace

from ollama_native.chat.layout import Tools
from ollama_native.chat.named import chatml, qwen3_coder
from ollama_native.chat.named.history import has_answer, split_prefill, thinking_and_content
from ollama_native.chat.reply.json_form import as_json
from ollama_native.chat.reply.keyed_calls import QWEN
from ollama_native.chat.reply.tagged import Tagged, Thinking
from ollama_native.request import Message, Think

PARSER = Tagged(Thinking(), QWEN, trims=True, calls_end_thinking=True)


def render(messages: Sequence[Message], tools: Tools, think: Think) -> str:
    thinks = think is not False

    def reply(message: Message, is_recent: bool) -> str:
        thinking, content = thinking_and_content(message)
        answer = qwen3_coder.answer(content, message.tool_calls)
        return chatml.thought(thinking.strip()) + answer if thinks and is_recent else answer

    finished, prefill = split_prefill([replace(message, content=message.content.strip()) for message in messages])
    if has_answer(prefill):
        opening = reply(prefill, True)
    else:
        opening = chatml.THINK + prefill.thinking.strip() if thinks else chatml.thought("")
    system, rest = chatml.split_system(finished)
    if tools:
        system = "\n\n".join(filter(None, [qwen3_coder.instructions(list(map(as_json, tools))), system]))
    head = "" if system is None else chatml.turn("system", system)
    return head + chatml.history(rest, reply) + chatml.ASSISTANT + opening
