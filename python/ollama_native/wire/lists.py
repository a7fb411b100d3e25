"""The long lists of a reply. As Python's objects, vectors and log probabilities take ten times their own memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

_Source = TypeVar("_Source")

FEW_ITEMS = 16
"""So many vectors, or tokens with their alternatives, are made and written in about a millisecond."""


class LazyList:
    """Its items are made each time that it is read. It is never empty."""

    def __init__(self, make: Callable[[_Source], object], sources: Sequence[_Source]) -> None:
        self._make: Callable[[Any], object] = make
        self._sources: Sequence[Any] = sources

    def __iter__(self) -> Iterator[object]:
        return map(self._make, self._sources)


def listed(make: Callable[[_Source], object], sources: Sequence[_Source]) -> list[object] | LazyList:
    return LazyList(make, sources) if len(sources) > FEW_ITEMS else list(map(make, sources))


def in_full(reply: dict[str, Any]) -> dict[str, Any]:
    """One of Ollama's replies, for a caller in this process."""
    return {key: list(value) if isinstance(value, LazyList) else value for key, value in reply.items()}
