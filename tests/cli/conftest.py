"""A store of variants of the real text model, and servers on loopback: ours, a scripted one and a Hub."""

import hashlib
import io
import json
import os
import shutil
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from subprocess import CompletedProcess

import pytest

from ollama_native.cli import main
from ollama_native.store.creating import create
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.store import Store
from tests.cli.processes import started
from tests.cli.scripted import Scripted

RAW = "TEMPLATE {{ .Prompt }}\n"
VARIANTS = {
    "brief": "PARAMETER num_predict 24",
    "counter": RAW + "PARAMETER num_predict 8",
    "endless": RAW + "PARAMETER num_ctx 2048",
    "narrow": RAW + "PARAMETER num_ctx 64\nPARAMETER num_predict 1",
    # A penalty below one is a reward.
    "parrot": RAW + "PARAMETER repeat_penalty 0.01",
}


@pytest.fixture(scope="package")
def variants(text_gguf, tmp_path_factory):
    """The environment for a store that holds `VARIANTS`, all greedy."""
    folder = tmp_path_factory.mktemp("variants")
    for name, lines in VARIANTS.items():
        (folder / "Modelfile").write_text(f"FROM {text_gguf}\nPARAMETER temperature 0\n{lines}\n")
        create(name, Modelfile.read(folder / "Modelfile"), Store(folder / "store"))
    return {"OLLAMA_MODELS": folder / "store"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Keys and history are written here."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def linked_copy(variants, store):
    shutil.copytree(variants["OLLAMA_MODELS"] / "blobs", store / "blobs", copy_function=os.link)
    shutil.copytree(variants["OLLAMA_MODELS"] / "manifests", store / "manifests")
    return Store(store)


@pytest.fixture(scope="package")
def server(variants, tmp_path_factory):
    """The address of a real server, and its store, which starts with the variants."""
    folder = tmp_path_factory.mktemp("served")
    store = linked_copy(variants, folder / "store")
    with started("serve", OLLAMA_HOST="127.0.0.1:0", OLLAMA_MODELS=store.root, HOME=folder) as process:
        yield process.stderr.readline().decode().split()[-1], store


@pytest.fixture
def served(server, empty_store, monkeypatch):
    """Commands go to the server, whose store this is. Their own is empty."""
    monkeypatch.setenv("OLLAMA_HOST", server[0])
    return server[1]


@pytest.fixture(params=["in process", "served"])
def store(request, variants, empty_store):
    """The store that commands change, once without a server and once with one."""
    return request.getfixturevalue("served") if request.param == "served" else linked_copy(variants, empty_store)


@pytest.fixture
def scripted(empty_store, monkeypatch):
    with Scripted() as server:
        monkeypatch.setenv("OLLAMA_HOST", server.host)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def command(monkeypatch):
    """Runs a command in the tests' own process, which spares it the imports."""

    class Kept(io.StringIO):
        def close(self):
            """A failing command closes its output."""

    def run(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["ollama-native", *map(str, arguments)])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
            patch.setattr(sys, "stdout", Kept())
            patch.setattr(sys, "stderr", Kept())
            with pytest.raises(SystemExit) as end:
                main()
            return CompletedProcess(arguments, end.value.code, sys.stdout.getvalue(), sys.stderr.getvalue())

    return run


class Hub(ThreadingHTTPServer):
    """Every repository holds the one file. Its second half waits for `flowing`."""

    def __init__(self, gguf):
        super().__init__(("127.0.0.1", 0), _HubHandler)
        self.content = gguf.read_bytes()
        entry = {"path": "model-Q8_0.gguf", "size": len(self.content), "type": "file"}
        self.listing = json.dumps([{**entry, "lfs": {"oid": hashlib.sha256(self.content).hexdigest()}}]).encode()
        self.flowing = threading.Event()
        self.flowing.set()


class _HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = memoryview(self.server.listing if self.path.startswith("/api/") else self.server.content)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[: len(body) // 2])
            if not self.path.startswith("/api/"):
                self.server.flowing.wait()
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        """The tests' output is no place for an access log."""


@pytest.fixture
def hub(text_gguf, monkeypatch):
    """Becomes the Hub of every command that the test starts."""
    with Hub(text_gguf) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.flowing.set()
        server.shutdown()


@pytest.fixture
def empty_store(tmp_path, monkeypatch):
    """Becomes the store of every command that the test starts, which also sees none of the user's Hub settings."""
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "store"
