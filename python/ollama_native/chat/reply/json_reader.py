"""Reads calls whose arguments are JSON. It takes the form that was asked for, and the usual ways of missing it."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from ollama_native.chat.reply.cursor import Cursor, Steps, decode
from ollama_native.chat.reply.json_form import ID_CHARACTER, Form, Id, Part, Slot, words
from ollama_native.chat.reply.stepped import SteppedReader
from ollama_native.chat.reply.syntax import Outcome, Tool
from ollama_native.request import ToolCall

_WRAPPERS = (("```json", "```"), ("```", "```"), ('{"tool_calls":', "}"), ("[", "]"))
_NAME_KEYS = frozenset({"name", "tool_name", "tool", "function"})
_ARGUMENT_KEYS = frozenset({"arguments", "parameters"})
_NESTING_KEYS = frozenset({"function", "function_call", "tool_call"})
_IDLE_KEYS = frozenset({"type", "id", "index"})
_KEY = re.compile(r'"([^"]+)"\s*:')
_ID = re.compile(f"{ID_CHARACTER}*")
_DIGITS = re.compile("[0-9]*")


class JsonReader(SteppedReader):
    """Where a list breaks, the calls before that place stand and the rest is content."""

    def __init__(self, form: Form, tools: Sequence[Tool]) -> None:
        super().__init__()
        self._form = form
        self._names = {tool.name for tool in tools}
        self._objects = _Objects(self._cursor, form, self._names)

    def _read(self) -> Steps[Outcome]:
        cursor, calls, end = self._cursor, list[ToolCall](), 0
        closings = yield from self._open()
        try:
            while call := (yield from self._call()):
                calls.append(call)
                end = cursor.mark()
                yield from self._separator()
        except ValueError:
            return Outcome(tuple(calls), cursor.since(end), cursor.unread())
        if not calls:
            return Outcome((), cursor.since(0), cursor.unread())
        cursor.rewind(end)
        yield from self._close(closings)
        return Outcome(tuple(calls), "", cursor.unread())

    def _open(self) -> Steps[list[str]]:
        """Passes all that precedes the first call, and returns what would close it."""
        form, closings = self._form, words(self._form.tail)
        if not (yield from self._phrase(form.head)) and form.opening != "{":
            yield from self._cursor.take([form.opening])
        for opening, closing in _WRAPPERS if form.is_announced or not form.head else ():
            if (yield from self._phrase(opening)):
                closings.insert(0, closing)
        return closings

    def _separator(self) -> Steps[None]:
        separator = self._form.separator or ""
        if not (separator.strip() and (yield from self._phrase(separator))):
            yield from self._cursor.skip()
            yield from self._cursor.take(",;")

    def _close(self, closings: Sequence[str]) -> Steps[None]:
        if closings[:1] == ["]"] and (yield from self._phrase(",]")):
            closings = closings[1:]
        for closing in closings:
            if not (yield from self._phrase(closing)):
                yield from self._cut_off(closing)

    def _cut_off(self, closing: str) -> Steps[None]:
        """Passes the start of a closing in which the reply ends."""
        start = self._cursor.mark()
        yield from self._cursor.skip()
        yield from self._cursor.take([closing[:length] for length in range(1, len(closing))])
        if (yield from self._cursor.peek()):
            self._cursor.rewind(start)

    def _call(self) -> Steps[ToolCall | None]:
        """`None` if none starts here. Raises `ValueError` if it starts and then breaks."""
        yield from self._cursor.skip()
        if (yield from self._cursor.peek()) == "{":
            return (yield from self._objects.read())
        if self._form.is_object and not self._form.is_announced:
            return None
        start = self._cursor.mark()
        try:
            return (yield from self._parts((Slot.NAME, Slot.ARGUMENTS) if self._form.is_object else self._form.call))
        except ValueError:
            if self._cursor.mark() > start:
                raise
        return None

    def _parts(self, parts: Iterable[Part]) -> Steps[ToolCall]:
        cursor, name, arguments = self._cursor, "", {}
        for part in parts:
            if part is Slot.NAME:
                name = yield from cursor.take(self._names)
                _require(name)
            elif part is Slot.ARGUMENTS:
                yield from cursor.skip()
                _require((yield from cursor.peek()) == "{")
                arguments = yield from cursor.value()
            elif isinstance(part, Slot):
                yield from cursor.skip(_DIGITS)
            elif not isinstance(part, Id):
                _require((yield from self._phrase(part)))
            elif (yield from self._phrase(part.before)):
                yield from cursor.skip(_ID)
        return ToolCall(name, arguments)

    def _phrase(self, text: str) -> Steps[bool]:
        return self._words(words(text))


class _Objects:
    """Reads calls that are one JSON object each, with their members in any order."""

    def __init__(self, cursor: Cursor, form: Form, names: Iterable[str]) -> None:
        self._cursor = cursor
        self._is_announced = form.is_announced
        self._names = _spellings(names)
        self._name_keys = _NAME_KEYS | _key_before(Slot.NAME, form)
        self._argument_keys = _ARGUMENT_KEYS | _key_before(Slot.ARGUMENTS, form)
        self._name_is_key = form.is_object and not _key_before(Slot.NAME, form)
        texts = (part.before if isinstance(part, Id) else part for part in form.call if not isinstance(part, Slot))
        self._idle_keys = _IDLE_KEYS.union(*map(_KEY.findall, texts))
        self._keys = self._names | _spellings(self._name_keys | self._argument_keys | self._idle_keys | _NESTING_KEYS)

    def read(self, *, nested: bool = False) -> Steps[ToolCall]:
        """Raises `ValueError` as soon as the object cannot be a call."""
        cursor, name, others = self._cursor, "", {}
        arguments: Any = None
        sign = yield from cursor.take("{")
        while sign != "}":
            key = yield from self._key(any_key=self._is_announced or bool(name and arguments is not None))
            first = yield from cursor.peek()
            if not name and self._is_name(key):
                name, arguments = key, (yield from self._arguments())
            elif not name and key in self._name_keys and first == '"':
                name = self._names.get((yield from cursor.take(self._names)), "")
                _require(name)
            elif not name and key in _NESTING_KEYS and first == "{" and not nested:
                call = yield from self.read(nested=True)
                name, arguments = call.name, call.arguments
            elif arguments is None and key in self._argument_keys:
                arguments = yield from self._arguments()
            else:
                others[key] = yield from cursor.value()
            sign = yield from self._sign(",}")
        _require(name)
        if arguments is None:
            arguments = {key: value for key, value in others.items() if key not in self._idle_keys}
        return ToolCall(name, arguments)

    def _is_name(self, key: str) -> bool:
        is_taken = key in self._name_keys or key in self._argument_keys or key in self._idle_keys
        return json.dumps(key) in self._names and (self._name_is_key or not is_taken)

    def _key(self, *, any_key: bool) -> Steps[str]:
        yield from self._cursor.skip()
        key = self._keys.get((yield from self._cursor.take(self._keys)))
        if key is None:
            _require(any_key and (yield from self._cursor.peek()) == '"')
            key = str((yield from self._cursor.value()))
        yield from self._sign(":")
        yield from self._cursor.skip()
        return key

    def _arguments(self) -> Steps[dict[str, Any]]:
        """An object, a string that holds one, or null."""
        _require((yield from self._cursor.peek()) in ("{", '"', "n"))
        value = yield from self._cursor.value()
        arguments = decode(value or "{}") if isinstance(value, str | None) else value
        if not isinstance(arguments, dict):
            raise ValueError("not a call")
        return arguments

    def _sign(self, signs: str) -> Steps[str]:
        yield from self._cursor.skip()
        sign = yield from self._cursor.take(signs)
        _require(sign)
        return sign


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("not a call")


def _spellings(texts: Iterable[str]) -> dict[str, str]:
    """By their JSON, with and without escapes."""
    return {json.dumps(text, ensure_ascii=escaped): text for text in texts for escaped in (False, True)}


def _key_before(slot: Slot, form: Form) -> set[str]:
    texts = [text for text, following in pairwise(form.call) if following is slot and isinstance(text, str)]
    return {key for text in texts for key in re.findall(rf'{_KEY.pattern}\s*"?\Z', text)}
