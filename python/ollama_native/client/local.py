"""The transport that runs requests in this process. Each route imports what it needs, so listing stays quick."""

from __future__ import annotations

import time
from collections.abc import Generator, Mapping
from contextlib import closing
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from ollama_native.api import models
from ollama_native.api.routes import JOB_ROUTES, STORE_ROUTES
from ollama_native.client.failures import response_errors
from ollama_native.client.shared import Shared
from ollama_native.client.transport import Json, blob_chunks, with_stream
from ollama_native.events import Answer, Progress, Report
from ollama_native.progress import terminal_progress
from ollama_native.store.store import Store

if TYPE_CHECKING:
    from ollama_native.request import ModelInfo

AT_ONCE = frozenset({*STORE_ROUTES, "ps"})
"""The routes that wait for no model and no job."""


class Patience:
    """A read timeout as httpx has it: the longest wait for a whole reply, or for the next part of a stream."""

    def __init__(self, timeout_s: float | None) -> None:
        self._timeout_s = timeout_s
        self.renew()

    def renew(self) -> None:
        self._since = time.monotonic()

    def left_s(self) -> float | None:
        """Raises once there is none left."""
        if self._timeout_s is None:
            return None
        left_s = self._since + self._timeout_s - time.monotonic()
        if left_s <= 0:
            import httpx

            raise httpx.ReadTimeout(f"no reply within the client's timeout of {self._timeout_s} s")
        return left_s


class LocalTransport:
    def __init__(self, timeout_s: float | None = None) -> None:
        self._timeout_s = timeout_s

    def call(self, route: str, body: Json | None = None) -> Json:
        """A job shows its progress on a terminal."""
        body = with_stream(route, body, False)
        if route in AT_ONCE:
            with response_errors():
                return _at_once(route, body)
        with terminal_progress() as show, closing(self._parts(route, body)) as parts:
            for part in parts:
                if route in JOB_ROUTES:
                    show(Progress(**part))
        return part

    def stream(self, route: str, body: Json) -> Generator[Json, None, None]:
        return self._parts(route, with_stream(route, body, True))

    def send_blob(self, path: Path, digest: str, progress: Report | None = None) -> None:
        from ollama_native.store.uploads import Upload, has_blob

        store = Store()
        with response_errors():
            if has_blob(store, digest):
                return
            with Upload(store, digest) as upload, closing(blob_chunks(path, digest, progress)) as chunks:
                for chunk in chunks:
                    upload.write(chunk)
                upload.finish()

    def info(self, model: str, options: Mapping[str, Any] | None = None) -> ModelInfo:
        """Load a model and ask it about itself, which no server's route does."""
        from ollama_native import streams
        from ollama_native.client.exchanges import find
        from ollama_native.options import check
        from ollama_native.request import Question
        from ollama_native.wire.calls import Call

        with response_errors():
            call = Call(model, None, check(options or {}))
            with terminal_progress() as show:
                spec = find(call, show)
            with closing(Shared.current().runtime.lease(spec, call.load_options(spec))) as lease:
                (answer,) = (event for event in streams.events(lease, Question("info")) if isinstance(event, Answer))
        info: ModelInfo = answer.value
        return info

    def close(self) -> None:
        """The loaded models belong to the process."""

    def _parts(self, route: str, body: Json) -> Generator[Json, None, None]:
        from ollama_native.client.exchanges import Step, exchange_for

        inbox: SimpleQueue[Any] = SimpleQueue()
        patience = Patience(self._timeout_s)
        with response_errors(), closing(exchange_for(route, body, inbox.put)) as exchange:
            while not exchange.finished:
                try:
                    item = inbox.get(timeout=patience.left_s())
                except Empty:
                    continue
                if isinstance(item, Step):
                    item.run()
                    patience.renew()
                elif parts := exchange.parts(item):
                    yield from parts
                    patience.renew()


def _at_once(route: str, body: Json) -> Json:
    shared = Shared.existing()
    if route == "ps":
        return models.ps(Store(), shared.runtime.loaded() if shared else [])
    if route == "delete":
        return models.delete(Store(), body, shared.runtime if shared else None)
    return STORE_ROUTES[route](Store(), body)
