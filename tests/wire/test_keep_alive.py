import math

import pytest

from ollama_native.errors import InvalidRequestError
from ollama_native.wire.keep_alive import default_keep_alive_s, keep_alive_s


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (None, None),
        (0, 0),
        ("0", 0),
        (1.5, 1.5),
        ("5m", 300),
        ("1h30m", 5400),
        ("+.5s250ms", 0.75),
        (-1, math.inf),
        ("-1m", math.inf),
        (10**400, math.inf),
    ],
    ids=lambda value: f"{value!s:.10}",
)
def test_numbers_are_seconds_and_strings_are_go_durations(value, seconds):
    assert keep_alive_s(value) == seconds


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("5", 'time: missing unit in duration "5"'),
        ("x", 'time: invalid duration "x"'),
        ("", "invalid duration"),
        ("1d", "invalid duration"),
        (True, "must be a number"),
        ([1], "must be a number"),
        (math.nan, "must be a number"),
    ],
)
def test_anything_else_is_refused(value, message):
    with pytest.raises(InvalidRequestError, match=f"keep_alive.*{message}"):
        keep_alive_s(value)


@pytest.mark.parametrize(("text", "seconds"), [("", 300), ("soon", 300), ("20", 20), ("1h", 3600), ("-1", math.inf)])
def test_the_default_comes_from_the_environment(monkeypatch, text, seconds):
    monkeypatch.setenv("OLLAMA_KEEP_ALIVE", text)
    assert default_keep_alive_s() == seconds
