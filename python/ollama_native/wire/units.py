"""Sizes, counts, ages and durations, worded as Ollama words them."""

_HOUR = 3600
_DAY = 24 * _HOUR
# Each unit, its seconds, and the age at which the next takes over.
_AGES = (
    ("second", 1, 60),
    ("minute", 60, _HOUR),
    ("hour", _HOUR, 2 * _DAY),
    ("day", _DAY, 14 * _DAY),
    ("week", 7 * _DAY, 60 * _DAY),
    ("month", 30 * _DAY, 730 * _DAY),
    ("year", 365 * _DAY, float("inf")),
)
_COUNTS = ((10**9, "B", 1), (10**6, "M", 2), (10**3, "K", 0))
_SINGULAR = {"second": "1 second", "minute": "About a minute", "hour": "About an hour"}


def size(count: int) -> str:
    """In decimal units, rounded down from ten upwards: `144 MB`, `1.8 GB`."""
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("KB", 10**3)):
        if count >= scale:
            whole = count >= 10 * scale or count % scale == 0
            return f"{count // scale} {unit}" if whole else f"{count / scale:.1f} {unit}"
    return f"{count} B"


def count(number: int) -> str:
    """Of parameters: `134.52M`, `1.7B`, `7B`."""
    scale, unit, decimals = next((step for step in _COUNTS if number >= step[0]), (1, "", 0))
    return f"{number / scale:.{decimals if number % scale else 0}f}{unit}"


def age(seconds: float) -> str:
    """`3 seconds ago`, or `4 minutes from now` for a negative age."""
    unit, number = next((unit, int(abs(seconds) // each)) for unit, each, limit in _AGES if abs(seconds) < limit)
    amount = {0: "Less than a second", 1: _SINGULAR.get(unit)}.get(number) or f"{number} {unit}s"
    return f"{amount} {'ago' if seconds >= 0 else 'from now'}"


def duration(seconds: float) -> str:
    """As Go prints it, to the microsecond: `12.5ms`, `1m2.25s`."""
    microseconds = round(seconds * 1e6)
    if 0 < microseconds < 10**6:
        return f"{microseconds}µs" if microseconds < 1000 else f"{_decimal(microseconds / 1e3)}ms"
    minutes, microseconds = divmod(microseconds, 60 * 10**6)
    hours, minutes = divmod(minutes, 60)
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{larger}{_decimal(microseconds / 1e6)}s"


def _decimal(number: float) -> str:
    return f"{number:.6f}".rstrip("0").rstrip(".")
