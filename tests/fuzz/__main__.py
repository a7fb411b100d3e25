"""Searches one target for as long as it is told, or checks a saved input again. Exits with 1 if an input fails."""

import argparse
import faulthandler
import os
import pickle
import sys
import time
from contextlib import ExitStack, nullcontext
from pathlib import Path

from tests.fuzz.chance import Steered
from tests.fuzz.search import TARGETS, Search, opened, watched
from tests.models import ROOT

_STUCK_S = 300
"""Python's signal handlers do not run inside native code, so a hang there ends the process instead."""


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--inputs", type=int, help="stop after so many, if there is time left")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--guided", action="store_true", help="steer by coverage; needs `pip install atheris`")
    parser.add_argument("--save", type=Path, default=ROOT / "build" / "fuzz", help="the folder for failing inputs")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="check only this saved input")
    asked = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("OLLAMA_") and name != "OLLAMA_NATIVE_KERNELS"]:
        del os.environ[name]
    faulthandler.enable()
    with ExitStack() as stack:
        with _instrumented() if asked.guided else nullcontext():
            draw, check = stack.enter_context(opened(asked.target))
        if asked.replay:
            case = pickle.loads(asked.replay.read_bytes())
            print(f"{case!a:.4000}", flush=True)
            print(watched(check, case))
            return 0
        search = Search(draw, _unless_stuck(check), asked.save, f"{asked.target}-{asked.seed}")
        print(f"If this process dies, the input that ended it is in {search.running}", flush=True)
        if asked.guided:
            _guide(search, asked, stack)
        search.run(asked.seed, inputs=asked.inputs, seconds=60 * asked.minutes)
        return _conclude(search)


def _unless_stuck(check):
    renewed = 0.0

    def checked(case):
        nonlocal renewed
        if time.monotonic() > renewed + 1:  # Each renewal starts a thread.
            renewed = time.monotonic()
            faulthandler.dump_traceback_later(_STUCK_S, exit=True)
        return check(case)

    return checked


def _instrumented():
    import atheris

    return atheris.instrument_imports(include=["ollama_native"])


def _guide(search, asked, stack):
    """libFuzzer never returns, so the last input ends the process."""
    import atheris

    end = time.monotonic() + 60 * asked.minutes

    def step(data):
        search.step(Steered(data))
        if time.monotonic() > end or search.inputs == asked.inputs:
            stack.close()
            os._exit(_conclude(search))

    flags = [f"-seed={asked.seed + 1}", "-len_control=0", "-max_len=1024", "-verbosity=0", "-rss_limit_mb=4096"]
    atheris.Setup([sys.argv[0], *flags, f"-artifact_prefix={asked.save}/"], step)
    atheris.Fuzz()


def _conclude(search):
    search.close()
    print(search.report().encode(errors="backslashreplace").decode(), flush=True)
    return 1 if search.failures else 0


if __name__ == "__main__":
    sys.exit(main())
