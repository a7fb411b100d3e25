"""The race's command line."""

import argparse
import signal
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from benchmarks.race import ceilings, gpus, heats, machine, models, report
from benchmarks.race.contestants import EVERYONE, OursWithoutKernels, Rules
from benchmarks.race.costs import Costs
from benchmarks.race.errors import RaceError
from benchmarks.race.results import Failure, Results, Sample
from benchmarks.race.workloads import WORKLOADS, Workload
from ollama_native.errors import Error
from ollama_native.formats.gguf_file import read_header


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.race",
        description="Race ollama-native against its peers over HTTP. The method is in benchmarks/race/__init__.py.",
    )
    choices = {
        "contestants": [contestant.key for contestant in EVERYONE],
        "models": list(models.SOURCES),
        "workloads": [workload.key for workload in WORKLOADS],
    }
    add = parser.add_argument
    for name, keys in choices.items():
        add(f"--{name}", nargs="+", choices=keys, metavar="NAME", help=f"any of: {' '.join(keys)}")
    add("--every-pair", action="store_true", help="run each workload on every model, not only on its usual ones")
    add("--gguf", nargs="+", type=Path, default=[], metavar="FILE", help="race these models instead")
    add("--rounds", type=int, default=3, help="samples of ours and llama-server (default: 3)")
    add(
        "--side-rounds",
        type=int,
        default=1,
        help="how many of the rounds, from the last, also run the other peers and llama-server's slow settings "
        "(default: 1)",
    )
    add("--threads", type=int, default=machine.cores(), help="default: all physical cores")
    add("--llama-server", type=Path, metavar="FILE", help="a binary to use instead of the CPU build")
    builds = parser.add_mutually_exclusive_group()
    builds.add_argument("--avx2", action="store_true", help="build ours and llama-server for AVX2, and race those")
    builds.add_argument("--gpu", action="store_true", help="put all layers on the GPU; needs --llama-server")
    arguments = parser.parse_args(words)

    if min(arguments.rounds, arguments.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    if arguments.side_rounds < 0:
        parser.error("--side-rounds must not be negative")
    for path in [*arguments.gguf, *filter(None, [arguments.llama_server])]:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    if arguments.gpu and not arguments.llama_server:
        parser.error("--gpu needs --llama-server, a binary built for this GPU")
    able = [kind.key for kind in EVERYONE if kind.has_other_builds or not (arguments.gpu or arguments.avx2)]
    if unable := [key for key in arguments.contestants or () if key not in able]:
        parser.error(f"{', '.join(unable)} cannot race {'on a GPU' if arguments.gpu else 'as an AVX2 build'}")
    arguments.contestants = arguments.contestants or [key for key in able if key != OursWithoutKernels.key]
    arguments.models = arguments.models or ([] if arguments.gguf else choices["models"])
    arguments.workloads = arguments.workloads or choices["workloads"]
    return arguments


def pairs(arguments: argparse.Namespace) -> dict[str, list[Workload]]:
    """The workloads of each of the race's own models that has any."""
    chosen = {key: _suited(arguments, models.SOURCES[key].is_embedding) for key in arguments.models}
    if not arguments.every_pair:
        chosen = {key: [work for work in workloads if key in work.models] for key, workloads in chosen.items()}
    return {key: workloads for key, workloads in chosen.items() if workloads}


def race(arguments: argparse.Namespace) -> Results:
    binary = arguments.llama_server and arguments.llama_server.resolve()
    rules = Rules(arguments.threads, arguments.gpu, arguments.avx2, binary)
    planned = _plan(arguments)
    # Whoever has nothing to run is not even installed.
    contestants = [
        contestant
        for contestant in (kind(rules) for kind in EVERYONE if kind.key in arguments.contestants)
        if any(heat.starts(contestant, asides=arguments.side_rounds > 0) for heat in planned)
    ]
    started = datetime.now()
    results = Results(
        cpu=machine.cpu_name(),
        cores=machine.cores(),
        threads=rules.threads,
        gpu=gpus.title() if rules.gpu else "",
        date=f"{started:%Y-%m-%d}",
        versions={contestant.title: contestant.install() for contestant in contestants},
        works=[workload.title for workload in WORKLOADS],
    )
    stem = models.OUTPUT / f"{started:%Y%m%d-%H%M%S}{'-avx2' * rules.avx2}"
    print(f"Writing to {stem}.md and .json", file=sys.stderr)
    # Round by round, with the slow peers last, so that a race that is cut short has a ratio for every row.
    for number in range(1, arguments.rounds + 1):
        _measure_ceilings(rules, results)
        asides = number > arguments.rounds - arguments.side_rounds
        for heat in planned:
            for contestant in heats.order(contestants, number):
                for outcome in heats.Turn(heat, contestant, number, asides).run():
                    _record(outcome, results)
                    results.save(stem.with_suffix(".json"))
                    stem.with_suffix(".md").write_text(report.markdown(results))
    return results


def _suited(arguments: argparse.Namespace, is_embedding: bool) -> list[Workload]:
    return [work for work in WORKLOADS if work.key in arguments.workloads and work.is_embedding == is_embedding]


def _plan(arguments: argparse.Namespace) -> list[heats.Heat]:
    chosen = [(models.fetch(models.SOURCES[key]), workloads) for key, workloads in pairs(arguments).items()]
    chosen += [(model, _suited(arguments, model.is_embedding)) for model in map(models.adopt, arguments.gguf)]
    planned = [
        heats.plan(
            model, Costs.of(read_header(model.gguf).tensors), models.Reader(model.gguf), workloads, arguments.rounds
        )
        for model, workloads in chosen
        if workloads
    ]
    if not planned:
        raise RaceError("none of the chosen workloads is raced on the chosen models; see --every-pair")
    return planned


def _measure_ceilings(rules: Rules, results: Results) -> None:
    if not rules.gpu:
        try:
            results.ceilings.append(ceilings.measure(rules.threads, avx2=rules.avx2))
        except RaceError as error:
            print(f"The machine's ceilings are left out: {error}", file=sys.stderr)


def _record(outcome: Sample | Failure, results: Results) -> None:
    if isinstance(outcome, Sample):
        results.samples.append(outcome)
        work = outcome.row.work + (outcome.variant and f" ({outcome.variant})")
        model, finding = outcome.row.model, f"{work}: {report.number(outcome.value)} {outcome.row.unit}"
    else:
        results.failures.append(outcome)
        model, finding = outcome.model, f"FAILED: {outcome.reason}"
    print(f"{datetime.now():%X} {model}, round {outcome.round}, {outcome.contestant}: {finding}", file=sys.stderr)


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
