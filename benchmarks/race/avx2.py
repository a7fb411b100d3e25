"""Builds ollama-native for AVX2 under `build/avx2/`, beside the installed one."""

import shutil
import site
import sys
import sysconfig
import venv
from pathlib import Path

from benchmarks.race import tools
from benchmarks.race.peers import AVX2_OPTIONS
from benchmarks.race.tools import ROOT

_BUILD = ROOT / "build" / "avx2"
_ENVIRONMENT = _BUILD / "env"

PYTHON = _ENVIRONMENT / "bin" / "python"
"""After `install`, an interpreter that imports this build."""


def install() -> None:
    """Bring the build up to date with the sources."""
    options = ("-DCMAKE_BUILD_TYPE=Release", f"-DPython_EXECUTABLE={sys.executable}", *AVX2_OPTIONS)
    tools.build(ROOT, _BUILD, "_core", *options)
    # PYTHONPATH would lose to the import hook of an editable install. Another environment does not run that hook,
    # even when it borrows this one's packages.
    venv.create(_ENVIRONMENT, clear=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(_ENVIRONMENT)}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()) + "\n")
    shutil.copytree(ROOT / "python" / "ollama_native", packages / "ollama_native")
    shutil.copy2(_BUILD / "csrc" / f"_core{sysconfig.get_config_var('EXT_SUFFIX')}", packages / "ollama_native")
