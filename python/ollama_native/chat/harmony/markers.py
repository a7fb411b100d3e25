"""The markers of a message, and the point among them at which a reply begins."""

from typing import Literal

from ollama_native.chat.reply.syntax import Expected

START = "<|start|>"
CHANNEL = "<|channel|>"
CONSTRAIN = "<|constrain|>"
MESSAGE = "<|message|>"
END = "<|end|>"
CALL = "<|call|>"

ASSISTANT = f"{START}assistant"
ANALYSIS = f"{CHANNEL}analysis{MESSAGE}"
COMMENTARY = f"{CHANNEL}commentary{MESSAGE}"
FINAL = f"{CHANNEL}final{MESSAGE}"


def beginning(expected: Expected) -> Literal["header", "thinking", "content"]:
    """What the prompt leaves open."""
    prompt = expected.prompt
    if expected.prefill is None:
        return "content" if prompt.endswith(FINAL) else "header"
    if prompt.endswith(ASSISTANT):
        return "header"
    return "thinking" if prompt.rfind(ANALYSIS) > prompt.rfind(FINAL) else "content"
