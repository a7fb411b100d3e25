"""The command line. It starts again in the environment that the build goes to."""

import argparse
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.gpu import kit, packages, presets
from benchmarks.race import environments
from benchmarks.race.errors import RaceError

STEPS = ("build", "tests", "sweep")


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu",
        description="Build ollama-native and llama-server, run the GPU tests, and sweep both. It goes on from where "
        "its last run ended. See docs/gpu-benchmarks.md.",
    )
    add = parser.add_argument
    add("preset", choices=presets.names(), metavar="PRESET", help=f"any of: {' '.join(presets.names())}")
    add("--minutes", type=float, metavar="N", help="end within this time, with status 75 if work is left")
    add("--fresh", action="store_true", help="discard the results so far, but keep the builds and the model")
    add("--steps", nargs="+", choices=STEPS, default=STEPS, metavar="STEP", help=f"default: {' '.join(STEPS)}")
    add("-D", dest="defines", action="append", default=[], metavar="NAME=VALUE", help="for CMake, in both builds")
    add("--jobs", type=int, default=os.cpu_count() or 1, metavar="N", help="compilers at once (default: all CPUs)")
    add("--installed", action="store_true", help="use the installed ollama-native instead of building it")
    add("--llama-server", type=Path, metavar="FILE", help="use this binary instead of building one")
    add("--shape", choices=("8b", "1b", "tiny"), default="8b", help="of the random model (default: 8b)")
    add("--clients", nargs="*", type=int, default=[1, 2, 4, 8, 16, 32, 64], metavar="N", help="default: 1 2 4 ... 64")
    add("--prompts", nargs="*", type=int, default=[128, 512, 2048, 8192], metavar="N", help="default: 128 ... 8192")
    add("--rounds", type=int, default=3, metavar="N", help="timed runs after each start of a server (default: 3)")
    add("--threads", type=int, metavar="N", help="of each server (default: all physical cores)")
    arguments = parser.parse_args(words)

    threads = [] if arguments.threads is None else [arguments.threads]
    if min(arguments.jobs, arguments.rounds, *threads, *arguments.clients) < 1:
        parser.error("--jobs, --rounds, --threads and --clients must be at least 1")
    if max(arguments.clients, default=1) > 256:
        parser.error("neither server takes more than 256 clients at once")
    if not all(16 <= tokens <= 65536 for tokens in arguments.prompts):
        parser.error("--prompts are from 16 to 65536 tokens")
    if arguments.minutes is not None and not 0 < arguments.minutes < 10**6:
        parser.error("--minutes must be more than 0")
    if arguments.llama_server and not arguments.llama_server.is_file():
        parser.error(f"{arguments.llama_server} is not a file")
    return arguments


def _start_again_in(folder: Path, minutes: float | None) -> None:
    started = time.monotonic()
    environments.create(folder)
    packages.install(folder)
    python = str(environments.python(folder))
    left = ["--minutes", str(max(0.001, minutes - (time.monotonic() - started) / 60))] if minutes else []
    # CMake and Ninja may be this environment's, even if it has not been activated.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    os.execv(python, [python, "-m", "benchmarks.gpu", *sys.argv[1:], *left])


def main() -> int:
    arguments = parse(sys.argv[1:])
    folder = kit.FOLDER.with_name(arguments.preset)
    try:
        if not arguments.installed and Path(sys.prefix).resolve() != (folder / "env").resolve():
            _start_again_in(folder / "env", arguments.minutes)
        from benchmarks.gpu import steps

        return steps.run(arguments, folder)
    except (RaceError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
