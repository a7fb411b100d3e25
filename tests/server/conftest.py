"""The real server, in a process of its own on a free loopback port."""

from contextlib import ExitStack

import pytest

from tests.fuzz.targets.routes.serving import write_store
from tests.server.running import Server


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


@pytest.fixture(scope="module")
def tiny_models(tmp_path_factory):
    """The settings of a server whose store has "text", "thinker", "embedder", "ranker" and other tiny models."""
    root = tmp_path_factory.mktemp("store")
    write_store(root)
    return {"OLLAMA_MODELS": str(root), "OLLAMA_MAX_LOADED_MODELS": "8"}


@pytest.fixture
def start_server():
    """Starts a server of the test's own, with environment variables as keywords."""
    with ExitStack() as stack:
        yield lambda **env: stack.enter_context(Server(**env))
