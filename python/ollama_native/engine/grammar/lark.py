"""Writes a grammar in llguidance's Lark notation.

Its lexer takes the longest match among the lexemes that may come next, and never goes back. A lexeme of several
characters is fast, but hides any shorter one that it starts with. Lexemes of one character hide nothing.
"""

import json
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from ollama_native.engine.grammar.faults import plain_reason

if TYPE_CHECKING:
    from llguidance import LLTokenizer

EMPTY = '""'
ANY_TEXT = "/(?s:.*)/"

# As %json has it. With another setting each schema would get a lexer of its own, and only one can run at a time.
_OPTIONS = '%llguidance {"ignore_once": true}\n'


class Lark:
    """Each method returns a name, which is the same for the same body."""

    def __init__(self) -> None:
        self._bodies: dict[str, str] = {}
        self._names: dict[tuple[str, str], str] = {}

    def rule(self, body: str, options: str = "") -> str:
        return self._named("rule", body, options)

    def lexeme(self, body: str) -> str:
        """The body holds only text and other lexemes. It may use `&` and `~`."""
        return self._named("LEXEME", body, "")

    def reserve(self) -> str:
        """For a rule that refers to itself. `define` gives it a body."""
        self._bodies[name := f"rule_{len(self._bodies)}"] = EMPTY
        return name

    def define(self, name: str, body: str, parameter: str = "") -> None:
        self._bodies[name] = f"{parameter}: {body}"

    def source(self, start: str) -> str:
        """Raises `UnicodeEncodeError` for half a surrogate pair, of which llguidance would not say what is wrong."""
        text = f"{_OPTIONS}start: {start}\n" + "".join(f"{name}{body}\n" for name, body in self._bodies.items())
        text.encode()
        return text

    def _named(self, kind: str, body: str, options: str) -> str:
        key = (kind + options, body)
        if key not in self._names:
            name = self._names[key] = f"{kind}_{len(self._bodies)}"
            self._bodies[name] = f"{options}: {body}"
        return self._names[key]


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def by_character(text: str) -> str:
    return joined(map(literal, text))


def joined(parts: Iterable[str]) -> str:
    return " ".join(part for part in parts if part != EMPTY) or EMPTY


def repeated(name: str, least: int, most: int | None) -> str:
    if most == 0 or name == EMPTY:
        return EMPTY
    return name + {(0, None): "*", (1, None): "+", (0, 1): "?"}.get((least, most), f"{{{least},{most or ''}}}")


def separated(name: str, separator: str, least: int, most: int | None) -> str:
    if most == 0:
        return EMPTY
    more = repeated(f"({separator} {name})", max(least - 1, 0), None if most is None else most - 1)
    return f"({joined([name, more])}){'' if least else '?'}"


def fault(source: str) -> str | None:
    """Why a grammar that names no tokens is wrong or matches nothing. Inside a larger one, that would show too late."""
    from llguidance import LLMatcher, LLParserLimits

    matcher = LLMatcher(_single_bytes(), source, log_level=0, limits=LLParserLimits(verbose_errors=False))
    matcher.compute_bitmask()
    if matcher.is_error() and not matcher.get_error().startswith("NoExtension"):
        return plain_reason(matcher.get_error())
    return "no text can match it" if matcher.is_stopped() and not matcher.is_accepting() else None


@cache
def _single_bytes() -> "LLTokenizer":
    from llguidance import LLTokenizer

    return LLTokenizer("byte", slices=[])
