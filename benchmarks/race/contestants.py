"""Who races, and the settings that each is best at."""

import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import ollama_native
from benchmarks.race import avx2, gpus, machine, peers
from benchmarks.race.clients import Client, Json, LlamaCppPythonClient, LlamaServerClient, OllamaClient
from benchmarks.race.errors import RaceError
from benchmarks.race.models import OUTPUT, STORE, RaceModel
from benchmarks.race.results import BASELINE, OURS
from benchmarks.race.tools import ROOT
from benchmarks.race.workloads import Interruption, Workload
from ollama_native.native import core

_EMBEDDING_CONTEXT = 512
_EMBEDDING_SLOTS = 8
_ALL_LAYERS = 999
# llama-server's default waits for 12 matching tokens and then drafts 48, which suits a GPU. On a CPU every drafted
# token costs, and its kernels take tokens in fours: the drafts here and the token before them make 8 or 16.
_LOOKUP_TOKENS = 3
_SHORT_DRAFT, _LONG_DRAFT = 7, 15


@dataclass(frozen=True)
class Rules:
    """What holds for a whole race."""

    threads: int
    gpu: bool = False
    avx2: bool = False
    llama_server: Path | None = None


@dataclass(frozen=True)
class Entry:
    """One way in which a contestant runs a workload."""

    variant: str = ""
    slots: int = 1
    draft_tokens: int = 0
    is_aside: bool = False
    """Whether it is slow and decides no ratio, and so runs in fewer rounds."""


@dataclass(frozen=True)
class Setup:
    """What a server is started for."""

    model: RaceModel
    slots: int
    cells: int
    """For all slots together."""
    draft_tokens: int = 0
    flags: tuple[str, ...] = ()
    """More of llama-server's."""


@dataclass(frozen=True)
class Launch:
    command: tuple[str, ...]
    client: Client
    environment: Mapping[str, str] = field(default_factory=dict)


