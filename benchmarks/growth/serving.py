"""A real server with one model loaded, and what a request costs it and its worker together."""

import http.client
import json
import re
import resource
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.race import servers
from benchmarks.race.clients import OllamaClient
from benchmarks.race.contestants import Launch
from ollama_native.store.creating import create
from ollama_native.store.locating import locate
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.store import Store

MODELS = {
    "text": "hf.co/HuggingFaceTB/SmolLM2-135M-Instruct",
    "embedder": "hf.co/sentence-transformers/all-MiniLM-L6-v2",
    "reranker": "hf.co/cross-encoder/ms-marco-MiniLM-L6-v2",
}
# A short context and one token, so that the model's own work is next to nothing.
_NUM_CTX = 128
_SMALL: Mapping[str, tuple[str, Mapping[str, Any]]] = {
    "text": ("/api/generate", {"prompt": "Hi", "raw": True}),
    "embedder": ("/api/embed", {"input": "Hi"}),
    "reranker": ("/api/rerank", {"query": "Hi", "documents": ["Hi"]}),
}
_TIMEOUT_S = 120


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    seconds: float


class Server:
    def __init__(self, pid: int, port: int, model: str) -> None:
        self._port = port
        self._model = model
        if (reply := self.ask_little()).status != 200:
            raise SystemExit(f"{model} does not run: {reply.body.decode()}")
        self._processes = [root := psutil.Process(pid), *root.children()]

    def body(self, fields: Mapping[str, Any]) -> bytes:
        settings = {"model": self._model, "stream": False, "options": {"num_predict": 1}}
        return json.dumps({**settings, **fields}, ensure_ascii=False, separators=(",", ":")).encode()

    def ask(self, path: str, body: bytes | None = None) -> Reply:
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=_TIMEOUT_S)) as connection:
            started = time.perf_counter()
            connection.request("GET" if body is None else "POST", path, body)
            response = connection.getresponse()
            return Reply(response.status, response.read(), time.perf_counter() - started)

    def ask_little(self) -> Reply:
        """The smallest request that passes through the event loop, the worker and its engine."""
        path, fields = _SMALL[self._model]
        return self.ask(path, self.body(fields))

    def cap(self, more_bytes: int) -> None:
        """From now on, an allocation fails if it takes either process so far beyond what it has."""
        for process in self._processes:
            process.rlimit(resource.RLIMIT_DATA, (_status(process, "VmData") + more_bytes, resource.RLIM_INFINITY))

    def reset_peak(self) -> None:
        for process in self._processes:
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")

    def peak_bytes(self) -> int:
        """The sum of each process's most resident memory since `reset_peak`."""
        return sum(_status(process, "VmHWM") for process in self._processes)


def copy_models(source: Store, target: Store) -> None:
    for name, origin in MODELS.items():
        create(name, Modelfile(str(locate(origin, source).weights[0])), target)


@contextmanager
def serving(store: Store, model: str) -> Iterator[Server]:
    port = servers.free_port()
    variables = {
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(store.root),
        "OLLAMA_CONTEXT_LENGTH": str(_NUM_CTX),
    }
    launch = Launch((sys.executable, "-m", "ollama_native", "serve"), OllamaClient(port, "", {}), variables)
    with servers.running(launch, store.root.with_name("server.log")) as pid:
        yield Server(pid, port, model)


def _status(process: psutil.Process, field: str) -> int:
    """0 for a process that has ended."""
    path = Path(f"/proc/{process.pid}/status")
    found = re.search(rf"^{field}:\s*(\d+) kB", path.read_text() if path.exists() else "", re.MULTILINE)
    return int(found[1]) * 1024 if found else 0
