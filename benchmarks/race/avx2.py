"""Builds ollama-native for AVX2 under `build/avx2/`, beside the installed one."""

from benchmarks.race import environments, tools
from benchmarks.race.peers import AVX2_OPTIONS
from benchmarks.race.tools import ROOT

_BUILD = ROOT / "build" / "avx2"
_ENVIRONMENT = _BUILD / "env"

PYTHON = environments.python(_ENVIRONMENT)
"""After `install`, an interpreter that imports this build."""


def install() -> None:
    """Bring the build up to date with the sources."""
    environments.create(_ENVIRONMENT)
    tools.build(ROOT, _BUILD, "install", "--preset=cpu", f"-DPython_EXECUTABLE={PYTHON}", *AVX2_OPTIONS)
    environments.copy_sources(_ENVIRONMENT)
