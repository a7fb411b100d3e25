"""The parent's side of one child process, from its start to its last words."""

from __future__ import annotations

import contextlib
import itertools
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
from ollama_native.errors import ClosedError, Error
from ollama_native.events import Cancel, Failed
from ollama_native.runtime import channel, spawning

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_LAST_LINES = 6
_LINE_BYTES = 500


class ChildProcess:
    """Runs `build()` in a new process and passes requests to the host that it returns. Only `stop` blocks.

    Requests may be submitted before the host is `ready`. Sinks are called on `loop` if one is given, which saves
    waking a thread for each token, and otherwise on a thread.
    """

    def __init__(self, build: Callable[[], object] | channel.Asking, loop: AbstractEventLoop | None = None) -> None:
        self.ready: Future[None] = Future()
        self.question: Future[Any] = Future()
        """What an `Asking` build asks, if it gets that far. It waits for `give_leave`."""
        self._sinks: dict[int, Callable[[Any], None]] = {}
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
        self._hung_up = False
        _start(self._write, self._process.stdin)
        self._listener = _start(self._listen, self._process.stderr)
        if loop and os.name == "posix":  # Windows cannot select on a pipe.
            loop.call_soon_threadsafe(loop.add_reader, self._output.fileno(), self._read_on_loop, loop)
        else:
            _start(self._read_on_thread)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return not (self._error or self._hung_up) and self._process.poll() is None

    def submit(self, request: object, sink: Callable[[Any], None], *, stream: bool = True) -> Cancel:
        job_id = next(self._ids)
        data = channel.frame((job_id, request, stream))
        with self._delivering:
            if self._error:
                sink(Failed(channel.as_error(self._error)))
            else:
                self._sinks[job_id] = sink
                self._outbox.put(data)

        def cancel() -> None:
            if self._sinks.pop(job_id, None) is not None:
                self._outbox.put(channel.frame((job_id,)))

        return cancel

    def give_leave(self) -> None:
        self._outbox.put(channel.frame((channel.ASKING,)))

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

    def _write(self, pipe: IO[bytes]) -> None:
        with pipe, contextlib.suppress(OSError):  # The reader reports a child that has died.
            while (data := self._outbox.get()) is not None:
                channel.write(pipe.fileno(), data)
                del data  # A large prompt is not kept while this thread waits.

    def _listen(self, pipe: IO[bytes]) -> None:
        with pipe:
            while data := pipe.readline(_LINE_BYTES):
                line = data.decode(errors="replace")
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
        if job_id == channel.ASKING:
            self.question.set_result(events[0])
            return
        if job_id == channel.READY:
            if events:
                self._fail(events[0].error)
            elif not self.ready.done():
                self.ready.set_result(None)
            return
        sink = self._sinks.pop(job_id, None) if channel.is_last(events[-1]) else self._sinks.get(job_id)
        if sink is not None:
            for event in events:
                sink(event)

    def _report_exit(self) -> None:
        self._output.close()
        status = self._process.wait()
        self._listener.join(timeout=1)  # A debugger that the child started may hold the pipe open.
        words = "; its last words: " + " | ".join(self._last_words) if self._last_words else ""
        self._fail(Error(f"the worker process stopped unexpectedly ({_describe(status)}){words}"))

    def _fail(self, error: Error) -> None:
        with self._delivering:
            if self._error:
                return
            self._error = error
            self._outbox.put(None)
            if not self.ready.done():
                self.ready.set_exception(error)
            for job_id in list(self._sinks):
                if (sink := self._sinks.pop(job_id, None)) is not None:
                    sink(Failed(channel.as_error(error)))


def _start(target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name="ollama-native-pipe", daemon=True)
    thread.start()
    return thread


def _describe(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    hint = ", which the system sends when memory runs out" if -status == signal.SIGKILL else ""
    return f"signal {-status}{hint}"
