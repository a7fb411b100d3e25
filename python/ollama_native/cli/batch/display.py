"""How far a batch has come, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ollama_native.cli.terminal import can_draw

_PLAIN_STEPS = 10


@contextmanager
def batch_progress(total: int, start: int, *, may_draw: bool) -> Iterator[Callable[[int, int], None]]:
    """Yields a function of the lines that are done and of those that failed. Off a terminal it prints each tenth."""
    if not (may_draw and can_draw(sys.stderr)):

        def print_step(done: int, failed: int) -> None:
            if done * _PLAIN_STEPS // total > (done - 1) * _PLAIN_STEPS // total:
                print(f"{done:,} of {total:,} done, {failed:,} failed", file=sys.stderr, flush=True)

        yield print_step
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.MofNCompleteColumn(),
        progress.BarColumn(bar_width=None),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True, highlight=False, markup=False, emoji=False),
        expand=True,
        redirect_stdout=False,
        # Each drawing takes a core from the compute threads.
        refresh_per_second=2,
        speed_estimate_period=300,
    ) as bar:
        task = bar.add_task("", total=total, completed=start)
        yield lambda done, failed: bar.update(task, completed=done, description=f"{failed:,} failed" if failed else "")
