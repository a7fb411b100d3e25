"""Compiles and runs `ceilings.c`."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.race import tools
from benchmarks.race.errors import RaceError
from benchmarks.race.results import Ceilings

# As large as a model, and far beyond any cache.
_MEGABYTES = 1024


def measure(threads: int, *, avx2: bool = False, megabytes: int = _MEGABYTES) -> Ceilings:
    """Raises `RaceError` anywhere but on Linux with AVX2 and a C compiler."""
    compiler = tools.find("cc", "measure the machine's ceilings", "install a C compiler")
    target = ["-mavx2"] if avx2 else ["-march=native"]
    with TemporaryDirectory() as folder:
        program = Path(folder) / "ceilings"
        _run(compiler, "-O2", "-pthread", *target, Path(__file__).with_suffix(".c"), "-o", program)
        bandwidth, peak, instructions = _run(program, str(threads), str(megabytes)).split(maxsplit=2)
    return Ceilings(float(bandwidth), float(peak), instructions)


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RaceError(f"{command[0]} ended with status {done.returncode}: {done.stderr.strip():.300}")
    return done.stdout.strip()
