"""Calls in a shape that only upstream can parse. It gets the text of a call, and nothing else of the reply."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from ollama_native.chat.reply.cursor import decode
from ollama_native.chat.reply.syntax import CallReader, Outcome, Tool
from ollama_native.errors import InvalidRequestError
from ollama_native.jinja.outline import Outliner
from ollama_native.jinja.rendering import Rendering
from ollama_native.native import core
from ollama_native.request import ToolCall
from ollama_native.rules import Rule

_ANY_KEYS = {"type": "object", "additionalProperties": True}


class Grammar(Protocol):
    def rule(self, tools: Sequence[Tool], *, parallel: bool) -> Rule: ...


@dataclass(frozen=True)
class UpstreamCalls:
    """A `Calls`."""

    rendering: Rendering
    lead: str
    """What upstream's parser wants before a call, such as the end of the thinking."""
    opening: str
    closing: str
    """Ends a call, and may also occur inside one."""
    header: str
    """The text from the opening up to the name."""
    grammar: Grammar | None
    anywhere = True

    def trigger(self, tools: Sequence[Tool]) -> str:
        return re.escape(self.opening if self.opening.endswith(">") else self.header)

    def rule(self, tools: Sequence[Tool], *, parallel: bool) -> Rule:
        assert self.grammar
        return self.grammar.rule(tools, parallel=parallel)

    def reader(self, tools: Sequence[Tool]) -> CallReader:
        return _Reader(self, Parser(self.rendering, self.lead, tools))


class Parser:
    """Never raises."""

    def __init__(self, rendering: Rendering, lead: str, tools: Sequence[Tool]) -> None:
        self._lead = lead
        self._names = {tool.name for tool in tools}
        self._formats = _formats(rendering, json.dumps({tool.name: tool.parameters for tool in tools}))

    def calls(self, text: str) -> tuple[ToolCall, ...]:
        """Empty unless all of the text is whole calls to known tools."""
        for reply in self._replies(text, partial=False):
            if reply.calls and not (reply.unread_bytes or reply.content.strip()):
                with suppress(ValueError):
                    calls = tuple(ToolCall(name, decode(arguments)) for name, arguments in reply.calls)
                    if all(call.name in self._names and isinstance(call.arguments, dict) for call in calls):
                        return calls
        return ()

    def may_go_on(self, text: str) -> bool:
        """Whether more text could make this a call."""
        return any(reply.wants_more and not reply.content.strip() for reply in self._replies(text, partial=True))

    def _replies(self, text: str, *, partial: bool) -> Iterator[core.ChatReply]:
        for format in self._formats:
            # Upstream refuses what is nested too deeply.
            with suppress(RuntimeError, ValueError):
                yield format.parse(self._lead + text, partial=partial)


@lru_cache(maxsize=16)
def _formats(rendering: Rendering, schemas: str) -> list[core.ChatFormat]:
    """Upstream needs the arguments' types to read most shapes. Where it does not, it takes any order without them."""
    outlines = {name: Outliner(schema).outline for name, schema in json.loads(schemas).items()}
    formats = []
    for each in (outlines, dict.fromkeys(outlines, _ANY_KEYS)):
        with suppress(InvalidRequestError):
            formats.append(rendering.format(each))
    return formats


class _Reader:
    """Upstream reads from the start each time, so it is asked only at a closing, and when the text has doubled."""

    def __init__(self, form: UpstreamCalls, parser: Parser) -> None:
        self._form = form
        self._parser = parser
        self._pieces: list[str] = []
        self._length = 0
        self._next_check = 2 * len(form.opening)
        self._end = ""
        """Too short to hold a closing."""

    def feed(self, text: str) -> Outcome | None:
        closing, window = self._form.closing, self._end + text
        self._pieces.append(text)
        self._length += len(text)
        self._end = window[max(len(window) - len(closing) + 1, 0) :]
        for found in re.finditer(re.escape(closing), window):
            whole, end = "".join(self._pieces), self._length - len(window) + found.end()
            if calls := self._parser.calls(whole[:end]):
                return Outcome(calls, rest=whole[end:])
            if not self._parser.may_go_on(whole[:end]):
                return self._given_up()
        if self._length < self._next_check:
            return None
        self._next_check = 2 * self._length
        return None if self._parser.may_go_on("".join(self._pieces)) else self._given_up()

    def finish(self) -> Outcome:
        text = "".join(self._pieces)
        return Outcome(text=text) if self._parser.may_go_on(text) else self._given_up()

    def _given_up(self) -> Outcome:
        """All after the opening is read again, so it makes no difference how soon the fault was seen."""
        return Outcome(text=self._form.opening, rest="".join(self._pieces)[len(self._form.opening) :])
