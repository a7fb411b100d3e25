"""Tells the caller of a pull, a create or the like how far it has come."""

import time
from contextlib import closing

from ollama_native.events import Progress, Report
from ollama_native.formats.stream import Chunks, Stream

REPORT_INTERVAL_S = 0.06


def silent(progress: Progress) -> None:
    """The `Report` of a caller that wants none."""


def reported(stream: Stream, step: Progress | None, report: Report) -> Chunks:
    """The stream's chunks, with the bytes so far reported as `step`."""

    def tell(completed: int) -> float:
        if step:
            report(Progress(step.status, step.digest, stream.size, completed))
        return time.monotonic() + REPORT_INTERVAL_S

    completed, due = 0, tell(0)
    with closing(stream.chunks):
        for chunk in stream.chunks:
            yield chunk
            completed += len(chunk)
            if time.monotonic() >= due and completed < stream.size:
                due = tell(completed)
    tell(completed)
