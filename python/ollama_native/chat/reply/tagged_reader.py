"""Reads a reply whose thinking stands between tags, and whose calls stand among its content."""

import re
from collections.abc import Callable
from string import whitespace

from ollama_native.chat.reply.scanning import held_back
from ollama_native.chat.reply.syntax import CallReader, Calls, Expected, Outcome
from ollama_native.chat.reply.thinking import BEFORE_TEXT, Start, Thinking
from ollama_native.events import Text

# Each state hands on the rest of its text, so a long one would be copied once for every marker in it.
_SLICE = 1024


class TaggedReader:
    """Each state is a method that takes some text, and returns what is left for the next state."""

    def __init__(
        self,
        expected: Expected,
        start: Start,
        thinking: Thinking | None,
        calls: Calls | None,
        *,
        trims: bool,
        call_ends: bool,
    ) -> None:
        self._tools = expected.tools
        self._tags = thinking or Thinking()
        self._calls = calls
        # What looks like a call inside a format is part of it.
        self._calls_anywhere = bool(calls and calls.anywhere and expected.format is None)
        # A value of the format may start with the same bracket as a call, and be near enough to pass for one.
        is_ambiguous = calls and not calls.anywhere and expected.format is not None
        self._trigger = calls.trigger(expected.tools) if calls and is_ambiguous else ""
        self._format_is_text = expected.format_is_text
        self._trims = trims
        self._thinking_ends = [self._tags.closing, *([calls.opening] if calls and call_ends else [])]
        self._parts: list[Text] = []
        self._partial = ""
        """The start of what may be a marker."""
        self._space: list[str] = []
        """Whitespace that is dropped if a marker follows."""
        self._is_padded = start is Start.OPENED or (start is Start.CLOSED and not self._format_is_text)
        self._follows_call = False
        self._call: CallReader | None = None
        self._call_text: list[str] = []
        self._state: Callable[[str], str] = self._answer_start
        if start in (Start.OPENED, Start.THINKING):
            self._state = self._thinking
        # Unasked, thinking cannot precede a format, and the tag may be what the format wants.
        elif start is Start.UNDECIDED and (expected.think or expected.format is None):
            self._state = self._reply_start

    def feed(self, text: str) -> list[Text]:
        for start in range(0, len(text), _SLICE):
            self._read(text[start : start + _SLICE])
        parts, self._parts = self._parts, []
        return parts

    def finish(self, *, cut: bool = False) -> list[Text]:
        while self._call:
            self._read(self._settle(self._call.finish()))
        is_thinking = self._state == self._thinking
        is_padding = not self._partial and (self._trims if is_thinking else self._follows_call)
        if not is_padding and (text := self._take_space() + self._partial):
            self._parts.append(Text(thinking=text) if is_thinking else Text(text))
        return self._parts

    def _read(self, text: str) -> None:
        text, self._partial = self._partial + text, ""
        while text:
            if self._is_padded:
                text = text.lstrip(whitespace)
                self._is_padded = not text
            else:
                text = self._state(text)

    def _reply_start(self, text: str) -> str:
        text, opens = self._starts_with(text, self._tags.opening)
        if opens:
            self._state, self._is_padded = self._thinking, True
            self._space.clear()
            return text[len(self._tags.opening) :]
        if text:
            self._state = self._answer_start
        return text

    def _thinking(self, text: str) -> str:
        before, marker, rest = self._split(text, self._thinking_ends)
        if thought := self._without_last_space(before) if self._trims else before:
            self._parts.append(Text(thinking=thought))
        if not marker:
            return ""
        self._state, self._is_padded = self._after_thinking, not self._format_is_text
        self._space.clear()
        return rest if marker == self._tags.closing else marker + rest

    def _after_thinking(self, text: str) -> str:
        if text != BEFORE_TEXT and BEFORE_TEXT.startswith(text):
            self._partial = text
            return ""
        self._state = self._answer_start
        return text.removeprefix(BEFORE_TEXT)

    def _answer_start(self, text: str) -> str:
        """Also after a call."""
        if self._calls:
            text, opens = self._starts_with(text, self._calls.opening)
            if opens:
                return self._open_call(text)
        if text:
            self._state, self._follows_call = self._content, False
        return text

    def _content(self, text: str) -> str:
        if not (self._calls and self._calls_anywhere):
            self._parts.append(Text(self._take_space() + text))
            return ""
        before, marker, rest = self._split(text, [self._calls.opening])
        if said := self._without_last_space(before):
            self._parts.append(Text(said))
        return self._open_call(marker + rest) if marker else ""

    def _open_call(self, text: str) -> str:
        assert self._calls
        self._state, self._call = self._inside_call, self._calls.reader(self._tools)
        self._call_text.clear()
        return text

    def _inside_call(self, text: str) -> str:
        assert self._call
        self._call_text.append(text)
        outcome = self._call.feed(text)
        return "" if outcome is None else self._settle(outcome)

    def _settle(self, outcome: Outcome) -> str:
        if self._trigger and not re.match(self._trigger, written := "".join(self._call_text)):
            outcome = Outcome(text=written)
        self._call, self._follows_call = None, not outcome.text
        self._state = self._content if outcome.text else self._answer_start
        if outcome.calls:
            self._space.clear()
            self._parts.append(Text(tool_calls=outcome.calls))
        if outcome.text:
            self._parts.append(Text(self._take_space() + outcome.text))
        return outcome.rest

    def _starts_with(self, text: str, marker: str) -> tuple[str, bool]:
        """The text after its whitespace, and whether the marker opens it. No text if it is too early to tell."""
        body = text.lstrip(whitespace)
        self._space.append(text[: len(text) - len(body)])
        if len(body) < len(marker) and marker.startswith(body):
            self._partial = body
            return "", False
        return body, body.startswith(marker)

    def _split(self, text: str, markers: list[str]) -> tuple[str, str, str]:
        """Around the first marker. With none, the end that may begin one is kept for later."""
        if found := [(place, marker) for marker in markers if (place := text.find(marker)) >= 0]:
            return text.partition(min(found)[1])
        end = len(text) - held_back(text, markers)
        self._partial = text[end:]
        return text[:end], "", ""

    def _without_last_space(self, text: str) -> str:
        body = text.rstrip(whitespace)
        released = self._take_space() + body if body else ""
        self._space.append(text[len(body) :])
        return released

    def _take_space(self) -> str:
        space, self._space = "".join(self._space), []
        return space
