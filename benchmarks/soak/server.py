"""The server of a run: a process of ours, on loopback, with a store of its own."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from benchmarks.race.servers import is_alive
from benchmarks.soak.record import SoakError

_PATIENCE_S = 60


class Server:
    def __init__(self, store: Path, log: Path, settings: Mapping[str, str]) -> None:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OLLAMA_")}
        self._log = log
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                [sys.executable, "-m", "ollama_native", "serve"],
                env={**inherited, **settings, "OLLAMA_MODELS": str(store), "OLLAMA_HOST": "127.0.0.1:0"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.process = psutil.Process(self._child.pid)
        comes_true(lambda: "\n" in self.log() or self._child.poll() is not None)
        if "listening on" not in (greeting := self.log().partition("\n")[0]):
            self.kill()
            raise SoakError(f"the server did not start: {self.log()}")
        self.port = int(greeting.rpartition(":")[2])
        # A connection that stayed open would count among the server's descriptors.
        self._http = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}",
            headers={"Connection": "close"},
            timeout=_PATIENCE_S,
            trust_env=False,
        )

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def children(self) -> list[psutil.Process]:
        try:
            return list(filter(is_alive, self.process.children()))
        except psutil.NoSuchProcess:
            return []

    def listed(self) -> list[str]:
        models = self._http.get("/api/ps").raise_for_status().json()["models"]
        return sorted(model["name"].removesuffix(":latest") for model in models)

    def keep(self, model: str, keep_alive_s: int) -> None:
        """Loads it, or with 0 unloads it."""
        self._http.post("/api/generate", json={"model": model, "keep_alive": keep_alive_s}).raise_for_status()

    def idle_descriptors(self, expected: int | None = None) -> int:
        """Unloads every model first. Pipes and connections close a moment after that, so it waits for `expected`."""
        for model in self.listed():
            self.keep(model, 0)
        comes_true(lambda: not self.children())
        time.sleep(1)
        comes_true(lambda: expected is None or self.process.num_fds() <= expected)
        return self.process.num_fds()

    def stop(self) -> tuple[int | None, list[int]]:
        """Its exit status after SIGTERM, if it exits, and the workers that outlive it. Those are killed."""
        workers = self.children()
        self._child.terminate()
        comes_true(lambda: self._child.poll() is not None and not any(map(is_alive, workers)))
        status, survivors = self._child.poll(), list(filter(is_alive, workers))
        _kill(survivors)
        return status, [worker.pid for worker in survivors]

    def kill(self) -> None:
        workers = self.children()
        self._child.kill()
        self._child.wait()
        _kill(workers)


def comes_true(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + _PATIENCE_S
    while not (holds := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.05)
    return holds


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
