"""Ends the connections of clients that have stopped reading, each of which would hold its reply for ever."""

import asyncio
import math
from collections.abc import Callable, Iterable

from ollama_native.runtime.durations import client_timeout_s

_LOOKS = 10


def unsent_bytes(transport: asyncio.WriteTransport) -> int:
    try:
        return transport.get_write_buffer_size()
    except AttributeError:  # asyncio takes a TLS transport apart when it is closed a second time.
        return 0


async def end_stalled(transports: Callable[[], Iterable[asyncio.WriteTransport]]) -> None:
    """Runs until it is cancelled. A client has stalled while what waits to be sent to it stays the same size."""
    timeout_s = client_timeout_s()
    seen: dict[asyncio.WriteTransport, tuple[int, int]] = {}
    while timeout_s < math.inf:
        await asyncio.sleep(timeout_s / _LOOKS)
        before, seen = seen, {}
        for transport in transports():
            if size := unsent_bytes(transport):
                last_size, looks = before.get(transport, (0, 0))
                seen[transport] = size, looks + 1 if size == last_size else 0
        for transport, (_, looks) in seen.items():
            if looks >= _LOOKS:
                transport.abort()