class Contestant(ABC):
    key: str
    title: str
    has_other_builds = False
    """Whether it can race on a GPU and as an AVX2 build."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules

    @abstractmethod
    def install(self) -> str:
        """Build or install it if need be, and return its version."""

    @abstractmethod
    def entries(self, workload: Workload) -> list[Entry]:
        """Where its best settings are not known beforehand, it tries several."""

    @abstractmethod
    def launch(self, setup: Setup, port: int) -> Launch:
        """How to start it and talk to it."""

    def check_device(self, client: Client) -> None:  # noqa: B027
        """Raise if the model that has just answered should be on a GPU and is not."""


class Ours(Contestant):
    key = "ours"
    title = OURS
    has_other_builds = True

    def install(self) -> str:
        if self._rules.avx2:
            avx2.install()
        commit = _output("git", "-C", ROOT, "describe", "--always", "--dirty")
        return ollama_native.__version__ + (f" ({commit})" if commit else "") + ", built for AVX2" * self._rules.avx2

    def entries(self, workload: Workload) -> list[Entry]:
        return [Entry()]

    def launch(self, setup: Setup, port: int) -> Launch:
        options = {"num_ctx": _EMBEDDING_CONTEXT if setup.model.is_embedding else setup.cells // setup.slots}
        windows = {"OLLAMA_NUM_PARALLEL": str(setup.slots)} if setup.slots > 1 else {}
        # Its defaults stand unless the race is for less than the whole machine.
        if self._rules.threads != machine.cores():
            options["num_thread"] = self._rules.threads
        if not self._rules.gpu and any(device.is_gpu for device in core.devices()):
            options["num_gpu"] = 0
        command = (str(avx2.PYTHON) if self._rules.avx2 else sys.executable, "-m", "ollama_native", "serve")
        return _like_ollama(command, setup, port, options, {**self._environment(), **windows})

    def check_device(self, client: Client) -> None:
        if self._rules.gpu:
            assert isinstance(client, OllamaClient)
            gpus.check_ours(client)

    def _environment(self) -> Mapping[str, str]:
        return {"OLLAMA_NATIVE_KERNELS": "avx2"} if self._rules.avx2 else {}


class OursWithoutKernels(Ours):
    key = "ours-kernels-off"
    title = f"{OURS}, kernels off"
    has_other_builds = False

    def _environment(self) -> Mapping[str, str]:
        return {"OLLAMA_NATIVE_KERNELS": "off"}


class LlamaServer(Contestant):
    key = "llama-server"
    title = BASELINE
    has_other_builds = True

    def install(self) -> str:
        binary = self._binary()
        if self._rules.gpu:
            gpus.of_llama_server(binary)
        if self._rules.llama_server:
            return str(binary)
        build = "built for AVX2" if self._rules.avx2 else "GGML_NATIVE=ON"
        return f"the llama.cpp of llama-cpp-python {peers.pinned_version()}, unpatched, {build}"

    def entries(self, workload: Workload) -> list[Entry]:
        if workload.is_embedding:
            # It batches the texts of one request only across slots.
            return [Entry(slots=_EMBEDDING_SLOTS)]
        if workload.shares_prefix:
            # Slots share nothing, so one slot that keeps the prefix usually beats a slot for each client.
            return [Entry("one slot"), Entry("a slot for each client", workload.clients, is_aside=True)]
        drafts = (_SHORT_DRAFT, _LONG_DRAFT) if workload.repeats_prompt else ()
        usual = Entry(slots=workload.clients, is_aside=isinstance(workload, Interruption))
        return [usual, *(Entry(f"n-gram drafts of {tokens}", draft_tokens=tokens) for tokens in drafts)]

    def launch(self, setup: Setup, port: int) -> Launch:
        drafting = ("--spec-ngram-simple-size-n", _LOOKUP_TOKENS, "--spec-ngram-simple-size-m", setup.draft_tokens)
        command = _command(
            (self._binary(), "--model", setup.model.gguf),
            ("--host", "127.0.0.1", "--port", port, "--offline", "--no-webui"),
            ("--threads", self._rules.threads, "--gpu-layers", _ALL_LAYERS if self._rules.gpu else 0),
            ("--device", ",".join(gpus.of_llama_server(self._binary()))) if self._rules.gpu else (),
            ("--ctx-size", setup.cells, "--parallel", setup.slots),
            # Copying finished prompts aside costs it time and memory, and no prompt comes twice.
            ("--cache-ram", 0),
            # Everything is stated, so a trial load to fit the settings to the memory would only delay its start.
            ("--fit", "off"),
            ("--embeddings",) if setup.model.is_embedding else (),
            ("--spec-type", "ngram-simple", *drafting) if setup.draft_tokens else (),
            setup.flags,
        )
        return Launch(command, LlamaServerClient(port))

    def _binary(self) -> Path:
        return self._rules.llama_server or peers.llama_server(avx2=self._rules.avx2)


class Ollama(Contestant):
    key = "ollama"
    title = "Ollama"

    def install(self) -> str:
        # `ollama --version` would ask whatever server is running on this machine.
        [record] = (peers.ollama().parents[1] / "conda-meta").glob("ollama-[0-9]*.json")
        return f"{record.stem.removeprefix('ollama-')} from conda-forge"

    def entries(self, workload: Workload) -> list[Entry]:
        if isinstance(workload, Interruption):
            return []
        if workload.shares_prefix:
            return [Entry("one slot", is_aside=True)]
        return [Entry(slots=workload.clients, is_aside=True)]

    def launch(self, setup: Setup, port: int) -> Launch:
        home = OUTPUT / "ollama-home"
        home.mkdir(parents=True, exist_ok=True)
        environment = {
            "HOME": str(home),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NOPRUNE": "1",
            "OLLAMA_FLASH_ATTENTION": "1",
            "OLLAMA_NUM_PARALLEL": str(setup.slots),
        }
        # Its `num_ctx` is for each slot.
        context = _EMBEDDING_CONTEXT if setup.model.is_embedding else setup.cells // setup.slots
        options = {"num_ctx": context, "num_thread": self._rules.threads, "num_gpu": 0}
        return _like_ollama((str(peers.ollama()), "serve"), setup, port, options, environment)


class LlamaCppPython(Contestant):
    key = "llama-cpp-python"
    title = "llama-cpp-python"

    def install(self) -> str:
        peers.llama_cpp_libraries()
        peers.llama_cpp_python()
        return f"{peers.pinned_version()}, on llama-server's libraries"

    def entries(self, workload: Workload) -> list[Entry]:
        # It serves one request at a time.
        if isinstance(workload, Interruption):
            return []
        drafting = Entry(f"n-gram drafts of {_SHORT_DRAFT}", draft_tokens=_SHORT_DRAFT, is_aside=True)
        return [Entry(is_aside=True), *[drafting] * workload.repeats_prompt]

    def launch(self, setup: Setup, port: int) -> Launch:
        embedding, threads = setup.model.is_embedding, self._rules.threads
        drafting = ("--draft_model", "prompt-lookup-decoding", "--draft_model_num_pred_tokens", setup.draft_tokens)
        command = _command(
            (peers.llama_cpp_python(), "-m", "llama_cpp.server", "--model", setup.model.gguf),
            ("--host", "127.0.0.1", "--port", port, "--verbose", False),
            ("--n_threads", threads, "--n_threads_batch", threads, "--flash_attn", True),
            ("--n_ctx", _EMBEDDING_CONTEXT if embedding else setup.cells, "--embedding", embedding),
            # By default it computes logits for every prompt token, which only its drafting needs.
            ("--logits_all", bool(setup.draft_tokens), *(drafting if setup.draft_tokens else ())),
            # By default a new request cuts the running one short.
            ("--interrupt_requests", False),
        )
        client = LlamaCppPythonClient(port, _llama_cpp_python_grammar)
        return Launch(command, client, {"LLAMA_CPP_LIB_PATH": str(peers.llama_cpp_libraries())})


EVERYONE: tuple[type[Contestant], ...] = (Ours, LlamaServer, OursWithoutKernels, Ollama, LlamaCppPython)


def _like_ollama(
    command: tuple[str, ...], setup: Setup, port: int, options: Json, environment: Mapping[str, str]
) -> Launch:
    place = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": str(STORE)}
    return Launch(command, OllamaClient(port, setup.model.name, options), {**place, **environment})


@cache
def _llama_cpp_python_grammar(schema: str) -> str:
    """By its own converter, as its chat route would do."""
    program = (
        "import os, sys; os.environ['LLAMA_CPP_LIB_PATH'] = sys.argv[1]; "
        "from llama_cpp.llama_grammar import json_schema_to_gbnf; print(json_schema_to_gbnf(sys.argv[2]))"
    )
    if not (grammar := _output(peers.llama_cpp_python(), "-c", program, peers.llama_cpp_libraries(), schema)):
        raise RaceError("llama-cpp-python could not turn the schema into a grammar")
    return grammar


def _command(*groups: tuple[object, ...]) -> tuple[str, ...]:
    return tuple(str(word) for group in groups for word in group)


def _output(*command: str | Path) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""
