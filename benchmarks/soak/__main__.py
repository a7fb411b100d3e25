"""The command line of the soak and the stress test."""

import argparse
import signal
import sys
from pathlib import Path

import httpx

import benchmarks.soak
from benchmarks.race.machine import cpu_name
from benchmarks.race.tools import ROOT
from benchmarks.soak import report
from benchmarks.soak.judge import SHORTEST_SOAK_S, Check, judge
from benchmarks.soak.record import SoakError
from benchmarks.soak.soak import soak
from benchmarks.soak.stage import Plan
from benchmarks.soak.stress import stress
from ollama_native import machine
from ollama_native.errors import Error
from ollama_native.native import core


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.soak",
        description=benchmarks.soak.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--clients", type=int, help="64 by default, or 256 with --stress")
    parser.add_argument("--seed", type=int, default=0, help="decides the requests and faults, but not their timing")
    parser.add_argument("--stress", action="store_true", help="one burst of streams, and one of abandoned streams")
    parser.add_argument("--threads", type=int, default=max(1, machine.cores() // 2), help="of each model")
    parser.add_argument("--patience", type=float, default=300, help="seconds after which a request counts as hung")
    parser.add_argument("--output", type=Path, help="the JSON file, by default in build/soak; the log goes beside it")
    return parser.parse_args()


def main() -> int:
    arguments = _arguments()
    # So that the server and its store are removed, as after Ctrl-C.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    output: Path = arguments.output or ROOT / "build" / "soak" / ("stress.json" if arguments.stress else "soak.json")
    output.parent.mkdir(parents=True, exist_ok=True)
    plan = Plan(arguments.seed, arguments.threads, arguments.patience, output.with_suffix(".log"))
    lasting = not arguments.stress and arguments.minutes * 60 >= SHORTEST_SOAK_S
    checks: list[Check] = []
    try:
        if not core.kernel_sets():
            raise SoakError("our kernels do not run on this CPU, and only they give the same text in any batch")
        if arguments.stress:
            record, checks = stress(plan, arguments.clients or 256)
        else:
            record = soak(plan, arguments.minutes * 60, arguments.clients or 64)
    except (SoakError, Error, httpx.HTTPError) as error:
        print(f"Error: {error}; the server's log is {plan.log}", file=sys.stderr)
        return 1
    checks += judge(record, lasting=lasting)
    report.write(output, vars(arguments) | {"cpu": cpu_name(), "cores": machine.cores()}, record, checks)
    print(f"{(record.ended_at - record.began_at) / 60:.1f} minutes on {machine.cores()} cores of {cpu_name()}\n")
    print("\n".join(report.lines(record, checks)))
    if not (lasting or arguments.stress):
        print(f"\nGrowth is judged only in a run of {SHORTEST_SOAK_S // 60} minutes or more.")
    print(f"\nEvery request and sample is in {output}")
    return any(check.failures for check in checks)


if __name__ == "__main__":
    sys.exit(main())
