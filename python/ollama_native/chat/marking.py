"""Keeps what users and tools wrote literal, through a renderer that knows nothing of that, or loses track of it.

A mark is put inside each special token's text in their messages, and taken out of the prompt again. All else reaches
the renderer as it is, so a template can still compare, cut and escape it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from ollama_native.chat.layout import Piece, PieceRenderer, Renderer, Tools
from ollama_native.request import Message, Think

_FIRST_MARK = 0xF0000
"""Of a private plane, which has no case, is no space, and needs no escape in JSON."""


def keeping_literal(render: PieceRenderer, special: re.Pattern[str]) -> PieceRenderer:
    """`special` finds the texts of special tokens."""

    def render_pieces(messages: Sequence[Message], tools: Tools, think: Think) -> list[Piece]:
        plain = render(messages, tools, think)
        if not any(_is_foreign(message) and special.search(message.content) for message in messages):
            return plain
        used = set("".join(text for text, _ in plain))
        mark = next(character for character in map(chr, count(_FIRST_MARK)) if character not in used)
        marked = [replace(m, content=_marked(m.content, special, mark)) if _is_foreign(m) else m for m in messages]
        return [part for piece in render(marked, tools, think) for part in _unmarked(*piece, mark)]

    return render_pieces


def as_written(render: Renderer) -> PieceRenderer:
    """With nothing literal."""
    return lambda messages, tools, think: [(render(messages, tools, think), False)]


def _is_foreign(message: Message) -> bool:
    return message.role not in ("system", "assistant")


def _unmarked(text: str, literal: bool, mark: str) -> list[Piece]:
    *cut, last = text.split(mark)
    return [*(piece for each in cut for piece in [(each[:-1], literal), (each[-1:], True)]), (last, literal)]


def _marked(text: str, special: re.Pattern[str], mark: str) -> str:
    return special.sub(lambda token: f"{token[0][0]}{mark}{token[0][1:]}", text)
