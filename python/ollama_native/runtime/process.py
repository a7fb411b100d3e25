"""The parent's side of one child process, from its start to its last words."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import IO, TYPE_CHECKING, Any, cast

from ollama_native import settings
from ollama_native.errors import ClosedError, Error, WorkerError, as_error
from ollama_native.events import Cancel, Failed
from ollama_native.printable import harmless
from ollama_native.runtime import channel, spawning
from ollama_native.runtime.durations import HANG_TIMEOUT, hang_timeout_s

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_LAST_LINES = 6
_LINE_BYTES = 500
# A hang is counted in pulses and not by the clock, which leaps when the machine or this process has been suspended.
_PULSES = 10
# Windows has statuses for these faults, where other systems have signals.
_FAULTS = (-signal.SIGSEGV, -signal.SIGFPE, 0xC0000005, 0xC0000094)
_SIGKILL = 9


class UnstartedError(WorkerError):
    """The process ended before it took up the request, which another may therefore be given."""


class ChildProcess:
    """Runs `build()` in a new process and passes requests to the host that it returns. Only `stop` blocks.

    Requests may be submitted before the host is `ready`. Sinks are called on `loop` if one is given, which saves
    waking a thread for each token, and otherwise on a thread. A process that hangs is killed.
    """

    def __init__(self, build: Callable[[], object] | channel.Asking, loop: AbstractEventLoop | None = None) -> None:
        self.ready: Future[None] = Future()
        self.question: Future[Any] = Future()
        """What an `Asking` build asks next, if it gets that far. It waits for `answer`."""
        self._sinks: dict[int, Callable[[Any], None]] = {}
        self._running: set[int] = set()
        self._hang_timeout_s = hang_timeout_s()
        self._still_pulses = 0
        self._exited = threading.Event()
        self._ids = itertools.count(channel.READY + 1)
        self._error: Error | None = None
        self._delivering = threading.RLock()
        self._last_words: deque[str] = deque(maxlen=_LAST_LINES)
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._outbox.put(channel.frame(build))

        # Only a model's build asks, and only a model needs what the spare has imported.
        self._process = (isinstance(build, channel.Asking) and spawning.take_spare()) or spawning.spawn()
        self._output = cast(IO[bytes], self._process.stdout)
        self._reader = channel.Reader(self._output.fileno())
        self._hung_up = self._hung = False
        _start(self._write, self._process.stdin)
        self._listener = _start(self._listen, self._process.stderr)
        if loop and os.name == "posix":  # Windows cannot select on a pipe.
            loop.call_soon_threadsafe(loop.add_reader, self._output.fileno(), self._read_on_loop, loop)
        else:
            _start(self._read_on_thread)
        if self._hang_timeout_s < math.inf:
            _start(self._watch)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return not (self._error or self._hung_up) and self._process.poll() is None

    @property
    def crash(self) -> WorkerError | None:
        """How it ended, if nobody asked it to."""
        return self._error if isinstance(self._error, WorkerError) else None

    @property
    def faulted(self) -> bool:
        """Whether it ended on a wrong address or a division by zero, which a lack of memory does not cause."""
        return self._process.returncode in _FAULTS

    def submit(self, request: object, sink: Callable[[Any], None], *, stream: bool = True) -> Cancel:
        job_id = next(self._ids)
        data = channel.frame((job_id, request, stream))
        with self._delivering:
            if self._error:
                sink(_failure(self._error, running=False))
            else:
                self._sinks[job_id] = sink
                self._outbox.put(data)

        def cancel() -> None:
            if self._take_sink(job_id) is not None:
                self._outbox.put(channel.frame((job_id,)))

        return cancel

    def answer(self, answer: object) -> None:
        self.question = Future()
        self._outbox.put(channel.frame((channel.ASKING, answer)))

    def hang_up(self) -> None:
        """Fail the unfinished requests and let the child tidy up and exit by itself."""
        self._fail(ClosedError("the model was closed"))

    def stop(self, grace_s: float = 0) -> None:
        """Fail the unfinished requests, and return once the child's memory is free. It may tidy up for `grace_s`."""
        self.hang_up()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_s)
        self._process.kill()
        self._process.wait()

    def _take_sink(self, job_id: int) -> Callable[[Any], None] | None:
        sink = self._sinks.pop(job_id, None)
        self._running.discard(job_id)
        return sink

    def _watch(self) -> None:
        while not self._exited.wait(min(self._hang_timeout_s / _PULSES, threading.TIMEOUT_MAX)):
            if self._still_pulses >= _PULSES:
                self._hung = True
                self._process.kill()
            elif self.ready.done():  # A load has a timeout of its own.
                self._still_pulses += 1  # until the answer says otherwise
                self._outbox.put(channel.frame((channel.PULSE,)))

    def _write(self, pipe: IO[bytes]) -> None:
        with pipe, contextlib.suppress(OSError):  # The reader reports a child that has died.
            while (data := self._outbox.get()) is not None:
                channel.write(pipe.fileno(), data)
                del data  # A large prompt is not kept while this thread waits.

    def _listen(self, pipe: IO[bytes]) -> None:
        with pipe:
            while data := pipe.readline(_LINE_BYTES):
                line = harmless(data.decode(errors="replace"))
                if line.strip():
                    self._last_words.append(line.strip())
                if settings.debug():
                    sys.stderr.write(line)

    def _read_on_thread(self) -> None:
        while self._read():
            pass
        self._report_exit()

    def _read_on_loop(self, loop: AbstractEventLoop) -> None:
        if not self._read():
            loop.remove_reader(self._output.fileno())
            _start(self._report_exit)

    def _read(self) -> bool:
        messages = self._reader.read()
        if messages is None:
            self._hung_up = True
            return False
        with self._delivering:
            for job_id, events in messages:
                self._deliver(job_id, events)
        return True

    def _deliver(self, job_id: int, events: list[Any]) -> None:
        match job_id:
            case channel.ASKING:
                self.question.set_result(events[0])
            case channel.PULSE:
                self._still_pulses = events[0]
            case channel.RUNNING:
                self._running.add(events[0])
                if events[0] not in self._sinks:  # cancelled, perhaps just now on another thread
                    self._running.discard(events[0])
            case channel.QUEUED:
                self._running.discard(events[0])
            case channel.READY if events:
                self._fail(events[0].error)
            case channel.READY:
                if not self.ready.done():
                    self.ready.set_result(None)
            case _:
                sink = self._take_sink(job_id) if channel.is_last(events[-1]) else self._sinks.get(job_id)
                if sink is not None:
                    for event in events:
                        sink(event)

    def _report_exit(self) -> None:
        self._output.close()
        status = self._process.wait()
        self._exited.set()
        self._listener.join(timeout=1)  # A debugger that the child started may hold the pipe open.
        words = "; its last words: " + " | ".join(self._last_words) if self._last_words else ""
        if self._hung:
            cause = f"hung, and was ended after {self._hang_timeout_s:g} s without progress ({HANG_TIMEOUT})"
        else:
            cause = f"stopped unexpectedly ({_describe(status)})"
        self._fail(WorkerError(f"the worker process {cause}{words}"))

    def _fail(self, error: Error) -> None:
        with self._delivering:
            if self._error:
                return
            self._error = error
            self._outbox.put(None)
            if not self.ready.done():
                self.ready.set_exception(error)
            for job_id in list(self._sinks):
                running = job_id in self._running
                if (sink := self._take_sink(job_id)) is not None:
                    sink(_failure(error, running=running))


def _failure(error: Error, *, running: bool) -> Failed:
    unstarted = isinstance(error, WorkerError) and not running
    return Failed(UnstartedError(str(error)) if unstarted else as_error(error))


def _start(target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name="ollama-native-pipe", daemon=True)
    thread.start()
    return thread


def _describe(status: int) -> str:
    if status >= 0:
        return f"exit status {status}" if status < 256 else f"exit status {status:#x}"
    hint = ", which the system sends when memory runs out" if -status == _SIGKILL else ""
    return f"signal {-status}{hint}"
