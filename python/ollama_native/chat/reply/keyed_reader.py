"""Reads a call whose arguments are written key by key, and gives each value the type that its tool declares."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ollama_native.chat.reply.cursor import Steps, decode
from ollama_native.chat.reply.keyed_form import KeyedForm
from ollama_native.chat.reply.parameters import Parameters, takes_anything
from ollama_native.chat.reply.stepped import SteppedReader
from ollama_native.chat.reply.syntax import Outcome, Tool
from ollama_native.request import ToolCall
from ollama_native.schemas import TYPES, type_name

_TAG = re.compile(r"<[^<>\s]*>?|[^<\s]+")
_WORDS = {"true": True, "false": False, "null": None, "none": None}
"""Qwen's templates write them as Python does."""


class KeyedReader(SteppedReader):
    """Any whitespace may stand between the tags."""

    def __init__(self, form: KeyedForm, tools: Sequence[Tool]) -> None:
        super().__init__()
        self._form = form
        self._tools = {tool.name.strip(): tool for tool in tools}

    def _read(self) -> Steps[Outcome]:
        call = yield from self._call()
        return Outcome((call,) if call else (), "" if call else self._cursor.since(0), self._cursor.unread())

    def _call(self) -> Steps[ToolCall | None]:
        form, cursor = self._form, self._cursor
        yield from cursor.take([form.opening])
        if not (yield from self._tags(form.before_name)):
            return None
        yield from cursor.skip()
        tool = self._tools.get((yield from cursor.take(self._tools)))
        if tool is None or not (yield from self._tags(form.after_name)):
            return None
        parameters, arguments = Parameters(tool.parameters), {}
        while (yield from self._tags(form.before_key)):
            start = cursor.mark()
            yield from cursor.skip(re.compile(f"[^{form.key_ends}]*"))
            if not (key := cursor.since(start).strip(" ")) or not (yield from self._tags(form.after_key)):
                return None
            schema = parameters.of(key)
            if (text := (yield from self._value(parameters, schema))) is None:
                return None
            arguments[key] = typed(text, parameters, schema)
        # Only the first closing tag is needed to know that no argument is missing.
        first, *others = _TAG.findall(form.closing)
        if not (yield from self._tags(first)):
            return None
        yield from self._words(others)
        return ToolCall(tool.name, arguments)

    def _value(self, parameters: Parameters, schema: object) -> Steps[str | None]:
        """Passes its closing tag too. `None` if there is none."""
        cursor, end, (before, after) = self._cursor, self._form.value_end, self._form.padding
        yield from cursor.take([before])
        start = cursor.mark()
        if not takes_anything(schema):
            yield from self._container(parameters.types(schema))
        others = re.compile(f"[^{re.escape(end[0])}]*")
        while (taken := (yield from cursor.take([end, end[0]]))) != end:
            if not (taken or (yield from cursor.peek())):
                return None
            yield from cursor.skip(others)
        return cursor.since(start).removesuffix(end).removesuffix(after)

    def _container(self, types: frozenset[str]) -> Steps[None]:
        """Passes an array or an object, whose strings may hold the closing tag."""
        start = self._cursor.mark()
        yield from self._cursor.skip()
        if {"[": "array", "{": "object"}.get((yield from self._cursor.peek())) in types:
            try:
                yield from self._cursor.value()
            except ValueError:
                self._cursor.rewind(start)

    def _tags(self, text: str) -> Steps[bool]:
        return self._words(_TAG.findall(text))


def typed(text: str, parameters: Parameters, schema: object) -> Any:
    """The text itself, unless it spells a value of another type that the schema allows."""
    types = parameters.types(schema)
    may_be_string = "string" in types
    with suppress(ValueError):
        word = text.strip().lower()
        value = _WORDS[word] if word in _WORDS and not may_be_string else decode(text)
        if isinstance(value, str) or type_name(value) not in (types or TYPES):
            return text
        if not may_be_string or isinstance(value, list | dict) or parameters.takes(schema, value):
            return value
    return text
