"""Races `/api/pull` of our server and Ollama's, in turns, on one large blob from a registry on loopback.

    python -m benchmarks.pull [--megabytes 2000] [--rounds 5]

The registry has its own process and sends with `sendfile`. Two ceilings show that it is not what is measured: how fast
it serves a client that keeps nothing, and how fast one core hashes the blob.
"""

import argparse
import hashlib
import http.client
import json
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.race import machine, peers, servers
from benchmarks.race.clients import OllamaClient
from benchmarks.race.contestants import Launch
from benchmarks.race.errors import RaceError
from benchmarks.race.tools import ROOT

_MEGABYTE = 10**6
_MANIFEST = "latest"


def publish(folder: Path, megabytes: int) -> Path:
    """Write a model's files under the names that end their addresses. Returns the large one."""

    def layer(media_type: str, path: Path) -> dict[str, object]:
        digest, size = f"sha256:{_sha256(path)}", path.stat().st_size
        path.rename(folder / digest.replace(":", "-"))
        return {"mediaType": media_type, "digest": digest, "size": size}

    folder.mkdir()
    (folder / "config").write_text('{"model_format":"gguf"}')
    with (folder / "weights").open("wb") as file:
        file.writelines(os.urandom(_MEGABYTE) for _ in range(megabytes))
        os.fsync(file.fileno())
    manifest = {
        "schemaVersion": 2,
        "config": layer("application/vnd.docker.container.image.v1+json", folder / "config"),
        "layers": [layer("application/vnd.ollama.image.model", folder / "weights")],
    }
    (folder / _MANIFEST).write_text(json.dumps(manifest))
    return max(folder.iterdir(), key=lambda path: path.stat().st_size)


class _Registry(ThreadingHTTPServer):
    request_queue_size = 64
    folder: Path


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Registry

    def do_HEAD(self) -> None:
        self._head(200, {"Content-Length": self._file().stat().st_size})

    def do_GET(self) -> None:
        path = self._file()
        if "/blobs/" in self.path:
            # Ollama downloads only after a redirect to another host name.
            self._head(307, {"Location": f"http://localhost:{self.server.server_port}/{path.name}"})
            return
        size = path.stat().st_size
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        first, last = map(int, wanted.groups()) if wanted else (0, size - 1)
        extent = {"Content-Range": f"bytes {first}-{last}/{size}"} if wanted else {}
        self._head(206 if wanted else 200, {"Content-Length": last - first + 1, **extent})
        with path.open("rb") as file:
            self.connection.sendfile(file, first, last - first + 1)

    def log_message(self, format: str, *arguments: object) -> None:
        """Keep the table clean."""

    def _file(self) -> Path:
        return self.server.folder / self.path.rpartition("/")[2].replace(":", "-")

    def _head(self, status: int, headers: dict[str, object]) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": 0, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()


def _serve(folder: Path, parent: Connection) -> None:
    registry = _Registry(("127.0.0.1", 0), _Handler)
    registry.folder = folder
    parent.send(registry.server_port)
    registry.serve_forever()


@contextmanager
def registry_of(folder: Path) -> Iterator[int]:
    """Yield the port."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=_serve, args=(folder, theirs), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()
        process.join()


@dataclass(frozen=True)
class Contestant:
    port: int
    store: Path

    def pull_s(self, model: str, blob: Path) -> float:
        """Time a pull, and leave the store empty again."""
        started = time.perf_counter()
        last = self._ask("POST", "/api/pull", model).splitlines()[-1]
        seconds = time.perf_counter() - started
        stored = self.store / "blobs" / blob.name
        if json.loads(last).get("status") != "success" or stored.stat().st_size != blob.stat().st_size:
            raise RaceError(f"the pull ended with {last!r}")
        self._ask("DELETE", "/api/delete", model)
        if stored.exists():
            raise RaceError(f"{stored} outlived its model, so the next pull would have nothing to do")
        os.sync()  # One turn's writes must not fall into the next.
        return seconds

    def _ask(self, method: str, route: str, model: str) -> bytes:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)) as connection:
            connection.request(method, route, json.dumps({"model": model, "insecure": True}))
            return connection.getresponse().read()


@contextmanager
def started(command: tuple[str, ...], home: Path) -> Iterator[Contestant]:
    contestant = Contestant(servers.free_port(), home / "models")
    environment = {
        "HOME": str(home),
        "OLLAMA_HOST": f"127.0.0.1:{contestant.port}",
        "OLLAMA_MODELS": str(contestant.store),
        "OLLAMA_NO_CLOUD": "1",
    }
    launch = Launch((*command, "serve"), OllamaClient(contestant.port, "", {}), environment)
    with servers.running(launch, home / "log"):
        yield contestant


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _hash_s(blob: Path) -> float:
    start = time.perf_counter()
    _sha256(blob)
    return time.perf_counter() - start


def _drain_s(port: int, blob: Path) -> float:
    start, buffer = time.perf_counter(), bytearray(1 << 20)
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", f"/{blob.name}")
        response = connection.getresponse()
        while response.readinto(buffer):
            pass
    return time.perf_counter() - start


def race(scratch: Path, megabytes: int, rounds: int) -> dict[str, list[float]]:
    blob = publish(scratch / "registry", megabytes)
    commands = {"ollama-native": (sys.executable, "-m", "ollama_native"), "Ollama": (str(peers.ollama()),)}
    with ExitStack() as stack:
        port = stack.enter_context(registry_of(blob.parent))
        contestants = {name: stack.enter_context(started(commands[name], scratch / name)) for name in commands}
        seconds: dict[str, list[float]] = {name: [] for name in contestants}
        for number in range(rounds):
            for name in sorted(contestants, reverse=number % 2 == 1):
                seconds[name].append(contestants[name].pull_s(f"127.0.0.1:{port}/race/blob", blob))
        return seconds | {"Ceiling: the registry": [_drain_s(port, blob)], "Ceiling: SHA-256": [_hash_s(blob)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    # Not in the system's temporary folder, which may be memory.
    (ROOT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="pull-", dir=ROOT / "build") as scratch:
        seconds = race(Path(scratch), arguments.megabytes, arguments.rounds)
    print(f"{arguments.megabytes} MB, {arguments.rounds} rounds, {machine.cpu_name()}, {machine.cores()} cores\n")
    print("| | Median, s | Range, s | MB/s |\n|---|---|---|---|")
    for name, times in seconds.items():
        median = statistics.median(times)
        print(f"| {name} | {median:.2f} | {min(times):.2f}-{max(times):.2f} | {arguments.megabytes / median:.0f} |")


if __name__ == "__main__":
    main()
