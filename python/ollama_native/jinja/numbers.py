"""Carries numbers through upstream's Jinja, which wraps or rounds whole ones past 64 bits and prints six decimals."""

import json
import re
from collections.abc import Mapping
from functools import cached_property
from itertools import count
from typing import Any

_FIRST_STEM = 7_391_826
_STEM = re.compile(r"(?=([0-9]{7}))")
_PLACE_DIGITS = 7


class Numbers:
    """A number that would suffer is replaced by one that does not, and put back into the prompt."""

    def __init__(self, *inputs: str) -> None:
        """No stand-in occurs in `inputs`."""
        self._inputs = inputs
        self._originals: dict[str, str] = {}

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
        stand_in = rf"({self._stem}\d{{{_PLACE_DIGITS}}})(?:1|\.5)"
        # A template that calculates with a stand-in can write one that was never given out.
        return re.sub(stand_in, lambda found: self._originals.get(found[1], found[0]), text)

    @cached_property
    def _stem(self) -> str:
        taken = {stem for text in self._inputs for stem in _STEM.findall(text)}
        return next(stem for stem in map(str, count(_FIRST_STEM)) if stem not in taken)

    def _next(self, value: float) -> str:
        digits = f"{self._stem}{len(self._originals):0{_PLACE_DIGITS}}"
        self._originals[digits] = json.dumps(value)
        return digits
