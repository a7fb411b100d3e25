"""Pulls that run beside their caller and report as a model does: events to a sink, and a way to cancel."""

import threading
from collections.abc import Callable
from typing import TypeAlias

from ollama_native.errors import ClosedError
from ollama_native.events import Cancel, Failed, Progress
from ollama_native.runtime.channel import PULLED, as_error
from ollama_native.store import Store, pull

PullSink: TypeAlias = Callable[[Progress | Failed], None]

# A stalled download notices a cancel only when its next bytes come.
_TIDYING_S = 2.0


class Puller:
    def __init__(self) -> None:
        self._running: dict[threading.Thread, threading.Event] = {}

    def submit(self, name: str, sink: PullSink) -> Cancel:
        """Pull into the user's store. The last event is `PULLED` or `Failed`."""
        cancelled = threading.Event()
        thread = threading.Thread(target=self._pull, args=(name, sink, cancelled), daemon=True)
        self._running[thread] = cancelled
        thread.start()
        return cancelled.set

    def close(self) -> None:
        """Cancel every pull, and give each a moment to remove its unfinished files."""
        for thread, cancelled in self._running.copy().items():
            cancelled.set()
            thread.join(_TIDYING_S)

    def _pull(self, name: str, sink: PullSink, cancelled: threading.Event) -> None:
        def report(progress: Progress) -> None:
            if cancelled.is_set():
                raise ClosedError("the pull was cancelled")
            if progress.status != PULLED.status:
                sink(progress)

        try:
            pull(name, Store(), report)
            sink(PULLED)
        except Exception as cause:
            sink(Failed(as_error(cause)))
        finally:
            del self._running[threading.current_thread()]
