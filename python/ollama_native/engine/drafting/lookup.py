"""Guesses that a text goes on as it did the last time that it ended in the same tokens.

Tokens are held as the characters of a string. Searching one takes half a nanosecond a token, so there is no index to
build or to keep.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

from ollama_native.engine.drafting.acceptance import Kind

LONGEST_MATCH_TOKENS = 24
"""A longer one predicts no better."""
HISTORY_TOKENS = 32768
COPYING_TOKENS = 5
"""A reply that has matched so many tokens is taken to be copying, and a mismatch to be an edit."""
LONGEST_EDIT_TOKENS = 8

_CHANCE_BY_LENGTH = (0.5, 0.15, 0.3, 0.45, *[0.6] * 2, *[0.8] * 6, *[0.93] * (LONGEST_MATCH_TOKENS - 11))
_OWN = [Kind("own text", chance) for chance in _CHANCE_BY_LENGTH]
_EARLIER = [Kind("earlier replies", chance) for chance in _CHANCE_BY_LENGTH]
_RESUMED = [Kind("after an edit", chance) for chance in (0.5, 0.7, 0.8, 0.85)]
_RESUMED += _OWN[8:]


class Match(NamedTuple):
    text: str
    start: int
    """Of what followed the tokens that match."""
    length: int
    kinds: list[Kind]

    def tokens(self, most: int) -> list[int]:
        """A text that repeats itself goes on doing so beyond its end."""
        return list(map(ord, (self.text[self.start : self.start + most] * most)[:most]))

    def kind(self, index: int) -> Kind:
        """Each token that is right makes the match one longer."""
        return self.kinds[min(self.length + index, len(self.kinds) - 1)]


class History:
    """The latest replies of one model."""

    def __init__(self) -> None:
        self.text = ""

    def add(self, tokens: list[int]) -> None:
        self.text = (self.text + _as_text(tokens))[-HISTORY_TOKENS:]


class Lookup:
    """Follows one sequence."""

    def __init__(self, tokens: list[int], history: History, continues_word: Callable[[int], bool]) -> None:
        self._text = _as_text(tokens)
        self._history = history
        self._continues_word = continues_word
        self._source = self._copied = 0
        """Where in its own text the next token is expected, if anywhere, and how many before it match."""
        self._edit: tuple[int, int] | None = None
        """Where the last copy broke off: in its source, and in the reply."""

    def __len__(self) -> int:
        return len(self._text)

    def extend(self, tokens: list[int]) -> None:
        self._text = text = self._text + _as_text(tokens)
        for index in range(len(text) - len(tokens), len(text)):
            if self._source and text[self._source] == text[index]:
                self._source += 1
                self._copied += 1
            elif self._source:
                if self._copied >= COPYING_TOKENS:
                    self._edit = (self._source, index)
                self._source = 0

    def match(self, certain: list[int]) -> Match | None:
        """The best guess at what follows the text and then the tokens in `certain`."""
        text = self._text + _as_text(certain) if certain else self._text
        start, length = _longest_match(text, text, 0)
        earlier_start, earlier_length = _longest_match(self._history.text, text, max(1, length))
        if not certain:
            if max(length, earlier_length) < COPYING_TOKENS and (resumed := self._resume()):
                self._source, self._copied = resumed.start, resumed.length + COPYING_TOKENS // 2
                return resumed
            self._source, self._copied = start, length
        if earlier_length:
            return Match(self._history.text, earlier_start, earlier_length, _EARLIER)
        return Match(text, start, length, _OWN) if length else None

    def _resume(self) -> Match | None:
        """Soon after an edit, a short match near it is better than a longer one elsewhere."""
        if not self._edit:
            return None
        text, (source, edit) = self._text, self._edit
        written = len(text) - edit
        if written > LONGEST_EDIT_TOKENS:
            self._edit = None
            return None
        stop = min(source + written + LONGEST_EDIT_TOKENS, edit)
        for length in range(min(written, COPYING_TOKENS - 1), 0, -1):
            if (index := text.find(text[-length:], source, stop)) >= 0:
                return Match(text, index + length, length, _RESUMED)
        # Nothing matches yet, so the edit has probably replaced one word.
        start = next((at for at in range(source + 1, stop) if not self._continues_word(ord(text[at]))), 0)
        return Match(text, start, 0, _RESUMED) if start and written <= 2 else None


def _longest_match(source: str, text: str, beat: int) -> tuple[int, int]:
    """The end and length of the last of the longest runs in `source` that end `text`, if it is longer than `beat`."""
    found, longest = (0, 0), min(LONGEST_MATCH_TOKENS, len(text))
    length, stop = beat, len(source) - 1
    # A longer match cannot end later than a shorter one, so all these searches together pass over the source once.
    while length < longest and (index := source.rfind(text[-length - 1 :], 0, stop)) >= 0:
        stop = index + length + 1
        length = longest if source.endswith(text[-longest:], 0, stop) else length + 1
        found = (stop, length)
    return found


def _as_text(tokens: list[int]) -> str:
    """An image's rows become token 0, so that every guess is a token."""
    return "".join([chr(token % sys.maxunicode) if token > 0 else "\0" for token in tokens])
