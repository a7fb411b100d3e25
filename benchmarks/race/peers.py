"""Builds or installs the peers under `build/peers/`. Each function returns at once if its peer is there."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from benchmarks.race.errors import RaceError

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / "build" / "peers"

_OLLAMA_PACKAGE = "ollama=0.24.0=cpu*"
_LLAMA_CPP_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_APP=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
)


def pinned_version() -> str:
    """The release of llama-cpp-python whose source archive holds our llama.cpp."""
    lines = (ROOT / "vendor" / "ggml" / "pin.txt").read_text().splitlines()
    requirement = next(line for line in lines if "==" in line and not line.startswith("#"))
    return requirement.split()[0].partition("==")[2]


def llama_server() -> Path:
    """The server of the pinned llama.cpp, unpatched and compiled for this CPU."""
    source = PEERS / "llama.cpp"
    build = source / "build"
    binary = build / "bin" / "llama-server"
    if not binary.exists():
        cmake = _tool("cmake", "build llama-server", "pip install cmake")
        ninja = _tool("ninja", "build llama-server", "pip install ninja")
        _run(sys.executable, ROOT / "vendor" / "ggml" / "fetch.py", "--pristine", source)
        _run(cmake, "-S", source, "-B", build, "-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={ninja}", *_LLAMA_CPP_OPTIONS)
        _run(cmake, "--build", build, "--target", "llama-server")
    return binary


def ollama() -> Path:
    prefix = PEERS / "ollama"
    binary = prefix / "bin" / "ollama"
    if not binary.exists():
        micromamba = _tool("micromamba", "install Ollama", "install it, or leave ollama out of --contestants")
        _run(micromamba, "create", "--yes", "-p", prefix, "--override-channels", "-c", "conda-forge", _OLLAMA_PACKAGE)
    return binary


def llama_cpp_python() -> Path:
    """The interpreter of an environment with llama-cpp-python's server, to be run with `llama_cpp_libraries`."""
    prefix = PEERS / "llama-cpp-python"
    python = prefix / "bin" / "python"
    # Written last, so that an interrupted install is taken up again.
    stamp = prefix / f"installed-{pinned_version()}"
    if not stamp.exists():
        _run(sys.executable, "-m", "venv", prefix)
        requirement = f"llama-cpp-python[server]=={pinned_version()}"
        # Without a cache: pip would hand this wheel, which has no libraries, to the user's next install.
        _run(python, "-m", "pip", "install", "--no-cache-dir", requirement, env={"CMAKE_ARGS": "-DLLAMA_BUILD=OFF"})
        stamp.touch()
    return python


def llama_cpp_libraries() -> Path:
    """Where llama-cpp-python finds `libllama`. It would compile the same tree for the same CPU as llama-server did."""
    return llama_server().parent


def _tool(name: str, purpose: str, remedy: str) -> str:
    # An environment's own tools count even when it has not been activated.
    found = shutil.which(name) or shutil.which(name, path=str(Path(sys.executable).parent))
    if not found:
        raise RaceError(f"{name} is needed to {purpose} but is not on PATH; {remedy}")
    return found


def _run(*command: str | Path, env: Mapping[str, str] | None = None) -> None:
    words = [str(word) for word in command]
    print("+", *words, file=sys.stderr)
    PEERS.mkdir(parents=True, exist_ok=True)
    if status := subprocess.run(words, env={**os.environ, **(env or {})}, stdout=sys.stderr).returncode:
        raise RaceError(f"`{' '.join(words)}` ended with status {status}")
