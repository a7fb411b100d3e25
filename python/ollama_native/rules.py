"""What a reply may be, as plain data. `chat` describes it, and `engine.grammar` holds the model to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Series:
    parts: tuple[Rule, ...]


@dataclass(frozen=True)
class OneOf:
    options: tuple[Rule, ...]


@dataclass(frozen=True)
class Repeat:
    item: Rule
    least: int = 0
    most: int | None = None
    separator: Rule = ""


@dataclass(frozen=True)
class Regex:
    """The whole text matches, as a JSON schema's `pattern` is read."""

    pattern: str


@dataclass(frozen=True)
class Verbatim:
    """A user's text, which stays text even if it spells a special token."""

    text: str


@dataclass(frozen=True)
class Json:
    """A value that the schema allows. With none, any object."""

    schema: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Bare:
    """A string that the schema allows, with no quotes or escapes, and then `closing`, which it cannot contain."""

    schema: Mapping[str, Any]
    closing: str


@dataclass(frozen=True)
class Gbnf:
    """A grammar in llama.cpp's notation."""

    source: str


Rule: TypeAlias = str | Series | OneOf | Repeat | Regex | Verbatim | Json | Bare | Gbnf
"""A plain string is that text, in which a special token's name stands for the token."""

SPACE = Regex(r"[ \n\t]{0,12}")
"""A model may lay a call out as it likes, but not for ever."""


def series(*parts: Rule) -> Series:
    return Series(parts)


def one_of(*options: Rule) -> OneOf:
    return OneOf(options)


def optional(rule: Rule) -> Repeat:
    return Repeat(rule, 0, 1)


@dataclass(frozen=True)
class Exit:
    """Taken as soon as `pattern` is found in the text of its stage. `\\A` is the stage's start.

    The next stage begins where the match ends, so it also gets what a lookahead saw. A token is not chosen if the
    next stage would refuse its rest, or if it completes the pattern and `then` is `None`.
    """

    pattern: str
    then: str | None


@dataclass(frozen=True)
class Free:
    """The model writes what it likes, at full speed."""

    exits: tuple[Exit, ...] = ()
    may_end: bool = True
    """If not, neither an end token nor a stop string ends the reply here."""
    budget: tuple[int, str] | None = None
    """After so many tokens in this stage, that one follows."""
    on_end: str | None = None
    """Where the model is led when it tries to end a reply that may not end. With none, it has to go on here."""
    on_refusal: str | None = None
    """Where the model is led when any other token of its choice is refused. With none, it has to choose again."""


@dataclass(frozen=True)
class Bound:
    """The text follows `rule`. When nothing can be added, the stage `then` follows, or else the reply ends.

    The model may also end the reply wherever the rule is satisfied. Stop strings do not count here.
    """

    rule: Rule
    then: str | None = None


Stages: TypeAlias = Mapping[str, Free | Bound]
"""By name. A reply starts in the first."""
