"""One `client` fixture in four forms: in this process or for a server, blocking or on an event loop."""

import asyncio
import inspect
import shutil

import pytest

import ollama_native
from ollama_native.store.locating import locate
from ollama_native.store.store import Store
from tests.models import EMBEDDING_MODEL, RERANK_MODEL, STORE, TEXT_MODEL
from tests.processes import PATIENCE_S
from tests.server.running import Server


class Awaited:
    """An `AsyncClient` that a test can call as it would a `Client`."""

    def __init__(self, *arguments, **keywords):
        self._client = ollama_native.AsyncClient(*arguments, **keywords)
        self._loop = asyncio.new_event_loop()

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            reply = self._loop.run_until_complete(getattr(self._client, name)(*arguments, **keywords))
            return self._parts(reply) if inspect.isasyncgen(reply) else reply

        return call

    def close(self):
        for ending in (self._client.close, self._loop.shutdown_asyncgens, self._loop.shutdown_default_executor):
            self._loop.run_until_complete(ending())
        self._loop.close()

    def _parts(self, stream):
        try:
            while (part := self._loop.run_until_complete(anext(stream, None))) is not None:
                yield part
        finally:
            self._loop.run_until_complete(stream.aclose())


@pytest.fixture(params=[ollama_native.Client, Awaited], ids=["sync", "async"])
def connect(request):
    """Makes clients of either kind, and closes them."""
    clients = []

    def connect(*arguments, **keywords):
        clients.append(request.param(*arguments, **keywords))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture(scope="module")
def store(tmp_path_factory, text_gguf, embedding_gguf):
    """Links to the real models, in a store that tests may change. A push writes its key to the same folder."""
    locate(RERANK_MODEL, Store(STORE))
    home = tmp_path_factory.mktemp("home")
    root = home / "models"
    shutil.copytree(STORE / "manifests", root / "manifests")
    (root / "blobs").mkdir()
    for blob in (STORE / "blobs").iterdir():
        (root / "blobs" / blob.name).symlink_to(blob)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"OLLAMA_MODELS": root, "HOME": home, "USERPROFILE": home}.items():
            patch.setenv(name, str(value))
        yield root
        for name in (TEXT_MODEL, EMBEDDING_MODEL, RERANK_MODEL):
            ollama_native.generate(name, keep_alive=0)


@pytest.fixture(scope="module")
def server(store):
    with Server() as server:
        yield server


@pytest.fixture(params=["local", "remote"])
def client(request, connect, store):
    host = request.getfixturevalue("server").url if request.param == "remote" else None
    return connect(host, timeout=PATIENCE_S, trust_env=False)
