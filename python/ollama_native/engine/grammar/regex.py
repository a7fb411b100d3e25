"""Reads the structure of a regular expression. What matches one character is left for llguidance to read."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

_DEEPEST = 50
_LARGEST_COUNT = 100_000

_CLASS = r"\[\^?\]?(?:\\.|\[:\^?\w+:\]|[^\]\\])*\]"
_ESCAPE = r"\\(?:[pPxuU]\{[^}]*\}|[pP].|x\w\w|u\w{4}|U\w{8}|0\d*|.)"
_CHARACTER = re.compile(f"{_CLASS}|{_ESCAPE}|[^[\\\\]", re.DOTALL)
_IN_CLASS = re.compile(r"\\[dws]-(?!\])|\\0\d*|\\.|\[:\^?\w+:\]|[\[&~]", re.DOTALL | re.IGNORECASE)
_COUNT = re.compile(r"(?:[*+?]|\{(\d{1,20})\}|\{(\d{0,20}),(\d{0,20})\})\??")
_COUNT_OR_CHARACTER = re.compile(f"{_COUNT.pattern}|{_CHARACTER.pattern}", re.DOTALL)
_RESPELLED = {r"\<": "<", r"\>": ">", r"\0": r"\x00"}
_OPENING = re.compile(r"\((?:\?(?:P?<\w+>|(?P<ahead>[=!])|(?P<flags>[isu]*):)|(?!\?))")
_FLAGS = re.compile(r"\(\?([isu]+)\)")
_ANCHORS = {"^": "^", r"\A": "^", "$": "$", r"\Z": "$", r"\z": "$"}
_UNENFORCEABLE = {
    r"\(\?<[=!]": "look-behind",
    r"\\[1-9k]|\(\?P=": "a back-reference",
    r"\\[bB]": "a word boundary",
    r"\(\?": "this kind of group or flag",
}


class PatternError(ValueError):
    pass


@dataclass(frozen=True)
class Character:
    source: str


@dataclass(frozen=True)
class Group:
    options: tuple[tuple[Node, ...], ...]


@dataclass(frozen=True)
class Repeated:
    item: Node
    least: int
    most: int | None


@dataclass(frozen=True)
class Assertion:
    kind: str
    """`^`, `$`, or the `=` or `!` of a look-ahead."""
    inner: Group = Group(())


Node: TypeAlias = Character | Group | Repeated | Assertion


def parse(pattern: str) -> Group:
    """Raises `PatternError`."""
    parser = _Parser(pattern)
    group = parser.group("", 0)
    if parser.position < len(pattern):
        raise parser.error("unopened group")
    return group


def walk(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Group):
        for option in node.options:
            for part in option:
                yield from walk(part)
    elif not isinstance(node, Character):
        yield from walk(node.item if isinstance(node, Repeated) else node.inner)


@lru_cache(maxsize=256)
def longest_demand(pattern: str) -> int:
    """The most characters that the pattern, or any part of it, needs for a match."""
    try:
        return max(map(_shortest, walk(parse(pattern))))
    except PatternError:
        # llguidance reads some patterns that this module does not.
        return math.prod(max(int(count), 1) for count in re.findall(r"\{\s*(\d{1,20})", pattern))


def _shortest(node: Node) -> int:
    if isinstance(node, Group):
        return min((sum(map(_shortest, option)) for option in node.options), default=0)
    return node.least * _shortest(node.item) if isinstance(node, Repeated) else int(isinstance(node, Character))


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self.position = 0

    def error(self, reason: str) -> PatternError:
        return PatternError(f"{reason}, at character {self.position + 1} of {self._pattern!r:.100}")

    def group(self, flags: str, depth: int) -> Group:
        if depth > _DEEPEST:
            raise self.error(f"groups are nested more than {_DEEPEST} deep")
        options: list[list[Node]] = [[]]
        while (sign := self._pattern[self.position : self.position + 1]) not in ("", ")"):
            if sign == "|":
                self.position += 1
                options.append([])
            elif switch := self._take(_FLAGS):
                flags += switch[1]
            else:
                options[-1].append(self._counted(self._item(flags, depth)))
        return Group(tuple(map(tuple, options)))

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._pattern, self.position):
            self.position = match.end()
        return match

    def _item(self, flags: str, depth: int) -> Node:
        if opening := self._take(_OPENING):
            inner = self.group(flags + (opening["flags"] or ""), depth + 1)
            if self.position == len(self._pattern):
                raise self.error("unclosed group")
            self.position += 1
            return Assertion(opening["ahead"], inner) if opening["ahead"] else inner
        for sign, name in _UNENFORCEABLE.items():
            if re.match(sign, self._pattern[self.position : self.position + 4]):
                raise self.error(f"{name} cannot be enforced")
        if _COUNT.match(self._pattern, self.position):
            raise self.error("nothing to repeat")
        if not (match := self._take(_CHARACTER)):
            raise self.error("unclosed class or escape")
        if match[0] in _ANCHORS:
            return Assertion(_ANCHORS[match[0]])
        source = _for_rust(match[0])
        return Character(f"(?{''.join(sorted(set(flags)))}:{source})" if flags else source)

    def _counted(self, item: Node) -> Node:
        if not (match := self._take(_COUNT)):
            return item
        if match[0][0] != "{":
            return Repeated(item, int(match[0][0] == "+"), 1 if match[0][0] == "?" else None)
        low, high = match[1] or match[2], match[1] or match[3]
        least, most = int(low or 0), int(high) if high else None
        if not least <= (least if most is None else most) <= _LARGEST_COUNT:
            raise self.error(f"counts must be in order, and at most {_LARGEST_COUNT}")
        return Repeated(item, least, most)


def in_rust_syntax(pattern: str) -> str:
    """For a pattern that llguidance reads whole."""
    return _COUNT_OR_CHARACTER.sub(lambda match: _for_rust(match[0]), pattern)


def _for_rust(source: str) -> str:
    """Escapes what is plain to JavaScript and Python, but has a meaning in the syntax that llguidance reads."""
    if source.startswith("["):
        return "[" + _IN_CLASS.sub(_plain_in_class, source[1:])
    return {"{": r"\{", "}": r"\}", "]": r"\]", **_RESPELLED}.get(source, source)


def _plain_in_class(match: re.Match[str]) -> str:
    text = match[0]
    return f"{text[:-1]}\\{text[-1]}" if len(text) == 1 or text[2:] == "-" else _RESPELLED.get(text, text)
