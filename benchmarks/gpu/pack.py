"""Packs all that a machine without a network needs: `python -m benchmarks.gpu.pack`."""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from benchmarks.gpu import kit, packages
from benchmarks.gpu.kit import ROOT
from benchmarks.race import tools
from benchmarks.race.errors import RaceError

_ARCHIVE = kit.FOLDER.with_name("ollama-native-gpu.tar.gz")
_FOR_LLAMA_SERVER = (
    *("CMakeLists.txt", "LICENSE", "ollama-native.stamp", "licenses/", "cmake/", "scripts/"),
    *("common/", "ggml/", "include/", "src/", "tools/", "vendor/"),
    *("ui/apps/chat/CMakeLists.txt", "ui/apps/chat/ui."),
)
_SAMPLES = (".jpeg", ".jpg", ".png", ".mp3", ".mp4", ".wav", ".pyc")
_OLDEST_GLIBC, _USUAL_GLIBC = 17, 35


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.pack", description=__doc__)
    add = parser.add_argument
    add("--python", default="{}.{}".format(*sys.version_info), metavar="X.Y", help="the far machine's (default: ours)")
    add("--platform", nargs="+", default=_linux(), metavar="TAG", help="for pip (default: Linux with glibc 2.35)")
    add("--without", nargs="*", default=["numpy"], metavar="PACKAGE", help="the far machine has them (default: numpy)")
    add("--megabytes", type=float, default=60, metavar="N", help="fail if it unpacks to more (default: 60)")
    return parser.parse_args(words)


def pack(arguments: argparse.Namespace) -> None:
    fetch = (sys.executable, ROOT / "vendor/ggml/fetch.py")
    tools.run(*fetch)
    tools.run(*fetch, "--pristine", ROOT / kit.PRISTINE)
    _ARCHIVE.unlink(missing_ok=True)
    shutil.rmtree(kit.FOLDER, ignore_errors=True)
    wheels = _download(arguments.python, arguments.platform, set(map(_normal, arguments.without)))
    with tarfile.open(kit.UPSTREAM, "w:xz", dereference=True) as tar:
        # A file lies next to its twin, and so takes almost no room.
        for _, path in sorted(_upstream()):
            tar.add(path, str(path.relative_to(ROOT)))
    parts = {"our files": _own_files(), "llama.cpp": [kit.UPSTREAM], "wheels": wheels}
    for name, paths in parts.items():
        print(f"{_megabytes(paths):5.1f} MB of {name}")
    everything = [path for paths in parts.values() for path in paths]
    if (size := _megabytes(everything)) > arguments.megabytes:
        largest = sorted(wheels, key=os.path.getsize, reverse=True)[:6]
        raise RaceError(
            f"it unpacks to {size:.1f} MB, over {arguments.megabytes:g}; raise --megabytes, or name packages that the "
            "far machine has in --without. The largest are "
            + ", ".join(f"{_package(wheel)} ({_megabytes([wheel]):.1f})" for wheel in largest)
        )
    with tarfile.open(_ARCHIVE, "w:gz", compresslevel=1) as tar:
        for path in everything:
            tar.add(path, f"ollama-native/{path.relative_to(ROOT)}")
    print(f"{size:5.1f} MB when unpacked from {_ARCHIVE}")


def _download(python: str, platforms: Sequence[str], without: Collection[str]) -> list[Path]:
    target = ["--only-binary=:all:", f"--python-version={python}", *(f"--platform={tag}" for tag in platforms)]
    # pip decides by its own interpreter what a package needs, and so would miss what an older one lacks.
    backports = ("exceptiongroup", "tomli", "typing_extensions") if python == "3.10" else ()
    pip = (sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check")
    tools.run(*pip, *target, "--dest", kit.WHEELS, *packages.requirements(), *backports)
    for wheel in kit.WHEELS.iterdir():
        if _package(wheel) in without:
            wheel.unlink()
    return sorted(kit.WHEELS.iterdir())


def _upstream() -> Iterator[tuple[str, Path]]:
    for tree, wanted in (kit.PATCHED, ("",)), (kit.PRISTINE, _FOR_LLAMA_SERVER):
        for path in (ROOT / tree).rglob("*"):
            name = path.relative_to(ROOT / tree).as_posix()
            if name.startswith(wanted) and not name.endswith(_SAMPLES) and path.is_file():
                yield name, path


def _own_files() -> list[Path]:
    git = tools.find("git", "list our files", "install it")
    listed = subprocess.run([git, "-C", ROOT, "ls-files", "-zco", "--exclude-standard"], capture_output=True)
    if listed.returncode:
        raise RaceError(f"git cannot list the files of {ROOT}; pack from a clone")
    return [path for name in os.fsdecode(listed.stdout).split("\0") if (path := ROOT / name).is_file()]


def _linux() -> list[str]:
    """pip takes each version of glibc literally."""
    machine = platform.machine().replace("arm64", "aarch64")
    minors = range(_USUAL_GLIBC, _OLDEST_GLIBC - 1, -1)
    return [*(f"manylinux_2_{minor}_{machine}" for minor in minors), f"manylinux2014_{machine}"]


def _package(wheel: Path) -> str:
    return _normal(wheel.name.partition("-")[0])


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _megabytes(paths: Sequence[Path]) -> float:
    return sum(map(os.path.getsize, paths)) / 1e6


if __name__ == "__main__":
    try:
        pack(parse(sys.argv[1:]))
    except RaceError as error:
        sys.exit(f"Error: {error}")
