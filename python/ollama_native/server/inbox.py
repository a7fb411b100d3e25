"""Holds a request's events from the moment they arrive until its client has room for them."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

from ollama_native import limits
from ollama_native.errors import InvalidRequestError
from ollama_native.events import Failed, Text
from ollama_native.runtime.channel import is_last

_Item = TypeVar("_Item")

# About what an event, or one of its log probabilities, takes in memory.
_OBJECT_BYTES = 300
# A reader that catches up gets its backlog in parts, so that wording it does not hold up the others.
_MOST_AT_ONCE = 256


class Inbox(Generic[_Item]):
    """Takes events on any thread, and hands them to one task.

    The model never waits for a reader. If the reader of a `stream` falls too far behind, `on_full` is called to stop
    the work, and the reader gets what had arrived by then and an error.
    """

    def __init__(self, *, stream: bool, on_full: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._items: deque[_Item] = deque()
        self._failure: Failed | None = None
        self._ended = False
        self._arrived = asyncio.Event()
        self._room_bytes = limits.BACKLOG.value() if stream else math.inf
        self._on_full = on_full

    def put(self, item: _Item | Failed) -> None:
        if threading.get_ident() != self._thread:
            self._loop.call_soon_threadsafe(self.put, item)
            return
        if self._ended:
            return
        self._ended = is_last(item)
        self._arrived.set()
        if isinstance(item, Failed):
            self._failure = item
            return
        self._items.append(item)
        self._room_bytes -= _size_bytes(item)
        if self._room_bytes < 0 and not self._ended:
            message = f"the client fell more than {limits.BACKLOG.value():,} bytes behind in reading this stream"
            self.put(Failed(InvalidRequestError(f"{message}; {limits.BACKLOG.advice}")))
            self._on_full()

    async def __aiter__(self) -> AsyncIterator[list[_Item]]:
        """What has arrived each time, up to the last event. A failure is raised after the events before it."""
        while self._items or not self._ended:
            if not self._items:
                self._arrived.clear()
                await self._arrived.wait()
                continue
            items = [self._items.popleft() for _ in range(min(len(self._items), _MOST_AT_ONCE))]
            self._room_bytes += sum(map(_size_bytes, items))
            yield items
            if len(items) == _MOST_AT_ONCE:
                await asyncio.sleep(0)
        if self._failure:
            raise self._failure.error


def _size_bytes(item: object) -> int:
    if not isinstance(item, Text):
        return _OBJECT_BYTES
    objects = 1 + sum(1 + len(logprob.top_logprobs) for logprob in item.logprobs)
    return objects * _OBJECT_BYTES + len(item.text) + len(item.thinking)
