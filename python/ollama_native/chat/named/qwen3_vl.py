"""Qwen3-VL, which speaks as Qwen3 does, but has one model that always thinks and one that never does."""

from collections.abc import Sequence

from ollama_native.chat.layout import Tools
from ollama_native.chat.named import chatml, qwen3
from ollama_native.request import Message, Think


def render_instruct(messages: Sequence[Message], tools: Tools, think: Think) -> str:
    return render_thinking(messages, tools, bool(think))


def render_thinking(messages: Sequence[Message], tools: Tools, think: Think) -> str:
    thinks = think is not False
    return qwen3.prompt(messages, tools, chatml.THINK if thinks else "", thinks=thinks, replays=thinks)
