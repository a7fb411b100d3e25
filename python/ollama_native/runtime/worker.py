"""A loaded model in a process of its own, so that a native crash costs only the requests then running on it."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from ollama_native.events import Cancel, Host, Sink
from ollama_native.options import LoadOptions
from ollama_native.request import AnyRequest, ModelSpec
from ollama_native.runtime.process import ChildProcess

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


def load_here(spec: ModelSpec, options: LoadOptions) -> Host:
    """Load a model in the calling process. Only that process imports the native module."""
    from ollama_native.model import LoadedModel

    return LoadedModel(spec, options)


class Worker:
    """A `Host` whose model runs in a child process. The constructor waits for the load and raises its errors.

    When the process dies, its requests fail with its last words and the next request starts another.
    With a `loop`, sinks are called on it, and the constructor must be called on some other thread.
    """

    def __init__(
        self,
        spec: ModelSpec,
        options: LoadOptions,
        *,
        loop: AbstractEventLoop | None = None,
        load: Callable[[ModelSpec, LoadOptions], Host] = load_here,
    ) -> None:
        self._spawn = partial(ChildProcess, partial(load, spec, options), loop)
        self._lock = threading.Lock()
        self._closed = False
        self._start()
        try:
            self._process.ready.result()
        except BaseException:
            self.close()
            raise

    @property
    def pid(self) -> int:
        return self._process.pid

    def submit(self, request: AnyRequest, sink: Sink, *, stream: bool = True) -> Cancel:
        """Never blocks. Without `stream`, the child keeps the events until the last, and so wakes us only once."""
        with self._lock:
            if not self._closed and not self._process.alive:
                self._stop.detach()
                self._start()
            process = self._process
        return process.submit(request, sink, stream=stream)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._stop()

    def _start(self) -> None:
        self._process = self._spawn()
        self._stop = weakref.finalize(self, self._process.stop)  # It also runs when the interpreter exits.
