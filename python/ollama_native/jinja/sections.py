"""Keyed calls that stand together between one pair of tags, as MiniMax-M2's do."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ollama_native.chat.reply.cursor import Steps
from ollama_native.chat.reply.keyed_calls import KeyedCalls
from ollama_native.chat.reply.keyed_reader import KeyedReader
from ollama_native.chat.reply.syntax import CallReader, Outcome, Tool
from ollama_native.request import ToolCall
from ollama_native.rules import SPACE, Repeat, Rule, series


@dataclass(frozen=True)
class Section:
    """A `Calls`."""

    opening: str
    calls: KeyedCalls
    closing: str
    anywhere = True

    def trigger(self, tools: Sequence[Tool]) -> str:
        return re.escape(self.opening)

    def rule(self, tools: Sequence[Tool], *, parallel: bool) -> Rule:
        call = series(self.calls.rule(tools, parallel=False), SPACE)
        return series(self.opening, SPACE, Repeat(call, 1, None if parallel else 1), self.closing)

    def reader(self, tools: Sequence[Tool]) -> CallReader:
        return _Reader(self, tools)


class _Reader(KeyedReader):
    """Where a section breaks, the calls before that place stand and the rest is content."""

    def __init__(self, section: Section, tools: Sequence[Tool]) -> None:
        super().__init__(section.calls, tools)
        self._section = section

    def _read(self) -> Steps[Outcome]:
        cursor, calls, end = self._cursor, list[ToolCall](), 0
        yield from cursor.take([self._section.opening])
        while (yield from self._words([self._form.opening])):
            if not (call := (yield from self._call())):
                return Outcome(tuple(calls), cursor.since(end), cursor.unread())
            calls.append(call)
            end = cursor.mark()
        if calls and (yield from self._words([self._section.closing])):
            end = cursor.mark()
        return Outcome(tuple(calls), cursor.since(end), cursor.unread())
