"""Builds or installs the peers under `build/peers/`. Each function returns at once if its peer is there."""

import sys
from pathlib import Path

from benchmarks.race import tools
from benchmarks.race.tools import ROOT

PEERS = ROOT / "build" / "peers"

AVX2_OPTIONS = (
    "-DGGML_NATIVE=OFF",
    *(f"-DGGML_{name}=ON" for name in ("SSE42", "AVX", "AVX2", "BMI2", "F16C", "FMA")),
)

_OLLAMA_PACKAGE = "ollama=0.24.0=cpu*"
LLAMA_CPP_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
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


def llama_server(*, avx2: bool = False) -> Path:
    """The server of the pinned llama.cpp, unpatched and compiled for this CPU or for any that has AVX2."""
    source = PEERS / "llama.cpp"
    build = source / ("build-avx2" if avx2 else "build")
    binary = build / "bin" / "llama-server"
    if not binary.exists():
        tools.run(sys.executable, ROOT / "vendor" / "ggml" / "fetch.py", "--pristine", source)
        target_cpu = AVX2_OPTIONS if avx2 else ("-DGGML_NATIVE=ON",)
        tools.build(source, build, "llama-server", *LLAMA_CPP_OPTIONS, *target_cpu)
    return binary


def ollama() -> Path:
    prefix = PEERS / "ollama"
    binary = prefix / "bin" / "ollama"
    if not binary.exists():
        micromamba = tools.find("micromamba", "install Ollama", "install it, or leave ollama out of --contestants")
        tools.run(
            micromamba, "create", "--yes", "-p", prefix, "--override-channels", "-c", "conda-forge", _OLLAMA_PACKAGE
        )
    return binary


def llama_cpp_python() -> Path:
    """The interpreter of an environment with llama-cpp-python's server, to be run with `llama_cpp_libraries`."""
    prefix = PEERS / "llama-cpp-python"
    python = prefix / "bin" / "python"
    # Written last, so that an interrupted install is taken up again.
    stamp = prefix / f"installed-{pinned_version()}"
    if not stamp.exists():
        tools.run(sys.executable, "-m", "venv", prefix)
        requirement = f"llama-cpp-python[server]=={pinned_version()}"
        # Without a cache: pip would hand this wheel, which has no libraries, to the user's next install.
        tools.run(
            python, "-m", "pip", "install", "--no-cache-dir", requirement, env={"CMAKE_ARGS": "-DLLAMA_BUILD=OFF"}
        )
        stamp.touch()
    return python


def llama_cpp_libraries() -> Path:
    """Where llama-cpp-python finds `libllama`. It would compile the same tree for the same CPU as llama-server did."""
    return llama_server().parent
