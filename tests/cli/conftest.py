"""A store of variants of the real text model, and a Hub on loopback that offers it."""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ollama_native.store import Modelfile, Store, create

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
