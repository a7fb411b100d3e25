"""A `keep_alive` is refused or is a time that can be waited, and a valid duration is the sum of its parts."""

import math

from ollama_native.errors import InvalidRequestError
from ollama_native.wire.keep_alive import LONGEST_S, keep_alive_s

_UNITS_S = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


def draw(chance):
    numbers = ["0", "1", "90", "1.5", ".25", "3.", "007"]
    parts = chance.some(lambda: (chance.choice(numbers), chance.choice(list(_UNITS_S))), 4, 1)
    text = "".join(map("".join, parts))
    if chance.one_in(3):
        return text, sum(float(number) * _UNITS_S[unit] for number, unit in parts)
    return chance.json(1) if chance.one_in(3) else chance.mutated(text, [*_UNITS_S, *"-+.e", "9" * 400]), None


def check(case):
    value, meant = case
    try:
        seconds = keep_alive_s(value)
    except InvalidRequestError as error:
        assert meant is None
        assert str(error).startswith("keep_alive")  # noqa: PT017
        return "refused"
    assert value is None or seconds == math.inf or 0 <= seconds <= LONGEST_S
    assert meant is None or math.isclose(seconds, meant)
    return "read"
