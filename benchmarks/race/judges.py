"""Decides whether a reply is the kind of text that its row claims to measure."""

import json
from difflib import SequenceMatcher

from benchmarks.race.clients import Ask
from benchmarks.race.errors import RaceError, UnfitReplyError

_PHRASE_WORDS = 4
_MOST_REPEATED = 0.15
_LEAST_KEPT = 0.7
_JSON_TYPES = {"string": str, "integer": int, "boolean": bool}


def anything(ask: Ask, text: str) -> None:
    """For a reply too short to matter."""


def free_prose(ask: Ask, text: str) -> None:
    """Drafting runs through a loop, or a copy of the prompt, at a speed that no real reply sees."""
    phrases = _phrases(text)
    new = set(phrases) - set(_phrases(ask.prompt))
    if not phrases or len(new) < (1 - _MOST_REPEATED) * len(phrases):
        raise UnfitReplyError(f"did not write free prose: {text!r:.200}")


def correction(ask: Ask, text: str) -> None:
    words = text.split()
    kept = sum(block.size for block in SequenceMatcher(None, ask.prompt.split(), words, False).get_matching_blocks())
    if not words or kept < _LEAST_KEPT * len(words):
        raise UnfitReplyError(f"did not follow the passage: {text!r:.200}")


def record(ask: Ask, text: str) -> None:
    """A grammar leaves the model no choice here, so a bad record is the server's failure."""
    assert ask.schema
    wanted = {name: _JSON_TYPES[field["type"]] for name, field in ask.schema["properties"].items()}
    try:
        found = {name: type(value) for name, value in json.loads(text).items()}
    except (AttributeError, ValueError):
        found = {}
    if found != wanted:
        raise RaceError(f"wrote a record that does not fit the schema: {text!r:.200}")


def _phrases(text: str) -> list[tuple[str, ...]]:
    words = text.lower().split()
    return [tuple(words[start : start + _PHRASE_WORDS]) for start in range(len(words) - _PHRASE_WORDS + 1)]
