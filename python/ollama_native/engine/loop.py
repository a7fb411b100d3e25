"""The thread that steps a model. Requests join and leave between steps."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Generic, Protocol, TypeVar

from ollama_native.errors import ClosedError, Error
from ollama_native.events import Cancel, Event, Failed, Sink, Text

log = logging.getLogger(__name__)

TIDY_EVERY_S = 0.005
LAST_TIDYING_S = 1.0
"""The longest that closing waits for it."""


@dataclass(eq=False)
class Job:
    """A request inside the engine."""

    sink: Sink
    ended: bool = field(default=False, init=False)
    """It has had its last event, or was cancelled. Its stepper lets go of it at the next step."""
    on_start: Callable[[], None] | None = field(default=None, init=False)
    _held: list[Text] | None = field(default=None, init=False)

    def start(self) -> None:
        """Its stepper calls this before a step computes for it."""
        if on_start := self.on_start:
            self.on_start = None
            on_start()

    def hold(self) -> None:
        """Keep its text back until `deliver`, or until its last event."""
        self._held = self._held or []

    def deliver(self) -> None:
        held, self._held = self._held, None
        for text in held or ():
            self.emit(text)

    def emit(self, event: Event) -> None:
        if self._held is not None:
            if isinstance(event, Text):
                self._held.append(event)
                return
            self.deliver()
        if self.ended:
            return
        self.ended = not isinstance(event, Text)
        try:
            self.sink(event)
        except Exception:
            log.exception("dropping a request whose receiver failed")
            self.ended = True

    def cancel(self) -> None:
        self.ended = True


_Job = TypeVar("_Job", bound=Job)


class BatchError(Exception):
    """A batch could not be evaluated. The jobs that were not in it can go on."""

    def __init__(self, cause: Exception, jobs: Iterable[Job]) -> None:
        super().__init__(str(cause))
        self.jobs = list(jobs)


class Stepper(Protocol[_Job]):
    def add(self, job: _Job) -> None: ...

    def jobs(self) -> list[_Job]:
        """Those that it has not let go of."""

    def step(self) -> None:
        """Raises `BatchError` if only some of its jobs are lost."""

    def tidy(self) -> bool:
        """Do a little of the work that no request waits for. True if some is left."""
        return False

    def interrupt(self) -> None:
        """Make the running step fail soon. Called from another thread, and only when closing."""


class Engine(Generic[_Job]):
    def __init__(self, stepper: Stepper[_Job]) -> None:
        self._stepper: Stepper[_Job] | None = stepper
        self._inbox: SimpleQueue[_Job | None] = SimpleQueue()
        # Reentrant, because the garbage collector may close a model from anywhere.
        self._lock = threading.RLock()
        self._process_id = os.getpid()
        self._turns = 0
        self._asleep = False
        # A daemon, or the interpreter would wait for it before running the exit hook that closes it.
        self._thread = threading.Thread(target=self._serve, args=(stepper,), name="ollama-native engine", daemon=True)
        self._thread.start()

    @property
    def turns(self) -> int | None:
        """How often its thread has come round, or `None` while that waits for a job."""
        return None if self._asleep else self._turns

    def submit(self, job: _Job) -> Cancel:
        if os.getpid() != self._process_id:
            raise ClosedError("a model cannot be used after fork; load it in the child process")
        with self._lock:
            if self._stepper is None:
                raise ClosedError("the model is closed")
            self._inbox.put(job)
        return job.cancel

    def close(self) -> None:
        """Fail what is unfinished, and wait until the thread has let go of the model."""
        if os.getpid() != self._process_id:
            return
        with self._lock:
            if self._stepper:
                stepper, self._stepper = self._stepper, None
                self._inbox.put(None)
                stepper.interrupt()
                del stepper
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _serve(self, stepper: Stepper[_Job]) -> None:
        while self._take_jobs(stepper):
            self._turns += 1
            try:
                stepper.step()
            except BaseException as error:  # A panic in a library written in Rust is no `Exception`.
                if self._stepper:
                    log.exception("a step failed")
                    lost = error.jobs if isinstance(error, BatchError) else stepper.jobs()
                    _fail(lost, Error(f"the model failed: {error}"))
        _fail(stepper.jobs(), ClosedError("the model was closed before the request finished"))
        deadline = time.monotonic() + LAST_TIDYING_S
        while _tidy(stepper) and time.monotonic() < deadline:
            time.sleep(TIDY_EVERY_S)

    def _take_jobs(self, stepper: Stepper[_Job]) -> bool:
        """Sleeps while there is nothing to do. False once closed."""
        while not self._inbox.empty() or not stepper.jobs():
            self._turns += 1
            timeout_s = TIDY_EVERY_S if self._inbox.empty() and _tidy(stepper) else None
            self._asleep = True
            try:
                job = self._inbox.get(timeout=timeout_s)
            except Empty:
                continue
            finally:
                self._asleep = False
            if job is None:
                return False
            try:
                stepper.add(job)
            except Exception as error:
                log.exception("a request could not join")
                _fail([job], Error(f"the model failed: {error}"))
            del job  # so that a sleeping engine holds no finished request
        return True


def _tidy(stepper: Stepper[_Job]) -> bool:
    try:
        return stepper.tidy()
    except Exception:
        log.exception("tidying failed")
        return False


def _fail(jobs: Iterable[Job], error: Error) -> None:
    for job in jobs:
        job.emit(Failed(error))
