"""The race's command line."""

import argparse
import json
import signal
import sys
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from benchmarks.race import heats, machine, models, report
from benchmarks.race.contestants import everyone
from benchmarks.race.errors import RaceError
from benchmarks.race.results import Failure, Results, Sample
from benchmarks.race.workloads import WORKLOADS
from ollama_native.errors import Error

_ALL_LAYERS = 99


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.race",
        description="Race ollama-native against its peers over HTTP. The method is in benchmarks/race/__init__.py.",
    )
    choices = {
        "contestants": [contestant.key for contestant in everyone()],
        "models": list(models.SOURCES),
        "workloads": [workload.key for workload in WORKLOADS],
    }
    for name, keys in choices.items():
        parser.add_argument(f"--{name}", nargs="+", choices=keys, metavar="NAME", help=f"any of: {' '.join(keys)}")
    parser.add_argument("--gguf", nargs="+", type=Path, default=[], metavar="FILE", help="race these models instead")
    parser.add_argument("--rounds", type=int, default=3, help="samples for each cell (default: 3)")
    parser.add_argument("--threads", type=int, default=machine.cores(), help="default: all physical cores")
    parser.add_argument("--llama-server", type=Path, metavar="FILE", help="a binary to use instead of the CPU build")
    parser.add_argument("--gpu", action="store_true", help="put all layers on the GPU; needs --llama-server")
    arguments = parser.parse_args(words)

    if min(arguments.rounds, arguments.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    for path in [*arguments.gguf, *filter(None, [arguments.llama_server])]:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    if arguments.gpu and not arguments.llama_server:
        parser.error("--gpu needs --llama-server, a binary built for this GPU")
    able = [contestant.key for contestant in everyone() if contestant.has_gpu_build or not arguments.gpu]
    if unable := [key for key in arguments.contestants or () if key not in able]:
        parser.error(f"{', '.join(unable)} cannot race on a GPU")
    arguments.contestants = arguments.contestants or able
    arguments.models = arguments.models or ([] if arguments.gguf else choices["models"])
    arguments.workloads = arguments.workloads or choices["workloads"]
    return arguments


def race(arguments: argparse.Namespace) -> Results:
    binary = arguments.llama_server and arguments.llama_server.resolve()
    contestants = [contestant for contestant in everyone(binary) if contestant.key in arguments.contestants]
    started = datetime.now()
    results = Results(
        cpu=machine.cpu_name(),
        cores=machine.cores(),
        threads=arguments.threads,
        gpu=machine.gpu_name() if arguments.gpu else "",
        date=f"{started:%Y-%m-%d}",
        rounds=arguments.rounds,
        versions={contestant.title: contestant.install() for contestant in contestants},
        baselines=[contestant.title for contestant in contestants if contestant.is_baseline],
    )
    stem = models.OUTPUT / f"{started:%Y%m%d-%H%M%S}"
    for heat in _plan(arguments):
        for outcome in heats.run(heat, contestants, arguments.threads, _ALL_LAYERS if arguments.gpu else 0):
            _record(outcome, results)
            # After every sample, so that an interrupted race keeps what it found.
            stem.with_suffix(".json").write_text(json.dumps(asdict(results), indent=1) + "\n")
            stem.with_suffix(".md").write_text(report.markdown(results))
    print(f"Written to {stem}.md and .json\n", file=sys.stderr)
    return results


def _plan(arguments: argparse.Namespace) -> list[heats.Heat]:
    workloads = [workload for workload in WORKLOADS if workload.key in arguments.workloads]
    kinds = {workload.is_embedding for workload in workloads}
    sources = [models.SOURCES[key] for key in arguments.models if models.SOURCES[key].is_embedding in kinds]
    planned = []
    for model in [*map(models.fetch, sources), *map(models.adopt, arguments.gguf)]:
        with models.token_counter(model) as count:
            planned += heats.plan(model, workloads, arguments.rounds, count)
    if not planned:
        raise RaceError("none of the chosen models can do the chosen workloads")
    return planned


def _record(outcome: Sample | Failure, results: Results) -> None:
    if isinstance(outcome, Sample):
        results.samples.append(outcome)
        model, finding = outcome.row.model, f"{outcome.row.work}: {report.number(outcome.value)} {outcome.row.unit}"
    else:
        results.failures.append(outcome)
        model, finding = outcome.model, f"FAILED: {outcome.reason}"
    print(f"{model}, round {outcome.round}, {outcome.contestant}: {finding}", file=sys.stderr)


def main() -> int:
    arguments = parse(sys.argv[1:])
    # The servers have sessions of their own, so they end only if we live to stop them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        results = race(arguments)
    except (RaceError, Error) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(report.markdown(results), end="")
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
