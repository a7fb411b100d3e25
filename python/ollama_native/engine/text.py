"""Turns the bytes of a reply's tokens into text that is safe to send."""

import codecs
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from ollama_native.events import Logprob, Text


class _Token(NamedTuple):
    """A token that has not been sent yet, and the characters of the reply that it is part of."""

    start: int
    stop: int
    logprob: Logprob | None


class TextStream:
    """Releases whole characters only, and holds back what could still turn out to be a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.stopped = ""
        """The stop string that was met."""
        self.released_tokens = 0
        self._stops = stops
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        self._held = ""
        self._released_characters = 0
        self._tokens: deque[_Token] = deque()

    def push(self, piece: bytes, logprob: Logprob | None = None, *, may_stop: bool = True) -> Text | None:
        start = self._released_characters + len(self._held)
        self._held += self._decoder.decode(piece)
        unfinished = bool(self._decoder.getstate()[0])
        self._tokens.append(_Token(start, self._released_characters + len(self._held) + unfinished, logprob))

        stops = self._stops if may_stop else ()
        if found := [(index, stop) for stop in stops if (index := self._held.find(stop)) >= 0]:
            length, self.stopped = min(found)
        else:
            length = self._safe_length() if stops else len(self._held)
        end = self._released_characters + length
        # The token in which a stop string begins has no later chance.
        return self._release(length, sum(token.start < end if found else token.stop <= end for token in self._tokens))

    def flush(self) -> Text | None:
        """At the end of a reply that met no stop string. An unfinished character is dropped."""
        return None if self.stopped else self._release(len(self._held), len(self._tokens))

    def _safe_length(self) -> int:
        for index in range(len(self._held)):
            rest = self._held[index:]
            if any(stop.startswith(rest) for stop in self._stops):
                return index
        return len(self._held)

    def _release(self, length: int, tokens: int) -> Text | None:
        text, self._held = self._held[:length], self._held[length:]
        self._released_characters += length
        self.released_tokens += tokens
        logprobs = tuple(logprob for _ in range(tokens) if (logprob := self._tokens.popleft().logprob))
        return Text(text, logprobs) if text or logprobs else None
