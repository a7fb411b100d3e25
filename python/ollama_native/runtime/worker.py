"""A loaded model in a process of its own, so that a native crash costs only the requests then running on it."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ollama_native import machine, settings
from ollama_native.errors import Error, ModelFileError, WorkerError
from ollama_native.estimate import Estimate, MakeRoom
from ollama_native.events import Cancel, Host, Sink
from ollama_native.options import LoadOptions
from ollama_native.request import AnyRequest, ModelSpec
from ollama_native.runtime.channel import Asking
from ollama_native.runtime.durations import load_timeout_s
from ollama_native.runtime.process import ChildProcess

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_WATCH_S = 1.0
_SAVING_S = 1.5
"""For the last blocks of a saved prompt. A worker that has none to write exits at once."""


def load_here(spec: ModelSpec, options: LoadOptions, make_room: MakeRoom = Estimate.check) -> Host:
    """Load a model in the calling process. Only that process imports the native module."""
    from ollama_native.loading import load

    # Reading the file needs neither the engine nor the GIL, and importing the engine takes about as long.
    importing = threading.Thread(target=_import_engine, name="ollama-native-import")
    importing.start()
    try:
        loaded = load(spec, options, make_room)
    finally:
        importing.join()
    from ollama_native.model import LoadedModel

    return LoadedModel(spec, options, loaded)


def _import_engine() -> None:
    with suppress(Exception):  # The caller meets the same error when it imports.
        import_module("ollama_native.model")


class Worker:
    """A `Host` whose model runs in a child process. The constructor waits for the load and raises its errors.

    When the process dies, its requests fail with its last words. Those that it had not begun, and all later ones, fail
    with `UnstartedError`.
    With a `loop`, sinks are called on it, and the constructor must be called on some other thread.
    """

    def __init__(
        self,
        spec: ModelSpec,
        options: LoadOptions,
        make_room: MakeRoom = Estimate.check,
        *,
        loop: AbstractEventLoop | None = None,
        load: Callable[[ModelSpec, LoadOptions, MakeRoom], Host] = load_here,
    ) -> None:
        self._name = spec.name
        self._process = ChildProcess(Asking(partial(load, spec, options)), loop)
        grace_s = _SAVING_S if settings.flag(settings.PROMPT_CACHE) else 0
        self._stop = weakref.finalize(self, self._process.stop, grace_s)  # It also runs when the interpreter exits.
        try:
            self._await_load(make_room)
        except BaseException:
            self.close()
            raise

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.alive

    @property
    def crash(self) -> WorkerError | None:
        return self._process.crash

    def private_bytes(self) -> int:
        return machine.private_memory(self.pid)

    def submit(self, request: AnyRequest, sink: Sink, *, stream: bool = True) -> Cancel:
        """Never blocks. Without `stream`, the child sends the events in hundreds, and so seldom wakes us."""
        return self._process.submit(request, sink, stream=stream)

    def close(self) -> None:
        self._stop()

    def _await_load(self, make_room: MakeRoom) -> None:
        process = self._process
        self._await_any(process.ready, process.question)
        if process.crash and process.faulted and not process.question.done():
            raise ModelFileError(
                f"{self._name} cannot be loaded: llama.cpp crashed on the headers of its files, which are probably "
                f"damaged; pull or convert the model again ({process.crash})"
            )
        while not process.ready.done():
            estimate: Estimate = process.question.result()
            if (claims := make_room(estimate)) is None:
                estimate.log_omissions()  # The child's own log is shown only for debugging.
            process.answer(claims)
            self._await_any(process.ready, process.question)
        process.ready.result()

    def _await_any(self, *futures: Future[Any]) -> None:
        """A load may take any time, as long as it does not stand still."""
        timeout_s = load_timeout_s()
        mark, moved_at = None, time.monotonic()
        while not wait(futures, min(_WATCH_S, timeout_s), FIRST_COMPLETED).done:
            if (latest := machine.progress_mark(self.pid)) != mark:
                mark, moved_at = latest, time.monotonic()
            elif time.monotonic() - moved_at >= timeout_s:
                raise Error(
                    f"timed out waiting for {self._name} to load: it made no progress for {timeout_s:g} s; "
                    "check the disk that it is on, or raise OLLAMA_LOAD_TIMEOUT"
                )
