"""Virtual environments that hold another build of ours. This needs only the standard library."""

import shutil
import site
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

_SOURCES = Path(__file__).resolve().parents[2] / "python" / "ollama_native"


def python(folder: Path) -> Path:
    return folder / "bin" / "python"


def create(folder: Path) -> None:
    """One that borrows this environment's packages, unless it exists.

    PYTHONPATH would lose to the import hook of an editable install. Another environment does not run that hook.
    """
    borrowed = _packages(folder) / "borrowed.pth"
    if not borrowed.exists():
        venv.create(folder, symlinks=True, with_pip=not find_spec("pip"))
        own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        borrowed.write_text("\n".join([*own, *site.getsitepackages()]) + "\n")


def copy_sources(folder: Path) -> None:
    """Our Python files. CMake installs the compiled ones beside them."""
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(_SOURCES, _packages(folder) / _SOURCES.name, ignore=skipped, dirs_exist_ok=True)


def _packages(folder: Path) -> Path:
    # Debian's default scheme is not the one that its virtual environments have.
    return Path(sysconfig.get_path("purelib", "posix_prefix", vars={"base": str(folder)}))
