"""The steps in their order. Each finds what an earlier run has done, and does the rest."""

import argparse
import hashlib
import json
import shutil
import sys
from pathlib import Path

from benchmarks.gpu import kit, presets, testing
from benchmarks.gpu.budget import OutOfTime, limited_to
from benchmarks.gpu.kit import ROOT
from benchmarks.race import environments, machine, peers, tools
from benchmarks.race.errors import RaceError

UNFINISHED = 75
"""`EX_TEMPFAIL`."""
_SOURCES = ("python/**/*.py", "csrc/**/*.*", "patches/*", "vendor/ggml/pin.txt", "benchmarks/gpu/*.py")


def run(arguments: argparse.Namespace, folder: Path) -> int:
    """Returns the exit status."""
    results = folder / "results"
    if arguments.fresh:
        shutil.rmtree(results, ignore_errors=True)
    try:
        with limited_to(arguments.minutes and 60 * arguments.minutes):
            failures = _all(arguments, folder, results)
    except OutOfTime:
        print(f"\nOut of time. To go on, run the same command{' without --fresh' * arguments.fresh}.", file=sys.stderr)
        return UNFINISHED
    for failure in failures:
        print("Failed:", failure, file=sys.stderr)
    return 1 if failures else 0


def _all(arguments: argparse.Namespace, folder: Path, results: Path) -> list[str]:
    binary = (arguments.llama_server or folder / "llama-server" / "bin" / "llama-server").resolve()
    on_gpu, threads = presets.has_gpu(arguments.preset), arguments.threads or machine.cores()
    # Ours is built and tested before the peer, so that a short lease on a machine finds our faults first.
    if "build" in arguments.steps and not arguments.installed:
        _build_ours(arguments, folder)
    failures = []
    if {"tests", "sweep"} & {*arguments.steps}:
        _check_built(on_gpu)
        _check_unchanged(results, {"-D": arguments.defines, "--llama-server": str(binary), "--threads": threads})
    if "tests" in arguments.steps and on_gpu:
        failures += testing.run(results, ["--gpu", "--exhaustive", "tests/gpu"])
    if "build" in arguments.steps and not arguments.llama_server:
        _build_peer(arguments, folder)
    if "sweep" in arguments.steps:
        from benchmarks.gpu import sweep
        from benchmarks.race.contestants import Rules

        if not binary.exists():
            raise RaceError(f"{binary} is not built; add build to --steps")
        points = sweep.points(arguments.clients, arguments.prompts)
        rules = Rules(threads, gpu=on_gpu, llama_server=binary)
        failures += sweep.run(arguments.shape, points, rules, arguments.rounds, results)
    return failures


def _build_ours(arguments: argparse.Namespace, folder: Path) -> None:
    kit.unpack()
    options = [f"--preset={arguments.preset}", f"-DPython_EXECUTABLE={sys.executable}", *_defines(arguments)]
    tools.build(ROOT, folder / "ours", "install", *options, jobs=arguments.jobs)
    environments.copy_sources(folder / "env")


def _build_peer(arguments: argparse.Namespace, folder: Path) -> None:
    kit.unpack()
    tools.run(sys.executable, ROOT / "vendor/ggml/fetch.py", "--pristine", ROOT / kit.PRISTINE)
    options = [*peers.LLAMA_CPP_OPTIONS, *presets.for_llama_server(arguments.preset), *_defines(arguments)]
    tools.build(ROOT / kit.PRISTINE, folder / "llama-server", "llama-server", *options, jobs=arguments.jobs)


def _defines(arguments: argparse.Namespace) -> list[str]:
    return [f"-D{define}" for define in arguments.defines]


def _check_built(on_gpu: bool) -> None:
    try:
        from benchmarks.race import gpus
    except ImportError as error:
        raise RaceError(f"ollama-native cannot be imported ({error}); let the step `build` make it") from None
    if on_gpu:
        print("Running on", gpus.title(), file=sys.stderr)


def _check_unchanged(results: Path, options: dict[str, object]) -> None:
    """The runs that add up to one result must have measured the same thing."""
    paths = sorted(path for pattern in _SOURCES for path in ROOT.glob(pattern) if path.is_file())
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    now, record = {"the source": digest, **options}, results / "setting.json"
    before = json.loads(record.read_text()) if record.exists() else now
    if changed := [name for name in now if now[name] != before.get(name)]:
        raise RaceError(f"{' and '.join(changed)} changed since {results} was begun; --fresh discards it")
    results.mkdir(parents=True, exist_ok=True)
    record.write_text(json.dumps(now))
