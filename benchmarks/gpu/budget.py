"""Ends a run at its time limit, in whichever step it is. Each step keeps what it has finished."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import psutil

_GRACE_S = 3
_TO_END_S = 10


class OutOfTime(BaseException):
    """No `Exception`, so that nothing records it as a contestant's failure."""


@contextmanager
def limited_to(seconds: float | None) -> Iterator[None]:
    """A signal to end is taken as Ctrl-C. The servers have sessions of their own, and would outlive us."""
    signals = [signal.SIGALRM, signal.SIGTERM, signal.SIGINT]
    signals += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN)  # That is nohup.
    before = {number: signal.signal(number, _end) for number in signals}
    if seconds:
        signal.setitimer(signal.ITIMER_REAL, max(seconds / 2, seconds - _TO_END_S))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in before.items():
            signal.signal(number, handler)


def _end(number: int, _: FrameType | None) -> None:
    # First, since the way out waits for the requests that are under way.
    children = psutil.Process().children(recursive=True)
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for child in children:
            with suppress(psutil.NoSuchProcess):
                end(child)
        children = psutil.wait_procs(children, _GRACE_S)[1]
    raise OutOfTime if number == signal.SIGALRM else KeyboardInterrupt
