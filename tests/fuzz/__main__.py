"""Searches one target for as long as it is told, or checks a saved input again. Exits with 1 if an input fails."""

import argparse
import faulthandler
import os
import pickle
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path

from tests.fuzz.search import TARGETS, Search, cpu_s, opened, watched
from tests.models import ROOT

_STUCK_S = 300
"""Python's signal handlers do not run inside native code, so a hang there ends the process instead."""
_MOST_BYTES = 3 * 2**30
"""For each process, so that an input which asks for all memory does not take the machine with it."""


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--minutes", type=float, default=1, help="of CPU time, with that of any server it starts")
    parser.add_argument("--inputs", type=int, help="stop after so many, if there is time left")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, default=ROOT / "build" / "fuzz", help="the folder for failing inputs")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="check only this saved input")
    asked = parser.parse_args()
    _isolate()
    with opened(asked.target) as (draw, check):
        if asked.replay:
            case = pickle.loads(asked.replay.read_bytes())
            print(f"{case!a:.4000}", flush=True)
            print(watched(check, case))
            return 0
        search = Search(draw, _unless_stuck(check), asked.save, f"{asked.target}-{asked.seed}")
        print(f"If this process dies, the input that ended it is in {search.running}", flush=True)
        started_s, used_s = time.monotonic(), cpu_s()
        with suppress(KeyboardInterrupt):
            search.run(asked.seed, inputs=asked.inputs, seconds=60 * asked.minutes)
        search.close()
        times = f"in {cpu_s() - used_s:.0f} s of CPU time and {time.monotonic() - started_s:.0f} s by the clock"
        print(search.report().encode(errors="backslashreplace").decode(), times, flush=True)
    return 1 if search.failures else 0


def _isolate():
    for name in [name for name in os.environ if name.startswith("OLLAMA_") and name != "OLLAMA_NATIVE_KERNELS"]:
        del os.environ[name]
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux" and soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, hard))
    faulthandler.enable()


def _unless_stuck(check):
    renewed = 0.0

    def checked(case):
        nonlocal renewed
        if time.monotonic() > renewed + 1:  # Each renewal starts a thread.
            renewed = time.monotonic()
            faulthandler.dump_traceback_later(_STUCK_S, exit=True)
        return check(case)

    return checked


if __name__ == "__main__":
    sys.exit(main())
