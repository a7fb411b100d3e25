"""Made-up GPUs for a child process. A back end is loaded once, so the tests' own process cannot have them."""

import hashlib
import os
import shutil
import struct
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.models import ROOT
from tests.processes import has_ended

GIB = 2**30


@dataclass(frozen=True)
class Gpu:
    total_bytes: int = 8 * GIB
    free_bytes: int | None = None
    """What it reports before our processes take any. By default all."""
    real_bytes: int | None = None
    """What can really be allocated. By default what it reports."""
    integrated: bool = False
    flash_attention: bool = True
    row_lists: bool = True
    """Whether its flash attention takes a list of cells, as CUDA's does."""

    def words(self):
        free = self.total_bytes if self.free_bytes is None else self.free_bytes
        real = free if self.real_bytes is None else self.real_bytes
        values = self.total_bytes, free, real, self.integrated, self.flash_attention, self.row_lists
        return " ".join(str(int(value)) for value in values)


class Use(NamedTuple):
    held_bytes: int
    """By the processes that still run."""
    graphs: int
    products: int
    """Matrix products computed."""
    refusals: int
    """Allocations that failed."""


class Gpus:
    """They are called Sim0, Sim1 and so on. All processes that are started with `env` share their memory."""

    def __init__(self, folder, *gpus):
        self._accounts = folder / "gpu-accounts"
        self._accounts.mkdir(parents=True)
        self.env = {
            "GGML_BACKEND_PATH": str(library()),
            "OLLAMA_LLM_LIBRARY": "cpu",  # It hides the machine's own GPUs, but not a back end that is named.
            "OLLAMA_IGPU_ENABLE": "",  # `pytest --gpu` sets it, for the machine's own.
            "SIMULATED_GPUS": " ".join(f"Sim{index} {gpu.words()}" for index, gpu in enumerate(gpus)),
            "SIMULATED_GPU_ACCOUNTS": str(self._accounts),
        }

    def use(self, index=0):
        sums = [0, 0, 0, 0]
        for path in self._accounts.glob(f"Sim{index}.*"):
            held_bytes, *counts = struct.unpack("4Q", path.read_bytes().ljust(32, b"\0"))
            account = [0 if has_ended(int(path.suffix[1:])) else held_bytes, *counts]
            sums = [before + more for before, more in zip(sums, account, strict=True)]
        return Use(*sums)


@cache
def library():
    """Compiled once for each version of its source and of ggml's headers."""
    from ollama_native.native import core

    source, ggml = Path(__file__).with_suffix(".cpp"), ROOT / "vendor/ggml/llama.cpp/ggml"
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if sys.platform == "win32" or not compiler or not ggml.is_dir():
        pytest.skip("a simulated GPU needs POSIX, a C++ compiler and llama.cpp's source")
    package = Path(core.__file__).parent
    headers = sorted([*ggml.glob("include/*.h"), *ggml.glob("src/ggml*impl.h")])
    digest = hashlib.sha256(b"".join([bytes(package), *(path.read_bytes() for path in [source, *headers])]))
    built = ROOT / "build" / "simulated-gpu" / digest.hexdigest()[:16] / "simulated.so"
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        partial = built.with_suffix(f".{os.getpid()}")  # Tests run side by side.
        includes = [f"-I{ggml / 'include'}", f"-I{ggml / 'src'}"]
        links = [f"-L{package}", f"-Wl,-rpath,{package}", "-lollama-native-ggml", "-lollama-native-ggml-base"]
        subprocess.run(
            [compiler, "-std=c++17", "-shared", "-fPIC", *includes, source, *links, "-o", partial], check=True
        )
        partial.replace(built)
    return built
