"""Threads that wait for the network, while the caller's own reports progress and so can be cancelled at any time."""

import threading
from collections.abc import Callable
from typing import TypeVar

from ollama_native import settings
from ollama_native.store.registry.session import Session, TransientError
from ollama_native.store.reporting import REPORT_INTERVAL_S

BACK_OFF_S: tuple[float, ...] = (0.1, 1, 2, 4, 8, 16)

_REMINDER_S = 1.0
_PARTING_S = 0.5
_DEFAULT_STREAMS = 8
_MAX_STREAMS = 64
_T = TypeVar("_T")


class StoppedError(Exception):
    """Ends a thread whose work is no longer wanted."""


class Crew:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._stopped = threading.Event()
        self._changed = threading.Condition()
        self._running: set[threading.Thread] = set()
        self._errors: list[BaseException] = []

    def start(self, work: Callable[[], object]) -> None:
        """Call this before `watch`, or from a thread of the crew."""
        thread = threading.Thread(target=self._run, args=(work,), name="transfer", daemon=True)
        with self._changed:
            self._running.add(thread)
        thread.start()

    def watch(self, tick: Callable[[], None], interval_s: float = REPORT_INTERVAL_S) -> None:
        """Call `tick` until all work is done. The first exception, from there or from a thread, stops the rest."""
        try:
            while not self._wait(lambda: not self._running or bool(self._errors), interval_s):
                tick()
            if self._errors:
                raise self._errors[0]
        finally:
            self._stopped.set()
            if self._running:
                self._session.hang_up(self._running.copy())
                # Nothing can wake a thread that is looking up a name or connecting, so it is left behind.
                self._wait(lambda: not self._running, _PARTING_S)

    def pause(self, seconds: float = 0) -> None:
        """Sleep, or raise `StoppedError` as soon as the crew is stopped."""
        if self._stopped.wait(seconds) if seconds > 0 else self._stopped.is_set():
            raise StoppedError

    def persist(self, attempt: Callable[[], _T], gain: Callable[[], int] = int) -> _T:
        """Try again after a transient failure. The count of tries starts over whenever `gain()` has changed."""
        failures = 0
        while True:
            self.pause()
            before = gain()
            try:
                return attempt()
            except TransientError as error:
                failures = failures if gain() == before else 0
                if failures == len(BACK_OFF_S):
                    raise
                self.pause(max(BACK_OFF_S[failures], error.retry_after_s))
                failures += 1

    def _run(self, work: Callable[[], object]) -> None:
        try:
            work()
        except BaseException as error:
            self._errors.append(error)
        with self._changed:
            self._running.remove(threading.current_thread())
            self._changed.notify_all()

    def _wait(self, condition: Callable[[], bool], timeout_s: float) -> bool:
        with self._changed:
            return self._changed.wait_for(condition, timeout_s)


def awaited(session: Session, work: Callable[[], _T], remind: Callable[[], None]) -> _T:
    """The result of `work`. If that is slow to come, `remind` is called now and then, and may raise to cancel."""
    crew, results = Crew(session), []
    crew.start(lambda: results.append(work()))
    crew.watch(remind, _REMINDER_S)
    return results[0]


def streams() -> int:
    """How many connections may carry one blob."""
    return min(settings.count("OLLAMA_MAX_TRANSFER_STREAMS", _DEFAULT_STREAMS), _MAX_STREAMS)
