"""How one family of models is spoken to, and how it replies."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ollama_native.chat.reply.syntax import Syntax
from ollama_native.request import Message, Think

Piece: TypeAlias = tuple[str, bool]
"""Text, and whether it is literal. A special token that starts in a literal piece stays text."""
Tools: TypeAlias = Sequence[Mapping[str, Any]]
"""In Ollama's shape, each with `type`, and a `function` that has a `name`."""
Renderer: TypeAlias = Callable[[Sequence[Message], Tools, Think], str]
"""The prompt, which ends where the model is to go on. A last message of the assistant is left open."""
PieceRenderer: TypeAlias = Callable[[Sequence[Message], Tools, Think], list[Piece]]


@dataclass(frozen=True)
class Layout:
    render: PieceRenderer
    syntax: Syntax
    takes_tools: bool = False
    thinks: bool = False


def text_of(pieces: Iterable[Piece]) -> str:
    return "".join(text for text, _ in pieces)
