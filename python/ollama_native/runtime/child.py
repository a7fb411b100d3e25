"""The program of a child process: build one host and serve the parent's requests until the parent has gone."""

import contextlib
import math
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from queue import SimpleQueue
from typing import Any, NoReturn

from ollama_native.errors import Error, as_error
from ollama_native.events import Cancel, Failed, Watchable
from ollama_native.platforms import take_standard_input
from ollama_native.printable import guard_log, harmless
from ollama_native.request import is_long
from ollama_native.runtime import channel, spawning

# Rendering and tokenising run on these threads, so that a slow request holds up neither cancels nor others.
_PREPARING_THREADS = 32
# The parent's event loop decodes each message in one go.
_MOST_UNSENT = 256
_TIDYING_S = 2.0
# Each write wakes the server, for about 0.25 ms of a core that the model needs, and then its client. So the tokens
# of a stream that outruns the eye travel together. A first token, a last one and a slower stream never wait.
_GATHER_S = 0.025
_STRAGGLER_S = 0.1


@dataclass
class _Job:
    id: int
    stream: bool
    cancel: Cancel | None = None
    unsent: list[Any] = field(default_factory=list)
    sent_at: float = -math.inf
    started: bool = False
    queued: bool = False
    """As far as the parent knows."""


class _Child:
    def __init__(self, build: Callable[[], Any] | channel.Asking, output: int) -> None:
        self.answers: SimpleQueue[object] = SimpleQueue()
        self._output = output
        self._writing = threading.Lock()
        self._jobs: dict[int, _Job] = {}
        self._pulses = 0
        self._preparing: dict[int, int] = {}  # the pulse at which each began
        self._mark: tuple[object, int] = None, 0
        self._gathering = threading.Event()
        threading.Thread(target=self._flush_stragglers, daemon=True).start()
        self._threads = ThreadPoolExecutor(_PREPARING_THREADS)
        # While one waits here it is queued: it holds no thread, can be cancelled, and outlives a crash.
        self._long_requests = ThreadPoolExecutor(1)
        self._host = self._threads.submit(self._build, build)

    def submit(self, job_id: int, request: object, stream: bool) -> None:
        job = self._jobs[job_id] = _Job(job_id, stream)
        (self._long_requests if is_long(request) else self._threads).submit(self._start, job, request)

    def cancel(self, job_id: int) -> None:
        job = self._jobs.pop(job_id, None)
        if job and job.cancel:
            job.cancel()

    def pulse(self) -> None:
        self._pulses += 1
        host = self._host.result() if self._host.done() else None
        mark = host.progress_mark() if isinstance(host, Watchable) else None
        if mark is None or mark != self._mark[0]:
            self._mark = mark, self._pulses
        still_since = min([self._mark[1], *self._preparing.copy().values()])
        with self._writing:
            self._send(channel.PULSE, [self._pulses - still_since])

    def close(self) -> None:
        """Give the host a moment to tidy up, as a pull must."""
        if self._host.done():
            wait([self._threads.submit(self._host.result().close)], _TIDYING_S)

    def _build(self, build: Callable[[], Any] | channel.Asking) -> Any:
        try:
            host = build.build(self._ask) if isinstance(build, channel.Asking) else build()
        except BaseException as cause:
            self._send(channel.READY, [_failure(cause)])
            os._exit(1)
        with self._writing:
            self._send(channel.READY, [])
        return host

    def _ask(self, question: object) -> object:
        """A parent that refuses ends this process."""
        self._send(channel.ASKING, [question])
        return self.answers.get()

    def _start(self, job: _Job, request: object) -> None:
        host = self._host.result()
        if job.id not in self._jobs:
            return
        # Preparing counts as running, or a request that crashes the tokenizer would go on to crash the next worker.
        with self._writing:
            self._send(channel.RUNNING, [job.id])
        self._preparing[job.id] = self._pulses
        hooks = [partial(self._note_start, job)] if isinstance(host, Watchable) else []
        try:
            job.cancel = cancel = host.submit(request, partial(self._deliver, job), *hooks)
        except BaseException as cause:
            self._deliver(job, _failure(cause))
            return
        finally:
            del self._preparing[job.id]
        if job.id not in self._jobs:  # cancelled while it was being prepared
            cancel()
        elif hooks and len(self._jobs) > 1:  # One that is alone starts at once, and is spared two more writes.
            self._note_waiting(job)

    def _note_waiting(self, job: _Job) -> None:
        with self._writing:
            if not job.started:
                job.queued = True
                self._send(channel.QUEUED, [job.id])

    def _note_start(self, job: _Job) -> None:
        with self._writing:
            job.started = True
            if job.queued:
                self._send(channel.RUNNING, [job.id])

    def _deliver(self, job: _Job, event: object) -> None:
        # The engine's own thread writes, between steps: a writer thread would wake during the next step and stall
        # the spinning compute threads. The parent always drains the pipe, whatever its clients do.
        with self._writing:
            job.unsent.append(Failed(as_error(event.error)) if isinstance(event, Failed) else event)
            if channel.is_last(event):
                self._jobs.pop(job.id, None)
                self._flush(job)
            elif len(job.unsent) >= _MOST_UNSENT or (job.stream and time.monotonic() - job.sent_at >= _GATHER_S):
                self._flush(job)
            elif job.stream and not self._gathering.is_set():
                self._gathering.set()

    def _flush_stragglers(self) -> NoReturn:
        """Gathered events normally leave with a later one. This sends them when the engine turns to other work."""
        while True:
            self._gathering.wait()
            time.sleep(_STRAGGLER_S)
            with self._writing:
                self._gathering.clear()
                for job in self._jobs.copy().values():
                    if job.stream and job.unsent:
                        self._flush(job)

    def _flush(self, job: _Job) -> None:
        events, job.unsent, job.sent_at = job.unsent, [], time.monotonic()
        self._send(job.id, events)

    def _send(self, job_id: int, events: list[Any]) -> None:
        with contextlib.suppress(OSError):  # The parent has gone, as the main thread is about to find.
            channel.write(self._output, channel.frame((job_id, events)))


