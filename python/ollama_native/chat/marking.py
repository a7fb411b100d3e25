"""Keeps what users and tools wrote literal, through a renderer that knows nothing of that, or loses track of it.

A mark is put inside each special token's text in it, and taken out of the prompt again. All else reaches the renderer
as it is, so a template can still compare, cut and escape it.
"""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ollama_native.chat.layout import Piece, PieceRenderer, Renderer, Tools, text_of
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, Think

_FIRST_MARK = 0xF0000
"""Of a private plane, which has no case, is no space, and needs no escape in JSON."""
_MAY_BE_MARK = re.compile(r"[\U000f0000-\U0010ffff]|\\udb..\\ud...|\\U00......")


def keeping_literal(render: PieceRenderer, special: re.Pattern[str]) -> PieceRenderer:
    """`special` finds the texts of special tokens."""

    def render_pieces(messages: Sequence[Message], tools: Tools, think: Think) -> list[Piece]:
        plain = render(messages, tools, think)
        used = set(_MAY_BE_MARK.findall(text_of(plain)))
        marks = map(chr, range(_FIRST_MARK, sys.maxunicode + 1))
        if not (mark := next((each for each in marks if used.isdisjoint(_spellings(each))), "")):
            raise InvalidRequestError("the messages hold every character of Unicode's private planes; leave one out")
        marker = _Marker(special, mark)
        try:
            marked = list(marker.messages(messages)), marker.value(tools)
        except RecursionError:
            raise InvalidRequestError("a tool's schema or a tool call's arguments are nested too deeply") from None
        if not marker.has_marked:
            return plain
        return [part for piece in render(*marked, think) for part in _unmarked(*piece, mark)]

    return render_pieces


def as_written(render: Renderer) -> PieceRenderer:
    """With nothing literal."""
    return lambda messages, tools, think: [(render(messages, tools, think), False)]


class _Marker:
    def __init__(self, special: re.Pattern[str], mark: str) -> None:
        self.has_marked = False
        self._special = special
        self._mark = mark

    def messages(self, messages: Sequence[Message]) -> Iterator[Message]:
        """Tokens count only in the content of the system and of the assistant, unless that may be quoting one."""
        met: set[str] = set()
        for message in messages:
            content = message.content
            if message.role == "assistant":
                content = self._special.sub(lambda token: self._token(token) if token[0] in met else token[0], content)
            elif message.role != "system":
                met.update(self._special.findall(content))
                content = self.value(content)
            calls = tuple(replace(call, **self.value(vars(call))) for call in message.tool_calls)
            texts = {name: self.value(getattr(message, name)) for name in ("thinking", "tool_name", "tool_call_id")}
            yield replace(message, content=content, tool_calls=calls, **texts)

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._special.sub(self._token, value)
        if isinstance(value, Mapping):
            return {self.value(key): self.value(inner) for key, inner in value.items()}
        return list(map(self.value, value)) if isinstance(value, list | tuple) else value

    def _token(self, token: re.Match[str]) -> str:
        self.has_marked = True
        return f"{token[0][0]}{self._mark}{token[0][1:]}"


def _spellings(mark: str) -> tuple[str, ...]:
    """A template may escape it all the same, as JSON or as Go's `%q` does."""
    return mark, json.dumps(mark)[1:-1], ascii(mark)[1:-1]


def _unmarked(text: str, literal: bool, mark: str) -> list[Piece]:
    *cut, last = re.split("|".join(map(re.escape, _spellings(mark))), text)
    return [*(piece for each in cut for piece in [(each[:-1], literal), (each[-1:], True)]), (last, literal)]
