"""The gateway's routes, over handles that stand in for Ray's."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from ray.exceptions import ActorDiedError
from ray.serve.exceptions import BackPressureError, RayServeException

from ollama_native.cluster import fetching
from ollama_native.cluster.gateway import Front
from ollama_native.cluster.pool import Pool
from ollama_native.cluster.remote import RemoteService
from ollama_native.cluster.replica import Batch
from ollama_native.events import Done, Text
from ollama_native.store.store import Store
from tests.store.mock_registry import MockRegistry, running

WORD, END = Batch([Text("Hi")], 7), Batch([Done("stop", 1, 0, 1, 1, 1)], 7)
ASK = {"model": "tiny", "prompt": "Hello"}


class Handle:
    """Each call gets the next script: batches to send, and exceptions to raise."""

    def __init__(self, *scripts):
        self.scripts = list(scripts)
        self.tickets = []
        self.cancels = 0
        self.refusal = None

    def options(self, **_):
        return self

    def remote(self, call, missing, ticket):
        self.tickets.append(ticket)
        return self

    async def __aiter__(self):
        for step in self.scripts.pop(0):
            if isinstance(step, Exception):
                self.refusal = step if isinstance(step, RayServeException) else None
                raise step
            yield step

    def cancel(self):
        self.cancels += 1
        if self.refusal:  # As Ray does for a call that it could not place.
            raise self.refusal


def ask(handle, method, path, base="http://127.0.0.1", **arguments):
    async def send():
        front = Front(RemoteService([Pool("tiny:latest", handle)], "own"))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(front), base_url=base) as http:
            return await http.request(method, path, **arguments)

    return asyncio.run(send())


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/api/pull", {"model": "other"}),
        ("POST", "/api/push", {"model": "tiny"}),
        ("POST", "/api/create", {"model": "other", "from": "tiny"}),
        ("POST", "/api/copy", {"source": "tiny", "destination": "other"}),
        ("DELETE", "/api/delete", {"model": "tiny"}),
        ("POST", f"/api/blobs/sha256:{'0' * 64}", {}),
        ("POST", "/api/generate", {"model": "tiny", "keep_alive": 0}),
    ],
)
def test_no_request_changes_what_a_cluster_serves(method, path, body):
    response = ask(Handle(), method, path, json=body)
    assert response.status_code == 403
    assert re.match("this is a cluster.*start it again with the models that you want", response.json()["error"])


@pytest.mark.parametrize("path", ["/api/generate", "/api/embed", "/api/show"])
def test_a_model_that_is_not_served_is_not_found_and_need_not_be_pulled(path):
    response = ask(Handle(), "POST", path, json={"model": "other", "input": "a"})
    assert response.status_code == 404
    assert re.fullmatch("model .other. not found; this cluster serves tiny:latest", response.json()["error"])


def test_a_request_whose_replica_died_before_it_said_anything_goes_to_another():
    handle = Handle([ActorDiedError()], [WORD, END])
    reply = ask(handle, "POST", "/api/generate", json=ASK | {"stream": False}).json()
    assert (reply["response"], reply["load_duration"]) == ("Hi", 7)
    assert (handle.cancels, [ticket._closed for ticket in handle.tickets]) == (2, [True, True])


def test_a_request_is_not_sent_to_a_third_replica_nor_again_once_it_has_spoken():
    twice, spoken = Handle([ActorDiedError()], [ActorDiedError()], [END]), Handle([WORD, ActorDiedError()], [END])
    assert ask(twice, "POST", "/api/generate", json=ASK).status_code == 500
    first, last = ask(spoken, "POST", "/api/generate", json=ASK).text.splitlines()
    assert ('"Hi"' in first, "has died; try again" in last) == (True, True)
    assert twice.scripts == spoken.scripts == [[END]]


def test_a_full_queue_is_refused_in_the_words_of_one_server():
    response = ask(Handle([BackPressureError(1, 1)]), "POST", "/api/generate", json=ASK)
    assert (response.status_code, response.json()["error"][:29]) == (503, "server busy, please try again")


@pytest.mark.parametrize(
    ("base", "status"), [("http://127.0.0.1", 403), ("http://[::1]", 403), ("http://10.0.0.1", 200)]
)
def test_the_host_is_checked_on_connections_by_loopback(base, status):
    """The address is only written into the request's scope: nothing is sent."""
    assert ask(Handle(), "GET", "/", base, headers={"host": "models.example"}).status_code == status


def test_the_key_is_asked_for(monkeypatch):
    monkeypatch.setenv("OLLAMA_NATIVE_API_KEY", "secret")
    assert ask(Handle(), "POST", "/api/generate", json=ASK).status_code == 401
    assert ask(Handle([END]), "POST", "/api/generate", json=ASK, headers={"x-api-key": "secret"}).status_code == 200


def test_replicas_that_start_together_fetch_their_model_once(tmp_path, monkeypatch):
    store, together = Store(tmp_path), threading.Barrier(3)

    def fetch(_):
        together.wait()
        fetching.fetch("tiny", False, store, lambda _: None)

    with running(MockRegistry()) as registry, ThreadPoolExecutor(3) as threads:
        monkeypatch.setenv("OLLAMA_NATIVE_REGISTRY", registry.url)
        monkeypatch.setenv("HOME", str(tmp_path))
        registry.add("library/tiny:latest", model=b"GGUF")
        list(threads.map(fetch, range(3)))
    assert fetching.is_here("tiny", store)
    assert sum("/manifests/" in seen.path for seen in registry.seen) == 1
