"""A reader's machine: the models and files that the examples name, a server, and no way beyond loopback."""

import json
import os
import shutil
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from ollama_native.store.creating import create
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.store import Store
from tests.fuzz.targets.routes import fence
from tests.images.conftest import folder, smolvlm  # noqa: F401
from tests.images.files import flat
from tests.models import EMBEDDING_MODEL, RERANK_MODEL, TEXT_MODEL, VISION_MODEL, pulled
from tests.server.running import Server
from tests.store.mock_hub import MockHub
from tests.store.mock_registry import MockRegistry, running

STOOD_IN_FOR = ("hf.co/HuggingFaceTB/SmolLM2-1.7B-Instruct", "qwen3", "mario")
"""The small text model is stored under these names too."""

_BRIEF = {"temperature": 0, "seed": 1, "num_predict": 64}
_CERTIFY = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=box -keyout box.key -out box.pem"


@dataclass(frozen=True)
class Reader:
    home: Path
    environment: dict
    port: int

    def run(self, *command):
        """All that it printed. It must succeed."""
        how = {"cwd": self.home, "env": {**os.environ, **self.environment}, "stdin": subprocess.DEVNULL}
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", **how)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout


@pytest.fixture(scope="module")
def home(text_gguf, folder, tmp_path_factory):  # noqa: F811
    home = tmp_path_factory.mktemp("reader")
    store = Store(home / ".ollama" / "models")
    projector, weights = map(str, sorted(folder.iterdir()))
    create(VISION_MODEL, Modelfile(weights, more_sources=[projector], parameters={**_BRIEF, "num_predict": 8}), store)
    for name in EMBEDDING_MODEL, RERANK_MODEL:
        create(name, Modelfile(str(pulled(name).weights[0])), store)
    create(TEXT_MODEL, Modelfile(str(text_gguf), parameters=_BRIEF), store)
    for name in STOOD_IN_FOR:
        create(name, Modelfile(TEXT_MODEL), store)
    (home / "model.gguf").symlink_to(text_gguf)
    (home / "cat.jpg").write_bytes(flat("orange", format="JPEG"))
    (home / "notes.txt").write_text("The meeting has moved to Friday.\n")
    yield home
    shutil.rmtree(home)


@pytest.fixture(scope="module")
def hub(text_gguf, home):
    repository = home / "hub" / TEXT_MODEL.removeprefix("hf.co/")
    repository.mkdir(parents=True)
    (repository / "model-Q8_0.gguf").symlink_to(text_gguf)
    (repository / "params").write_text(json.dumps(_BRIEF))
    with MockHub(home / "hub") as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def registry():
    with running(MockRegistry()) as server:
        server.redirects = False
        server.add("library/llama3.2:1b", model=b"never run")
        yield server


@pytest.fixture(scope="module")
def reader(home, hub, registry):
    (home / "fence").mkdir()
    shutil.copy(fence.__file__, home / "fence" / "sitecustomize.py")
    ports = f"{hub.server_port},{registry.server_port}"
    environment = {
        "PYTHONPATH": str(home / "fence"),
        fence.VARIABLE: ports,
        **dict.fromkeys(["HOME", "HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"], str(home)),
        **dict.fromkeys(["HF_TOKEN", "HF_HUB_OFFLINE"], ""),
        **dict.fromkeys(["no_proxy", "NO_PROXY"], "*"),
        "HF_ENDPOINT": hub.url,
        "OLLAMA_NATIVE_REGISTRY": registry.url,
        "OLLAMA_MODELS": str(home / ".ollama" / "models"),
        # It bounds the replies of ./model.gguf, which has no parameters.
        "OLLAMA_CONTEXT_LENGTH": "512",
    }
    with Server(**environment) as server:
        served = {fence.VARIABLE: f"{ports},{server.port}", "OLLAMA_HOST": server.url}
        reader = Reader(home, environment | served, server.port)
        reader.run(*_CERTIFY.split())
        yield reader
