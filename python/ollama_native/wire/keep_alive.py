"""How long an idle model stays loaded, in seconds. Infinity is forever."""

import math
import re

from ollama_native import settings
from ollama_native.errors import InvalidRequestError

_DEFAULT_S = 300.0
_UNITS_S = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = re.compile(f"({_NUMBER})({'|'.join(_UNITS_S)})")
_DURATION = re.compile(f"[-+]?(?:0|(?:{_PART.pattern})+)")
_BARE_NUMBER = re.compile(f"[-+]?{_NUMBER}")
# Go's durations end here, at about 292 years.
LONGEST_S = 2**63 / 1e9


def keep_alive_s(value: object) -> float | None:
    """Read a request's `keep_alive`: a number of seconds or a Go duration. Negative is forever."""
    if value is None:
        return None
    seconds = _duration_s(value) if isinstance(value, str) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or seconds != seconds:
        raise InvalidRequestError(f'keep_alive must be a number of seconds or a duration like "5m", not {value!r:.60}')
    return float(seconds) if 0 <= seconds < LONGEST_S else math.inf


def default_keep_alive_s() -> float:
    return setting_s("OLLAMA_KEEP_ALIVE", _DEFAULT_S)


def setting_s(name: str, default_s: float) -> float:
    """A variable that holds a duration or seconds. As in Ollama, anything unreadable means the default."""
    text = settings.text(name)
    try:
        return keep_alive_s(float(text) if _BARE_NUMBER.fullmatch(text) else text) or 0.0
    except InvalidRequestError:
        return default_s


def _duration_s(text: str) -> float:
    if not _DURATION.fullmatch(text):
        problem = "missing unit in duration" if _BARE_NUMBER.fullmatch(text) else "invalid duration"
        raise InvalidRequestError(f'keep_alive: time: {problem} "{text:.60}"')
    seconds = sum(float(number) * _UNITS_S[unit] for number, unit in _PART.findall(text))
    return -seconds if text.startswith("-") else seconds
