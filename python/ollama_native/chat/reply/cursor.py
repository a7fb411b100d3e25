"""A place in text that is still arriving. A parser is a generator that yields whenever it needs more of it."""

import json
import math
import re
from collections.abc import Collection, Generator
from typing import Any, TypeAlias, TypeVar

_T = TypeVar("_T")
Steps: TypeAlias = Generator[None, None, _T]

MOST_DEPTH = 200
"""Of a JSON value. A deeper one would overflow the stack of whatever copies, sends or renders it."""

_BLANK = re.compile(r"\s*")
_SCALAR = re.compile(r"[-+.0-9Eaeflnrstu]*")
_AMONG_STRINGS = re.compile(r"[-+.0-9Eaeflnrstu,: \t\r\n]*")
_IN_STRING = re.compile(r'[^"\\]*')
_SURROGATE = re.compile("[\ud800-\udfff]")


class Cursor:
    """Each step takes time for the text that it passes, however that was cut into pieces."""

    def __init__(self) -> None:
        self.ended = False
        self._passed: list[str] = []
        self._window = ""
        self._at = 0

    def add(self, text: str) -> None:
        self._window, self._at = self.unread() + text, 0

    def unread(self) -> str:
        return self._window[self._at :]

    def mark(self) -> int:
        """Stands for this place. 0 is the start."""
        return len(self._passed)

    def since(self, mark: int) -> str:
        return "".join(self._passed[mark:])

    def rewind(self, mark: int) -> None:
        text = self.since(mark)
        del self._passed[mark:]
        if len(text) <= self._at:
            self._at -= len(text)
        else:
            self._window, self._at = text + self.unread(), 0

    def peek(self) -> Steps[str]:
        """The next character, or none at the end."""
        while self._at == len(self._window) and not self.ended:
            yield
        return self._window[self._at : self._at + 1]

    def skip(self, run: re.Pattern[str] = _BLANK) -> Steps[None]:
        """Passes a run of characters of one class."""
        while (yield from self.peek()) and (match := run.match(self._window, self._at)) and match[0]:
            self._pass(len(match[0]))

    def take(self, options: Collection[str]) -> Steps[str]:
        """Passes the longest option that comes next, and returns it. Empty as soon as none can."""
        longest = max(map(len, options), default=0)
        while True:
            ahead = self._window[self._at : self._at + longest]
            if self.ended or not any(option != ahead and option.startswith(ahead) for option in options):
                return self._pass(max((len(option) for option in options if ahead.startswith(option)), default=0))
            yield

    def value(self) -> Steps[Any]:
        """Passes a JSON value and returns it. Raises `ValueError`, at once at a character that JSON cannot have."""
        start = self.mark()
        first = yield from self.peek()
        if first == '"':
            yield from self._string()
        elif first in ("{", "["):
            yield from self._container()
        else:
            yield from self.skip(_SCALAR)
        return decode(self.since(start))

    def _container(self) -> Steps[None]:
        depth = 0
        while True:
            character = yield from self.peek()
            if character == '"':
                yield from self._string()
            elif character in ("{", "[", "}", "]"):
                depth += 1 if self._pass(1) in "{[" else -1
            else:
                raise ValueError("not JSON")
            if not depth:
                return
            yield from self.skip(_AMONG_STRINGS)

    def _string(self) -> Steps[None]:
        self._pass(1)
        while True:
            yield from self.skip(_IN_STRING)
            if self._pass(1) != "\\":
                return
            yield from self.peek()
            self._pass(1)

    def _pass(self, length: int) -> str:
        if text := self._window[self._at : self._at + length]:
            self._passed.append(text)
            self._at += len(text)
        return text


def decode(text: str) -> Any:
    """JSON that a model wrote, as a value that can be sent on. Raises `ValueError`.

    A string may hold raw control characters. Half a surrogate pair becomes U+FFFD.
    """
    try:
        value = json.loads(text, strict=False, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    _check_depth(value)
    if "\\ud" in text or "\\uD" in text:
        return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
    return value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("JSON has no infinity or NaN")
    return number


def _check_depth(value: object) -> None:
    level = [value]
    for _ in range(MOST_DEPTH + 1):
        inside = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        if not inside:
            return
        level = [member for members in inside for member in members]
    raise ValueError("nested too deeply")
