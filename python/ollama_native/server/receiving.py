"""Reads the bodies of requests, within limits on their size and on how long their clients may stand still."""

import asyncio
import io
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect, Request

from ollama_native import allocator, limits
from ollama_native.errors import BusyError, InvalidRequestError
from ollama_native.runtime.durations import CLIENT_TIMEOUT, client_timeout_s

_FREE_BYTES = 2**18
"""Of each body. They do not count, so that large requests cannot keep usual ones out."""
_HUGE_BYTES = 2**21


class StalledError(InvalidRequestError):
    status_code = 408


class Bodies:
    """Those of the requests that a server has not yet answered."""

    def __init__(self) -> None:
        self._held_bytes = 0

    @asynccontextmanager
    async def holding(self, request: Request) -> AsyncIterator[bytes]:
        largest = limits.BODY.value()
        most_held = max(limits.BODIES.value(), largest)
        _check_size(int(request.headers.get("content-length", 0)), largest)
        body, size, counted = io.BytesIO(), 0, 0
        try:
            async for piece in arriving(request):
                size += len(piece)
                _check_size(size, largest)
                if (more := size - _FREE_BYTES - counted) > 0:
                    if self._held_bytes + more > most_held:
                        raise BusyError(
                            f"server busy, please try again. unanswered requests hold {most_held:,} bytes; "
                            f"{limits.BODIES.advice}"
                        )
                    self._held_bytes += more
                    counted += more
                body.write(piece)
            yield body.getvalue()  # This makes no copy.
        finally:
            self._held_bytes -= counted
            body.close()
            if size > _HUGE_BYTES:
                allocator.trim()


async def arriving(request: Request) -> AsyncIterator[bytes]:
    """The body, piece by piece. Raises `StalledError`, or Starlette's `ClientDisconnect`."""
    timeout_s = client_timeout_s()
    more = True
    while more:
        # Not `wait_for`, which before Python 3.12 loses a cancellation that comes together with a piece.
        receiving = asyncio.ensure_future(request.receive())
        try:
            done, _ = await asyncio.wait([receiving], timeout=timeout_s if timeout_s < math.inf else None)
        finally:
            receiving.cancel()
        if not done:
            raise StalledError(f"the request body stood still for {timeout_s:g} s; {CLIENT_TIMEOUT} sets that limit")
        if (message := receiving.result())["type"] == "http.disconnect":
            raise ClientDisconnect
        more = message.get("more_body", False)
        yield message.get("body", b"")


def _check_size(size: int, largest: int) -> None:
    if size > largest:
        raise limits.TooLargeError(f"the request body is over {largest} bytes; {limits.BODY.advice}")
