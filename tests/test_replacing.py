"""A stored model that is replaced or deleted while it is loaded, or while a request waits for its load."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import ollama
import pytest

import ollama_native
from ollama_native.runtime.leases import Runtime
from tests.formats.checkpoints import convert, tiny_llama
from tests.processes import PATIENCE_S, wait_until
from tests.runtime.holding import held
from tests.server.running import SERVE, Server

HOLD = """
from ollama_native.runtime.leases import Runtime
from tests.runtime.holding import held
Runtime._new_tenant = held(Runtime._new_tenant)
"""


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return {kind: convert(tiny_llama(tmp_path_factory.mktemp(kind) / "tiny"), kind) for kind in ("F16", "F32")}


@pytest.fixture(params=["in process", "server"])
def client(request, tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    if request.param == "in process":
        monkeypatch.setattr(Runtime, "_new_tenant", held(Runtime._new_tenant))
        yield ollama_native.Client()
    else:
        with Server(HOLD + SERVE) as server:
            yield server.ollama


@pytest.fixture
def create(client, weights):
    def create(name, kind):
        client.create(name, files={"tiny.gguf": client.create_blob(weights[kind])}, parameters={"num_thread": 1})

    return create


@pytest.fixture
def waiting(client, create, tmp_path):
    create("held", "F16")
    with ThreadPoolExecutor(1) as thread:
        reply = thread.submit(client.generate, "held", "a", options={"num_predict": 1}, keep_alive=0)
        wait_until((tmp_path / "loading").exists)
        yield partial(reply.result, PATIENCE_S)


def test_the_old_weights_are_not_listed_as_the_new_and_go_at_the_next_request(client, create):
    def loaded():
        return [model.details.quantization_level for model in client.ps().models if model.model == "tiny:latest"]

    create("tiny", "F16")
    client.generate("tiny", keep_alive=-1)
    create("tiny", "F32")
    assert loaded() == [None]
    client.generate("tiny")
    assert loaded() == ["F32"]
    create("tiny", "F16")
    client.generate("tiny", keep_alive=0)
    assert loaded() == []


def test_a_waiting_request_gets_the_model_that_replaced_its_own(create, waiting):
    create("held", "F32")
    assert waiting().done


def test_a_waiting_request_is_told_that_its_model_is_gone(client, waiting):
    client.delete("held")
    with pytest.raises((ollama.ResponseError, ollama_native.ResponseError), match=r"model 'held' not found.*404"):
        waiting()
