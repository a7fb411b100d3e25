"""Runs requests in this process for an event loop. A thread takes each blocking step, and none waits for tokens."""

import asyncio
import threading
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from ollama_native.client.failures import response_errors
from ollama_native.client.local import AT_ONCE, LocalTransport, Patience
from ollama_native.client.transport import Json, with_stream
from ollama_native.errors import ClosedError
from ollama_native.events import Progress

_WAKE = object()


class AsyncLocalTransport:
    def __init__(self, timeout_s: float | None = None) -> None:
        self._timeout_s = timeout_s

    async def call(self, route: str, body: Json | None = None) -> Json:
        if route in AT_ONCE:
            return await asyncio.to_thread(LocalTransport().call, route, body)
        last: Json = {}
        async with aclosing(self._parts(route, with_stream(route, body, False))) as parts:
            async for part in parts:
                last = part
        return last

    def stream(self, route: str, body: Json) -> AsyncGenerator[Json, None]:
        return self._parts(route, with_stream(route, body, True))

    async def send_blob(self, path: Path, digest: str) -> None:
        cancelled = threading.Event()

        def stop_if_cancelled(_: Progress) -> None:
            if cancelled.is_set():
                raise ClosedError("the request was cancelled")

        try:
            await asyncio.to_thread(LocalTransport().send_blob, path, digest, stop_if_cancelled)
        finally:
            cancelled.set()

    async def close(self) -> None:
        """The loaded models belong to the process."""

    async def _parts(self, route: str, body: Json) -> AsyncGenerator[Json, None]:
        # The first import takes long enough to stall the loop.
        await asyncio.to_thread(import_module, "ollama_native.client.exchanges")
        from ollama_native.client.exchanges import Step, exchange_for

        inbox = _Inbox()
        patience = Patience(self._timeout_s)
        with response_errors(), closing(exchange_for(route, body, inbox.put)) as exchange:
            while not exchange.finished:
                item = await inbox.get(patience)
                if isinstance(item, Step):
                    await asyncio.to_thread(item.run)
                    patience.renew()
                elif parts := exchange.parts(item):
                    for part in parts:
                        yield part
                    patience.renew()


class _Inbox:
    """Takes items on any thread, and hands them to one task."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._items: asyncio.Queue[Any] = asyncio.Queue()

    def put(self, item: Any) -> None:
        with suppress(RuntimeError):  # The loop has closed, and the model must go on for its other requests.
            self._loop.call_soon_threadsafe(self._items.put_nowait, item)

    async def get(self, patience: Patience) -> Any:
        # Not `wait_for`, which before Python 3.12 can swallow a cancel.
        while True:
            left_s = patience.left_s()
            if left_s is None:
                return await self._items.get()
            timer = self._loop.call_later(left_s, self._items.put_nowait, _WAKE)
            try:
                item = await self._items.get()
            finally:
                timer.cancel()
            if item is not _WAKE:
                return item
