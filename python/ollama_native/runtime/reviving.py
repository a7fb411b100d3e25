"""A worker that is replaced when it has died, for a `Model`. The server's workers are replaced by its runtime."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ollama_native.errors import ClosedError, Error, WorkerError, as_error
from ollama_native.events import Cancel, Event, Failed, Sink
from ollama_native.request import AnyRequest
from ollama_native.runtime.crashes import Crashes, gets_another_worker
from ollama_native.runtime.worker import Worker


@dataclass
class _Errand:
    request: AnyRequest
    sink: Sink
    workers: int = 0
    withdraw: Cancel | None = None
    cancelled: bool = False

    def cancel(self) -> None:
        self.cancelled = True
        if withdraw := self.withdraw:
            withdraw()


class Reviving:
    """A `Host` that takes the requests which a dead worker had not begun, and later ones, to a new worker."""

    def __init__(self, name: str, start: Callable[[], Worker]) -> None:
        self.worker = start()
        self._name = name
        self._start = start
        self._lock = threading.Lock()
        self._returned: list[_Errand] = []
        self._crashes: Crashes[str] = Crashes()
        self._counted = False
        self._closed = threading.Event()

    def submit(self, request: AnyRequest, sink: Sink) -> Cancel:
        errand = _Errand(request, sink)
        self._send(errand)
        return errand.cancel

    def close(self) -> None:
        self._closed.set()
        self.worker.close()

    def _send(self, errand: _Errand) -> None:
        errand.workers += 1
        errand.withdraw = self.worker.submit(errand.request, partial(self._receive, errand))
        if errand.cancelled:
            errand.cancel()

    def _receive(self, errand: _Errand, event: Event) -> None:
        if not isinstance(event, Failed):
            errand.sink(event)
        elif not gets_another_worker(event.error, errand.workers):
            errand.sink(Failed(as_error(event.error)))
        else:
            with self._lock:
                self._returned.append(errand)
                if len(self._returned) == 1:
                    threading.Thread(target=self._resend, name="ollama-native-reviving", daemon=True).start()

    def _resend(self) -> None:
        failure = None if self.worker.alive else self._revive()
        with self._lock:
            errands, self._returned = self._returned, []
        for errand in errands:
            if errand.cancelled:
                continue
            if failure:
                errand.sink(Failed(as_error(failure)))
            else:
                self._send(errand)

    def _revive(self) -> Error | None:
        if not self._counted:
            self._crashes.record(self._name, self._name, self.worker.crash)
            self._counted = True
        if self._closed.wait(self._crashes.pause_s(self._name)):
            return ClosedError("the model is closed")
        try:
            self.worker, self._counted = self._start(), False
        except Exception as cause:
            if isinstance(cause, WorkerError):
                self._crashes.record(self._name, self._name, cause)
            return as_error(cause)
        if self._closed.is_set():
            self.worker.close()
        return None
