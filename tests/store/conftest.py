import threading
from contextlib import ExitStack

import pytest
from huggingface_hub import constants

from ollama_native.store.store import Store
from tests.store.mock_hub import MockHub


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def start_hub(tmp_path):
    with ExitStack() as stack:

        def start():
            server = stack.enter_context(MockHub(tmp_path / "hub"))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


@pytest.fixture
def hub(start_hub, tmp_path, monkeypatch):
    """A Hub with no repositories, and a user with no cache and a made-up token."""
    server = start_hub()
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf-cache"))
    return server
