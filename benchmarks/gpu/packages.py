"""The Python packages that the build, the tests and the sweep need."""

import ast
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.gpu import kit
from benchmarks.race import environments
from benchmarks.race.errors import RaceError

_TO_BUILD = ("ninja", "pybind11>=3.0")
_TO_TEST = ("gguf>=0.17", "hypothesis", "ollama", "openai", "pytest>=8", "pytest-timeout", "pytest-xdist>=3.8")
_TOO_LARGE_TO_PACK = ("cmake>=3.25", "matplotlib>=3.7", "scikit-build-core>=0.11")
"""The last is only for fetching llama.cpp."""


def requirements() -> list[str]:
    # Python 3.10 reads no TOML, but this array is also a list.
    listed = re.search(r"^dependencies = (\[.*?^\])", (kit.ROOT / "pyproject.toml").read_text(), re.M | re.S)
    assert listed
    return [*ast.literal_eval(listed[1]), *_TO_BUILD, *_TO_TEST]


def install(folder: Path) -> None:
    """What the environment cannot borrow comes from the kit, or from pip's index if there is no kit."""
    offline = kit.UPSTREAM.exists()
    wanted = [*requirements(), *(() if offline else _TOO_LARGE_TO_PACK)]
    stamp = folder / "installed"
    if stamp.exists() and stamp.read_text() == repr(wanted):
        return
    print("Installing Python packages in", folder, file=sys.stderr)
    source = ["--no-index", "--find-links", str(kit.WHEELS)] if offline else []
    pip = [str(environments.python(folder)), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.run([*pip, "--no-warn-script-location", *source, *wanted]).returncode:
        remedy = f"pack again for this machine's Python, or remove {kit.FOLDER} to use the network"
        raise RaceError("pip could not install what is needed" + f"; {remedy}" * offline)
    stamp.write_text(repr(wanted))
