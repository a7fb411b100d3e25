"""The two programs under comparison: each is a server and a command."""

import hashlib
import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx

from benchmarks.race import peers
from tests.models import ROOT
from tests.processes import wait_until

PATIENCE_S = 120


def digest_of(path):
    return f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


class Side:
    def __init__(self, program, home, store, dead_end):
        """`dead_end` is a loopback address that refuses connections. Whatever would leave the machine goes there."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.url = f"http://127.0.0.1:{probe.getsockname()[1]}"
        self.program, self.home, self.store = program, home, store
        inherited = {name: value for name, value in os.environ.items() if not _is_a_setting(name)}
        self.env = inherited | {
            "HOME": str(home),
            "USERPROFILE": str(home),
            "HTTPS_PROXY": dead_end,
            "CUDA_VISIBLE_DEVICES": "",
            "OLLAMA_HOST": self.url,
            "OLLAMA_MODELS": str(store),
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NATIVE_REGISTRY": dead_end,
            "OLLAMA_ORIGINS": "https://*.allowed.example",
            # Ollama 0.24 has no Jinja, so it always uses a model's TEMPLATE.
            "OLLAMA_GO_TEMPLATE": "1",
        }
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE_S, trust_env=False)

    @classmethod
    def ollama(cls, *places):
        return cls([peers.ollama()], *places)

    @classmethod
    def native(cls, *places):
        return cls([sys.executable, "-m", "ollama_native"], *places)

    @contextmanager
    def serving(self):
        log_path = self.home / "server.log"
        with log_path.open("w") as log, self.http:
            server = subprocess.Popen([*self.program, "serve"], env=self.env, cwd=ROOT, stdout=log, stderr=log)
            try:
                wait_until(lambda: server.poll() is not None or self._answers())
                assert server.poll() is None, log_path.read_text()
                yield self
            finally:
                server.terminate()
                server.wait(PATIENCE_S)
        assert "Traceback" not in log_path.read_text(errors="replace")

    def _answers(self):
        try:
            return self.http.get("/").is_success
        except httpx.ConnectError:
            return False

    def call(self, route, **body):
        """One unstreamed request that must succeed."""
        method = {"tags": "GET", "ps": "GET", "delete": "DELETE"}.get(route, "POST")
        content = None if method == "GET" else json.dumps({"stream": False, **body})
        reply = self.http.request(method, f"/api/{route}", content=content)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def upload(self, path):
        digest = digest_of(path)
        with path.open("rb") as file:
            self.http.post(f"/api/blobs/{digest}", content=file).raise_for_status()
        return digest

    def loaded(self):
        return [model["name"] for model in self.call("ps")["models"]]

    def unload_all(self):
        for name in self.loaded():
            self.call("generate", model=name, keep_alive=0)
        wait_until(lambda: not self.loaded())

    def command(self, server, *words, stdin="", status=0):
        """Run this side's command against either server."""
        return run([*self.program, *words], self.env | {"OLLAMA_HOST": server.url}, stdin, status)


def run(command, env, stdin="", status=0, cwd=ROOT):
    ended = subprocess.run(
        command, env=env, cwd=cwd, input=stdin, capture_output=True, encoding="utf-8", timeout=PATIENCE_S
    )
    assert ended.returncode == status, ended.stdout + ended.stderr
    return ended


def _is_a_setting(name):
    return name.upper().startswith(("OLLAMA_", "LANGCHAIN_", "LANGSMITH_")) or name.upper().endswith("_PROXY")
