"""Shows the steps of a pull, a push or a create on standard error."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ollama_native.events import Progress, Report
from ollama_native.printable import masked

_Step = tuple[str, str | None]
"""A status and its digest. Events that share both move one bar."""


@contextmanager
def terminal_progress(*, plain: bool = False) -> Iterator[Report]:
    """Yield a function that draws events as bars and status lines. Any thread may call it.

    When standard error is no terminal nothing is drawn, unless `plain` asks for each new status as a line.
    """
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    display: _Display | None = None
    printed: set[_Step] = set()
    lock = threading.Lock()
    closed = False

    def show(event: Progress) -> None:
        nonlocal display
        step = (event.status, event.digest)
        with lock:
            # A download thread may outlive an interrupted pull, and must not start drawing again.
            if closed:
                return
            if on_terminal:
                # Most calls find their model stored and send no event, so they never pay for importing rich.
                display = display or _Display()
                display.show(step, event)
            elif plain and step not in printed:
                printed.add(step)
                print(_label(event), file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        with lock:
            closed = True
            if display:
                display.close()


def _label(event: Progress) -> str:
    # A status may quote a file name that a stranger chose.
    return masked(event.status)


class _Display:
    """Redraws only the steps under way. Finished ones scroll off above, so a model of many files still fits."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console, Group
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.table import Column

        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=3)),
            progress.TaskProgressColumn(table_column=Column(width=4)),
            progress.BarColumn(bar_width=None, table_column=Column(ratio=2)),
            progress.DownloadColumn(table_column=Column(width=14, justify="right", no_wrap=True)),
            progress.TransferSpeedColumn(table_column=Column(width=10, justify="right", no_wrap=True)),
            progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            console=self._console,
            expand=True,
        )
        self._spinner = Spinner("dots")
        self._status = ""
        self._tasks: dict[_Step, progress.TaskID] = {}
        self._seen: set[_Step] = set()
        self._live = Live(
            console=self._console,
            get_renderable=lambda: Group(self._bars, *([self._spinner] if self._status else [])),
            transient=True,
            # Standard output belongs to the program that called us.
            redirect_stdout=False,
        )
        self._live.start()

    def show(self, step: _Step, event: Progress) -> None:
        from rich.text import Text

        if step not in self._seen:
            self._seen.add(step)
            self._retire()
            if not event.total:
                self._status = _label(event)
                self._spinner.update(text=Text(self._status))
                self._live.refresh()
                return
        elif step not in self._tasks:
            # A step may learn its size only after it was announced. Anything else repeats a finished step.
            if not event.total or self._status != _label(event):
                return
            self._status = ""
        if step not in self._tasks:
            self._tasks[step] = self._bars.add_task(_label(event), total=event.total, completed=event.completed or 0)
            self._live.refresh()
        self._bars.update(self._tasks[step], total=event.total, completed=event.completed)

    def close(self) -> None:
        try:
            self._retire(unfinished=True)
        finally:
            self._live.stop()

    def _retire(self, *, unfinished: bool = False) -> None:
        done = [task for task in self._bars.tasks if task.finished or unfinished]
        status, self._status = self._status, ""
        for task in done:
            self._bars.remove_task(task.id)
        self._tasks = {step: task_id for step, task_id in self._tasks.items() if task_id in self._bars.task_ids}
        self._live.refresh()
        if done:
            self._console.print(self._bars.make_tasks_table(done))
        if status:
            self._console.print(status)
