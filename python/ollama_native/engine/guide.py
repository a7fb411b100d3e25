"""Leads one reply through its stages: free text that is only watched, and text that a grammar binds."""

import re
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from typing import NamedTuple

from ollama_native.engine.grammar.matcher import Matcher
from ollama_native.rules import Bound, Free, Rule, Stages

WATCHED_BYTES = 256
"""An exit's pattern can look this far back."""


@dataclass(frozen=True)
class Vocabulary:
    piece: Callable[[int], bytes]
    end_tokens: Set[int]


class _Place(NamedTuple):
    stage: str
    matcher: Matcher | None = None
    text: bytes = b""
    """The end of what was written in a free stage."""
    tokens: int = 0


class Guide:
    """Masks cost time and most text is free, so there a token is chosen first and then put to `admits`."""

    def __init__(self, stages: Stages, compile: Callable[[Rule], Matcher], vocabulary: Vocabulary) -> None:
        """Compiles every rule now, on the caller's thread. Raises `InvalidRequestError` if one cannot be enforced."""
        self._stages = stages
        self._vocabulary = vocabulary
        self._matchers = {name: compile(stage.rule) for name, stage in stages.items() if isinstance(stage, Bound)}
        self._exits: Mapping[str, list[tuple[re.Pattern[bytes], str | None]]] = {
            name: [(re.compile(way.pattern.encode()), way.then) for way in stage.exits]
            for name, stage in stages.items()
            if isinstance(stage, Free)
        }
        self._place = self._start(next(iter(stages)))

    @property
    def matcher(self) -> Matcher | None:
        """What binds the next token, if anything does."""
        return self._place.matcher

    @property
    def may_stop(self) -> bool:
        """Whether a stop string counts. Elsewhere what was cut short would pass for valid."""
        return isinstance(self._stage, Free) and self._stage.may_end

    @property
    def complete(self) -> bool:
        return bool(self.matcher and self.matcher.complete)

    @property
    def forces_the_rest(self) -> bool:
        """Whether the matcher's forced tokens complete the reply."""
        stage = self._stage
        return bool(self.matcher and self.matcher.forces_the_rest and isinstance(stage, Bound) and not stage.then)

    def admits(self, token: int) -> bool:
        """Whether a token that was chosen freely may come next."""
        if token in self._vocabulary.end_tokens:
            return self.may_stop
        return self._after(self._place, self._vocabulary.piece(token)) is not None

    def divert(self, token: int) -> bool:
        """If a free stage that refused this token has somewhere to go instead, go there."""
        stage = self._stage
        assert isinstance(stage, Free)
        if instead := stage.on_end if token in self._vocabulary.end_tokens else stage.on_refusal:
            self._place = self._start(instead)
        return bool(instead)

    def accept(self, token: int) -> None:
        """Raises `GrammarError` if the reply cannot go on."""
        if matcher := self.matcher:
            matcher.accept(token)
            self._place = self._settled(self._place)
        elif token not in self._vocabulary.end_tokens:
            place = self._after(self._place._replace(tokens=self._place.tokens + 1), self._vocabulary.piece(token))
            assert place
            stage = self._stages[place.stage]
            if isinstance(stage, Free) and stage.budget and place.tokens >= stage.budget[0]:
                place = self._start(stage.budget[1])
            self._place = place

    @property
    def _stage(self) -> Free | Bound:
        return self._stages[self._place.stage]

    def _start(self, name: str) -> _Place:
        return self._settled(_Place(name, self._matchers[name].fork() if name in self._matchers else None))

    def _settled(self, place: _Place) -> _Place:
        stage = self._stages[place.stage]
        if isinstance(stage, Bound) and stage.then and place.matcher and place.matcher.complete:
            return self._start(stage.then)
        return place

    def _after(self, place: _Place, written: bytes) -> _Place | None:
        """Where this text leads, or `None` if it is refused. Of bound places, it takes only new ones."""
        if place.matcher:
            return self._settled(place) if not written or place.matcher.take(written) else None
        text = place.text + written
        found = [(match, then) for pattern, then in self._exits[place.stage] if (match := pattern.search(text))]
        if not found:
            # The byte in front keeps a pattern for the stage's start from matching at the cut.
            kept = b"\0" + text[-WATCHED_BYTES:] if len(text) > WATCHED_BYTES else text
            return _Place(place.stage, None, kept, place.tokens)
        match, then = min(found, key=lambda pair: pair[0].start())
        return None if then is None else self._after(self._start(then), text[match.end() :])
