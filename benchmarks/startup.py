"""Times `list` from start to exit, with and without a server, against the real `ollama list`.

    python -m benchmarks.startup [--models 20] [--rounds 21]

Exits with status 1 if a median of ours is 0.3 s or more.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks.race import peers, servers
from benchmarks.race.clients import OllamaClient
from benchmarks.race.contestants import Launch
from ollama_native import settings
from ollama_native.store import editing
from ollama_native.store.creating import create
from ollama_native.store.locating import locate
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.store import Store

LIMIT_S = 0.3
MODEL = "hf.co/HuggingFaceTB/SmolLM2-135M-Instruct"
OURS = str(Path(sys.executable).with_name("ollama-native"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", type=int, default=20, help="how many the listed store holds")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--store", type=Path, default=settings.models_dir(), help=f"where {MODEL} is kept")
    arguments = parser.parse_args()
    ollama = str(peers.ollama())
    cases = [(OURS, None), (OURS, OURS), (OURS, ollama), (ollama, OURS), (ollama, ollama)]
    slowest_s = 0.0
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder, "models"))
        _fill(store, locate(MODEL, Store(arguments.store)).weights[0], arguments.models)
        print("| Command | Server | Median | Slowest | CPU time |\n|---|---|---|---|---|")
        for program, server in cases:
            with _serving(server, Path(folder), store) as variables:
                # The first run compiles what pip would have compiled.
                _, *runs = (_timed(program, variables, arguments.models) for _ in range(arguments.rounds + 1))
            wall_s, cpu_s = zip(*runs, strict=True)
            times = (f"{1000 * s:.0f} ms" for s in (statistics.median(wall_s), max(wall_s), statistics.median(cpu_s)))
            print(f"| `{Path(program).name} list` | {Path(server or 'none').name} | {' | '.join(times)} |", flush=True)
            slowest_s = max(slowest_s, statistics.median(wall_s) if program == OURS else 0)
    return int(slowest_s >= LIMIT_S)


def _fill(store: Store, weights: Path, count: int) -> None:
    create("model0", Modelfile(str(weights)), store)
    for number in range(1, count):
        editing.copy(store, "model0", f"model{number}")


@contextmanager
def _serving(program: str | None, folder: Path, store: Store) -> Iterator[Mapping[str, str]]:
    """Yields the variables for a command that is to use this server, or none."""
    port = servers.free_port()
    variables = {
        "HOME": str(folder),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(store.root),
        "OLLAMA_NO_CLOUD": "1",
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
    }
    if program is None:
        yield variables
        return
    with servers.running(Launch((program, "serve"), OllamaClient(port, "", {}), variables), folder / "server.log"):
        yield variables


def _timed(program: str, variables: Mapping[str, str], models: int) -> tuple[float, float]:
    """Seconds on the clock, and of the command's CPU."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    table = subprocess.check_output([program, "list"], env={**os.environ, **variables})
    wall_s, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if len(table.splitlines()) != models + 1:
        raise SystemExit(f"{program} did not list {models} models:\n{table.decode()}")
    return wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    sys.exit(main())