def _failure(cause: BaseException) -> Failed:
    if not isinstance(cause, Error):
        print(harmless("".join(traceback.format_exception(cause))), end="", file=sys.stderr)
    return Failed(as_error(cause))


def _messages(fd: int) -> Iterator[Any]:
    reader = channel.Reader(fd)
    while (messages := reader.read()) is not None:
        yield from messages


def _exit_with_parent(parent: int) -> NoReturn:
    """The end of our input is the usual sign, but a fork of the parent can keep that pipe open."""
    while os.getppid() == parent:
        time.sleep(1)
    time.sleep(_TIDYING_S)
    os._exit(0)


def _serve(messages: Iterator[Any], output: int) -> None:
    if (build := next(messages, None)) is None:
        return
    # A model has nothing to tidy up that is worth outliving its server for.
    spawning.bind_to_parent(at_once=isinstance(build, channel.Asking))
    child = _Child(build, output)
    for message in messages:
        if message[0] == channel.ASKING:
            child.answers.put(message[1])
        elif message == (channel.PULSE,):
            child.pulse()
        elif len(message) == 1:
            child.cancel(*message)
        else:
            child.submit(*message)
    child.close()


def main(*, warm: bool = False) -> NoReturn:
    # Anything that a library prints must stay out of the channel.
    output = os.dup(1)
    os.dup2(2, 1)
    requests = take_standard_input()
    guard_log()
    # A service manager sends this to all our processes at once, and the server needs us while it drains.
    signal.signal(signal.SIGTERM, lambda *_: None)
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    try:
        if warm:
            import_module("ollama_native.runtime.worker")
            import_module("ollama_native.model")
        _serve(_messages(requests), output)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # An ordinary exit would wait for a load that is still running.
