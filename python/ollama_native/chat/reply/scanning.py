"""Finding markers in text that arrives in pieces."""

from collections.abc import Iterable


def held_back(text: str, markers: Iterable[str]) -> int:
    """The length of the longest end of `text` that a marker starts with and goes on from."""
    longest = 0
    for marker in markers:
        start = text.find(marker[0], max(len(text) - len(marker) + 1, 0))
        while start >= 0 and not marker.startswith(text[start:]):
            start = text.find(marker[0], start + 1)
        if start >= 0:
            longest = max(longest, len(text) - start)
    return longest
