"""The real Ollama and our server, side by side over one scratch store."""

import os
import socket

import pytest

from compat import models
from compat.comparison import Pair
from compat.sides import Side
from ollama_native.store.locating import locate
from ollama_native.store.store import Store
from tests.formats.checkpoints import edit_json, tiny_llama
from tests.models import EMBEDDING_MODEL, STORE, TEXT_MODEL
from tests.store.mock_registry import MockRegistry, running


def pytest_addoption(parser):
    parser.addoption("--prompts", type=int, default=200, help="how many random prompts to compare")
    parser.addoption("--prompt-seed", type=int, default=0, help="the seed of those prompts")


@pytest.fixture(scope="session")
def dead_end():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unanswered.getsockname()[1]}"


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory):
    return models.write_tiny(tmp_path_factory.mktemp("tiny") / "tiny.gguf")


@pytest.fixture(scope="session")
def text_gguf():
    return locate(TEXT_MODEL, Store(STORE)).weights[0]


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    folder = tiny_llama(tmp_path_factory.mktemp("checkpoint"))
    # Ollama's converter has no default for it.
    edit_json(folder / "config.json", rms_norm_eps=1e-5)
    return folder


def _spread_ages(store):
    """Ollama orders models by whole seconds, and we by exact times."""
    for age, manifest in enumerate(sorted(store.glob("manifests/*/*/*/*")), 1):
        os.utime(manifest, (manifest.stat().st_mtime - 10 * age,) * 2)


@pytest.fixture(scope="session")
def both(tmp_path_factory, dead_end, tiny_gguf, text_gguf):
    """Each has made a text model and an embedding model, from a blob that the other received."""
    store, embedding_gguf = tmp_path_factory.mktemp("store"), locate(EMBEDDING_MODEL, Store(STORE)).weights[0]
    ollama = Side.ollama(tmp_path_factory.mktemp("ollama"), store, dead_end)
    native = Side.native(tmp_path_factory.mktemp("native"), store, dead_end)
    with ollama.serving(), native.serving():
        text, embedder = {"model.gguf": native.upload(text_gguf)}, {"model.gguf": ollama.upload(embedding_gguf)}
        ollama.call("create", model=models.TEXT, files=text, **models.TEXT_RECIPE)
        native.call("create", model=models.OUR_TEXT, files=text, **models.TEXT_RECIPE)
        ollama.call("create", model=models.EMBEDDER, files=embedder, parameters=models.ONE_THREAD)
        native.call("create", model=models.OUR_EMBEDDER, files=embedder, parameters=models.ONE_THREAD)
        tiny, brief = {"model.gguf": ollama.upload(tiny_gguf)}, {"num_predict": 1, **models.ONE_THREAD}
        ollama.call("create", model=models.TINY, files=tiny, template="{{ .Prompt }}", parameters=brief)
        _spread_ages(store)
        yield Pair(ollama, native)


@pytest.fixture(scope="session")
def ollama(both):
    return both.ollama


@pytest.fixture(scope="session")
def native(both):
    return both.native


@pytest.fixture
def registry():
    with running(MockRegistry()) as server:
        yield server
