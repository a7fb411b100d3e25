"""Who races, and the settings that each is best at."""

import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import ollama_native
from benchmarks.race import peers
from benchmarks.race.clients import Client, LlamaCppPythonClient, LlamaServerClient, OllamaClient
from benchmarks.race.models import OUTPUT, STORE, RaceModel
from benchmarks.race.workloads import Workload

CACHE_CELLS = 4096
"""For all of a server's slots together."""
_EMBEDDING_CONTEXT = 512
_EMBEDDING_SLOTS = CACHE_CELLS // _EMBEDDING_CONTEXT


@dataclass(frozen=True)
class Setup:
    """What a server is started for."""

    model: RaceModel
    clients: int
    threads: int
    gpu_layers: int = 0


@dataclass(frozen=True)
class Launch:
    command: tuple[str, ...]
    client: Client
    environment: Mapping[str, str] = field(default_factory=dict)


class Contestant(ABC):
    key: str
    title: str
    is_baseline = False
    has_gpu_build = False

    @abstractmethod
    def install(self) -> str:
        """Build or install it if need be, and return its version."""

    @abstractmethod
    def launch(self, setup: Setup, port: int) -> Launch:
        """How to start it and talk to it."""

    def enters(self, workload: Workload) -> bool:
        return True


class Ours(Contestant):
    def __init__(self, *, kernels: bool) -> None:
        self.key = "ours" if kernels else "ours-kernels-off"
        self.title = "ollama-native" if kernels else "ollama-native, kernels off"
        # The switch changes nothing on a GPU.
        self.has_gpu_build = kernels
        self._kernels = kernels

    def install(self) -> str:
        commit = _output("git", "-C", peers.ROOT, "describe", "--always", "--dirty")
        return f"{ollama_native.__version__} ({commit})" if commit else ollama_native.__version__

    def launch(self, setup: Setup, port: int) -> Launch:
        context = _EMBEDDING_CONTEXT if setup.model.is_embedding else CACHE_CELLS
        environment = {} if self._kernels else {"OLLAMA_NATIVE_KERNELS": "off"}
        return _like_ollama((sys.executable, "-m", "ollama_native", "serve"), setup, port, context, environment)


class Ollama(Contestant):
    key = "ollama"
    title = "Ollama"

    def install(self) -> str:
        # `ollama --version` would ask whatever server is running on this machine.
        [record] = (peers.ollama().parents[1] / "conda-meta").glob("ollama-[0-9]*.json")
        return f"{record.stem.removeprefix('ollama-')} from conda-forge"

    def launch(self, setup: Setup, port: int) -> Launch:
        home = OUTPUT / "ollama-home"
        home.mkdir(parents=True, exist_ok=True)
        environment = {
            "HOME": str(home),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NOPRUNE": "1",
            "OLLAMA_FLASH_ATTENTION": "1",
            "OLLAMA_NUM_PARALLEL": str(setup.clients),
        }
        # Its `num_ctx` is for each slot.
        context = _EMBEDDING_CONTEXT if setup.model.is_embedding else CACHE_CELLS // setup.clients
        return _like_ollama((str(peers.ollama()), "serve"), setup, port, context, environment)


class LlamaServer(Contestant):
    is_baseline = True
    has_gpu_build = True

    def __init__(self, binary: Path | None, *, drafts: bool) -> None:
        self.key = "llama-server-ngram" if drafts else "llama-server"
        self.title = "llama-server, n-gram drafts" if drafts else "llama-server"
        self._binary = binary
        self._drafts = drafts

    def install(self) -> str:
        if self._binary:
            return str(self._binary)
        peers.llama_server()
        return f"the llama.cpp of llama-cpp-python {peers.pinned_version()}, unpatched, GGML_NATIVE=ON"

    def launch(self, setup: Setup, port: int) -> Launch:
        embedding = setup.model.is_embedding
        command = _command(
            (self._binary or peers.llama_server(), "--model", setup.model.gguf),
            ("--host", "127.0.0.1", "--port", port, "--offline", "--no-webui"),
            ("--threads", setup.threads, "--gpu-layers", setup.gpu_layers, "--ctx-size", CACHE_CELLS),
            # It batches the texts of one embedding request only across slots.
            ("--parallel", _EMBEDDING_SLOTS if embedding else setup.clients),
            # Copying finished prompts aside costs it time and memory, and no prompt comes twice.
            ("--cache-ram", 0),
            ("--embeddings",) if embedding else (),
            ("--spec-type", "ngram-simple") if self._drafts else (),
        )
        return Launch(command, LlamaServerClient(port))

    def enters(self, workload: Workload) -> bool:
        return workload.can_draft or not self._drafts


class LlamaCppPython(Contestant):
    key = "llama-cpp-python"
    title = "llama-cpp-python"

    def install(self) -> str:
        peers.llama_cpp_libraries()
        peers.llama_cpp_python()
        return f"{peers.pinned_version()}, on llama-server's libraries"

    def launch(self, setup: Setup, port: int) -> Launch:
        embedding = setup.model.is_embedding
        command = _command(
            (peers.llama_cpp_python(), "-m", "llama_cpp.server", "--model", setup.model.gguf),
            ("--host", "127.0.0.1", "--port", port, "--verbose", False),
            ("--n_threads", setup.threads, "--n_threads_batch", setup.threads, "--flash_attn", True),
            ("--n_ctx", _EMBEDDING_CONTEXT if embedding else CACHE_CELLS, "--embedding", embedding),
            # By default it computes logits for every prompt token, and a new request cuts the running one short.
            ("--logits_all", False, "--interrupt_requests", False),
        )
        return Launch(command, LlamaCppPythonClient(port), {"LLAMA_CPP_LIB_PATH": str(peers.llama_cpp_libraries())})


def everyone(llama_server: Path | None = None) -> list[Contestant]:
    return [
        Ours(kernels=True),
        LlamaServer(llama_server, drafts=False),
        LlamaServer(llama_server, drafts=True),
        Ours(kernels=False),
        Ollama(),
        LlamaCppPython(),
    ]


def _like_ollama(
    command: tuple[str, ...], setup: Setup, port: int, context: int, environment: Mapping[str, str]
) -> Launch:
    options = {"num_ctx": context, "num_thread": setup.threads, "num_gpu": setup.gpu_layers}
    place = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": str(STORE)}
    return Launch(command, OllamaClient(port, setup.model.name, options), {**place, **environment})


def _command(*groups: tuple[object, ...]) -> tuple[str, ...]:
    return tuple(str(word) for group in groups for word in group)


def _output(*command: str | Path) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""
