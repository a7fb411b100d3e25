"""Pulling through the in-process functions and through the server, from a Hub and a registry on loopback."""

import threading

import ollama
import pytest

import ollama_native
from tests.formats.checkpoints import tiny_llama
from tests.processes import PATIENCE_S, python, wait_until
from tests.server.running import Server
from tests.store.conftest import hub, start_hub, store  # noqa: F401
from tests.store.registries import home, registry, steps  # noqa: F401

TINY = "hf.co/me/tiny"


@pytest.fixture(autouse=True)
def tiny(hub, store, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("OLLAMA_MODELS", str(store.root))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf-home"))
    tiny_llama(hub.root / "me/tiny")
    return hub, store


@pytest.fixture(params=["in process", "server"])
def client(request, tiny, registry):  # noqa: F811
    if request.param == "in process":
        yield ollama_native
    else:
        with Server() as server:
            yield server.ollama


def test_a_pull_reports_its_steps_and_one_success(client, tiny):
    reports = list(client.pull(TINY, stream=True))
    statuses = [step["status"] for step in reports]
    assert (statuses[0], statuses[-1], statuses.count("success")) == ("pulling manifest", "success", 1)
    assert any(step.digest and step.completed == step.total for step in reports)
    assert [model.name for model in tiny[1].list()] == [f"{TINY}:latest"]
    assert client.pull(TINY).status == "success"


def test_a_pull_that_fails_raises_and_stores_nothing(client, tiny):
    with pytest.raises((ollama.ResponseError, ollama_native.ResponseError), match="me/other"):
        list(client.pull("hf.co/me/other", stream=True))
    assert tiny[1].list() == []


def test_what_was_pushed_is_pulled_back(client, registry):  # noqa: F811
    name = f"{registry.host}/me/tiny:latest"
    client.pull(TINY)
    client.copy(TINY, name)
    digests = {model.model: model.digest for model in client.list().models}
    pushed = steps(client.push(name, insecure=True, stream=True))
    assert (pushed[0], pushed[-2:]) == ("retrieving manifest", ["pushing manifest", "success"])
    for stored in digests:
        client.delete(stored)
    assert client.pull(name, insecure=True).status == "success"
    assert [(model.model, model.digest) for model in client.list().models] == [(name, digests[name])]


def test_a_model_is_pulled_on_first_use(tiny):
    assert ollama_native.generate(TINY, "Hello", options={"num_predict": 1}, keep_alive=0).eval_count == 1
    assert [model.name for model in tiny[1].list()] == [f"{TINY}:latest"]


def test_unloading_a_model_does_not_pull_it(tiny):
    with pytest.raises(ollama_native.ResponseError, match=r"not found \(status code: 404"):
        ollama_native.generate(TINY, keep_alive=0)
    assert tiny[1].list() == []


@pytest.fixture
def stalled(tiny):
    """Set once the Hub has been asked for the weights, which it withholds until the test ends."""
    asked, ended = threading.Event(), threading.Event()

    def withhold(data):
        asked.set()
        ended.wait(PATIENCE_S)
        return data

    tiny[0].spoil = withhold
    yield asked
    ended.set()


@pytest.mark.parametrize(("route", "body"), [("pull", {"model": TINY}), ("create", {"model": "mine", "from": TINY})])
def test_a_client_that_leaves_ends_the_servers_job(tiny, stalled, route, body):
    with Server() as server:
        with server.send(f"/api/{route}", **body):
            assert stalled.wait(PATIENCE_S)
        wait_until(lambda: not server.workers())
    assert tiny[1].list() == []


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_ends_the_servers_push(registry, stream):  # noqa: F811
    ollama_native.pull(TINY)
    ollama_native.copy(TINY, "me/tiny")
    registry.hold = True
    with Server() as server:
        with server.send("/api/push", model="me/tiny", stream=stream):
            wait_until(lambda: any(request.method == "PATCH" for request in registry.seen))
        wait_until(lambda: not server.workers())
    assert registry.manifests == {}


def test_a_script_may_end_during_a_pull(tiny, stalled):
    with python(f"import ollama_native as o; steps = o.pull({TINY!r}, stream=True); next(steps); input()") as script:
        assert stalled.wait(PATIENCE_S)
        assert (script.communicate("\n"), script.returncode) == (("", ""), 0)
    assert tiny[1].list() == []
