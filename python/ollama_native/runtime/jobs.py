"""Long work on the store that runs beside its caller and reports as a model does: events to a sink, and a cancel."""

import threading
from collections.abc import Callable
from typing import TypeAlias

from ollama_native.errors import ClosedError, as_error
from ollama_native.events import Cancel, Failed, Progress, Report
from ollama_native.runtime.channel import PULLED
from ollama_native.store.store import Store

Job: TypeAlias = Callable[[Store, Report], None]
"""A pull, a push or a create. It stops when `Report` raises. To run in a child process it must be picklable."""
JobSink: TypeAlias = Callable[[Progress | Failed], None]

# A stalled transfer notices a cancel only when its next bytes move.
_TIDYING_S = 2.0


class Jobs:
    def __init__(self) -> None:
        self._running: dict[threading.Thread, threading.Event] = {}

    def submit(self, job: Job, sink: JobSink) -> Cancel:
        """Run `job` on the user's store. The last event is `PULLED` or `Failed`."""
        cancelled = threading.Event()
        thread = threading.Thread(target=self._run, args=(job, sink, cancelled), daemon=True)
        self._running[thread] = cancelled
        thread.start()
        return cancelled.set

    def close(self) -> None:
        """Cancel every job, and give each a moment to remove its unfinished files."""
        running = self._running.copy()
        for cancelled in running.values():
            cancelled.set()
        for thread in filter(threading.Thread.is_alive, running):  # One may be yet to start.
            thread.join(_TIDYING_S)

    def _run(self, job: Job, sink: JobSink, cancelled: threading.Event) -> None:
        def report(progress: Progress) -> None:
            if cancelled.is_set():
                raise ClosedError("the request was cancelled")
            # A create that pulls its base succeeds twice, and only the end of the job counts.
            if progress.status != PULLED.status:
                sink(progress)

        try:
            job(Store(), report)
            sink(PULLED)
        except Exception as cause:
            sink(Failed(as_error(cause)))
        finally:
            del self._running[threading.current_thread()]
