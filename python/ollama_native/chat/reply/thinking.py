"""The tags around a model's thinking, and where a prompt leaves it."""

from dataclasses import dataclass
from enum import Enum, auto

from ollama_native.chat.reply.syntax import Expected

BEFORE_TEXT = "\n\n"
"""Between the thinking and a format of plain text. Padding of any length could not be told from the format's own."""


class Start(Enum):
    """Where a reply starts."""

    UNDECIDED = auto()
    """The model may open its thinking."""
    OPENED = auto()
    THINKING = auto()
    """In the middle of it, so a space is not padding."""
    CLOSED = auto()
    ANSWER = auto()
    """In the middle of it, or the model does not think."""


@dataclass(frozen=True)
class Thinking:
    opening: str = "<think>"
    closing: str = "</think>"

    def start(self, expected: Expected) -> Start:
        end = expected.prompt.rstrip()
        if end.endswith(self.opening):
            return Start.OPENED
        if end.endswith(self.closing):
            return Start.CLOSED
        prefill = expected.prefill
        if prefill and (content := prefill.content.strip()) and end.endswith(content):
            return Start.THINKING if content.startswith(self.opening) and self.closing not in content else Start.ANSWER
        if prefill and (thinking := prefill.thinking.strip()) and end.endswith(thinking):
            return Start.THINKING
        return Start.UNDECIDED
