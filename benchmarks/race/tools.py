"""Runs the programs that build and install the contestants."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from benchmarks.race import machine
from benchmarks.race.errors import RaceError

ROOT = Path(__file__).resolve().parents[2]


def find(name: str, purpose: str, remedy: str) -> str:
    # An environment's own tools count even when it has not been activated.
    found = shutil.which(name, path=str(Path(sys.executable).parent)) or shutil.which(name)
    if not found:
        raise RaceError(f"{name} is needed to {purpose} but is not on PATH; {remedy}")
    return found


def run(*command: str | Path, env: Mapping[str, str] | None = None) -> None:
    words = [str(word) for word in command]
    print("+", *words, file=sys.stderr)
    if status := subprocess.run(words, env={**os.environ, **(env or {})}, stdout=sys.stderr).returncode:
        raise RaceError(f"`{' '.join(words)}` ended with status {status}")


def build(source: Path, folder: Path, target: str, *options: str, jobs: int = 0) -> None:
    """Configure a CMake project and bring one target up to date."""
    cmake, ninja = (find(name, f"build {target}", f"pip install {name}") for name in ("cmake", "ninja"))
    # With these, ccache serves one build folder from another wherever the flags are the same.
    env = {"CCACHE_BASEDIR": str(ROOT), "CCACHE_NOHASHDIR": "1"}
    configure = [cmake, "-S", str(source), "-B", str(folder), "-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={ninja}", *options]
    # Ninja configures again by itself when a project's files change.
    stamp = folder / "configured-with"
    if not stamp.exists() or stamp.read_text() != repr(configure):
        stamp.unlink(missing_ok=True)
        run(*configure, env=env)
        stamp.write_text(repr(configure))
    run(cmake, "--build", folder, "--target", target, "--parallel", str(jobs or machine.cores()), env=env)
