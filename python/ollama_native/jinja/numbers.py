"""Carries numbers through upstream's Jinja, which wraps or rounds whole ones past 64 bits and prints six decimals."""

import json
import re
from collections.abc import Mapping
from itertools import count
from typing import Any

_FIRST_STEM = 7_391_826
_PLACE_DIGITS = 7


class Numbers:
    """A number that would suffer is replaced by one that does not, and put back into the prompt."""

    def __init__(self, *inputs: str) -> None:
        """No stand-in occurs in `inputs`."""
        self._stem = next(stem for stem in map(str, count(_FIRST_STEM)) if not any(stem in text for text in inputs))
        self._originals: list[str] = []
        self._stand_in = re.compile(rf"{self._stem}(?:(\d{{{_PLACE_DIGITS}}})1|(\d{{{_PLACE_DIGITS}}})\.5)")

    def hidden(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self.hidden(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.hidden(item) for item in value]
        if isinstance(value, int) and not -(2**53) <= value <= 2**53:
            return int(f"{self._next(value)}1")
        if isinstance(value, float) and not re.fullmatch(r"-?\d{1,9}\.\d{1,6}", repr(value)):
            return float(f"{self._next(value)}.5")
        return value

    def restored(self, text: str) -> str:
        if not self._originals:
            return text
        return self._stand_in.sub(lambda found: self._originals[int(found[1] or found[2])], text)

    def _next(self, value: float) -> str:
        self._originals.append(json.dumps(value))
        return f"{self._stem}{len(self._originals) - 1:0{_PLACE_DIGITS}}"
