"""Runs a target's inputs under a watchdog, and keeps one input for each way of failing."""

import os
import pickle
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from itertools import count
from pkgutil import iter_modules

import psutil

from tests.fuzz import targets
from tests.fuzz.chance import Chance

TARGETS = [module.name for module in iter_modules(targets.__path__)]
MOST_CPU_S = 10
"""For one input. Unlike the clock's, this time does not grow on a busy machine."""
MOST_GROWTH_BYTES = 500_000_000
"""By which one input may raise the process's peak of memory."""


class Hang(BaseException):
    """No `except Exception` in the code under test may swallow it."""


class Search:
    def __init__(self, draw, check, folder, label):
        """`check` takes an input, and names its outcome or raises. Failing inputs go to `folder`."""
        self._draw, self._check = draw, check
        self._folder, self._label = folder, label
        self.outcomes = Counter()
        self.failures = {}
        """The file of the first input and its traceback, by where it failed."""
        folder.mkdir(parents=True, exist_ok=True)
        self.running = folder / f"{label}-running.pickle"
        """Holds the input that is being checked, so it is left only by one that ends the process."""
        self._file = self.running.open("wb", buffering=0)

    @property
    def inputs(self):
        return self.outcomes.total()

    def run(self, seed, *, inputs=None, seconds=None):
        """A seed's inputs are always the same, in the same order. `seconds` are those of `cpu_s`."""
        end_s, looked_at = cpu_s() + (seconds or float("inf")), time.monotonic()
        for number in count() if inputs is None else range(inputs):
            if time.monotonic() > looked_at + 1:  # Finding the children takes longer than most inputs.
                looked_at = time.monotonic()
                if cpu_s() > end_s:
                    break
            self.step(Chance(f"{seed}/{number}"))

    def close(self):
        self._file.close()
        self.running.unlink()

    def step(self, chance):
        case = self._draw(chance)
        # Pickle ignores what a longer input has left behind this one.
        os.pwrite(self._file.fileno(), pickled := pickle.dumps(case), 0)
        try:
            self.outcomes[watched(self._check, case)] += 1
        except (Exception, Hang) as error:
            self.outcomes["FAILED"] += 1
            if (kind := _kind(error)) not in self.failures:
                (saved := self._folder / f"{self._label}-{self.inputs}.pickle").write_bytes(pickled)
                self.failures[kind] = saved, "".join(traceback.format_exception(error, limit=-6))

    def report(self):
        failures = [f"{trace[-2500:]}The input is in {saved}\n" for saved, trace in self.failures.values()]
        outcomes = ", ".join(f"{outcome}: {times:,}" for outcome, times in sorted(self.outcomes.items()))
        return "\n".join([*failures, f"{self._label}: {self.inputs:,} inputs ({outcomes})"])


@contextmanager
def opened(name):
    """A target's `draw` and `check`. One that needs files or a server has `checking`, which yields its `check`."""
    target = import_module(f"{targets.__name__}.{name}")
    with target.checking() if hasattr(target, "checking") else nullcontext(target.check) as check:
        yield target.draw, check


def watched(check, case):
    def give_up(*_):
        raise Hang(f"still running after {MOST_CPU_S} s of CPU time")

    peak, handler = _peak_bytes(), signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, MOST_CPU_S)
    try:
        outcome = check(case)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
    assert _peak_bytes() - peak < MOST_GROWTH_BYTES, f"memory grew by {_peak_bytes() - peak:,} bytes"
    return outcome


def cpu_s():
    """Of this process and all that it started, living or ended."""
    total = 0
    for process in psutil.Process(), *psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _kind(error):
    """Where it was raised. The faults of a server all surface in one place, so an assertion's first words count too."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    words = "".join(filter(str.isalpha, str(error)[:60])) if str(error).startswith("the server") else ""
    return type(error), *(() if isinstance(error, Hang) else (last.filename, last.lineno, words))
