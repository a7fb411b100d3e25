"""Follows the server and its workers from outside."""

import signal
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from benchmarks.soak.record import Fault, Life, Sample
from benchmarks.soak.server import Server

_GLANCE_S = 0.01
"""A worker has its weights open only while it loads them, which is the one sign of whose it is."""
_CENSUS_S = 0.25
_SAMPLE_S = 2.0


class Watch:
    def __init__(self, server: Server, by_weights: Mapping[str, str]) -> None:
        self.server = Life(server.process.pid, time.monotonic())
        self.workers: list[Life] = []
        self.faults: list[Fault] = []
        self._server = server
        self._by_weights = by_weights
        self._living: dict[psutil.Process, Life] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._follow, self._measure)]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join()

    def living(self) -> dict[psutil.Process, Life]:
        with self._lock:
            children, now = self._server.children(), time.monotonic()
            for process in self._living.keys() - children:
                self._living.pop(process).ended_at = now
            for process in children:
                if process not in self._living:
                    self._living[process] = life = Life(process.pid, now)
                    self.workers.append(life)
            return self._living.copy()

    def harm(self, model: str, *, freeze: bool) -> bool:
        """Kills or stops the model's worker. False if it has none."""
        harmed = {fault.pid for fault in self.faults}
        for process, life in self.living().items():
            if life.model == model and life.pid not in harmed:
                fault = Fault("SIGSTOP" if freeze else "SIGKILL", model, life.pid, time.monotonic())
                # psutil first checks that the id has not gone to another process.
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.Signals[fault.signal])
                    self.faults.append(fault)
                    return True
        return False

    def _follow(self) -> None:
        while not self._closed.is_set():
            living, until = self.living(), time.monotonic() + _CENSUS_S
            while time.monotonic() < until:
                unknown = {process: life for process, life in living.items() if not life.model}
                for process, life in unknown.items():
                    life.model = self._model_of(process)
                time.sleep(_GLANCE_S if unknown else _CENSUS_S)

    def _model_of(self, process: psutil.Process) -> str | None:
        with suppress(psutil.Error, OSError):
            for file in process.open_files():
                if model := self._by_weights.get(Path(file.path).name):
                    return model
        return None

    def _measure(self) -> None:
        while not self._closed.wait(_SAMPLE_S):
            living = self.living()
            for process, life in [(self._server.process, self.server), *living.items()]:
                with suppress(psutil.Error):
                    if resident := process.memory_info().rss:
                        life.samples.append(
                            Sample(time.monotonic(), resident, process.num_fds(), process.num_threads())
                        )
            with suppress(httpx.HTTPError):  # The clients meet the same, and report it.
                note_listed(list(living.values()), self._server.listed())


def note_listed(lives: list[Life], listed: list[str]) -> None:
    """Names a worker whose load was too quick to be seen. Models load one at a time, so it is the oldest unknown."""
    unknown = [life for life in lives if not life.model]
    if unknown and len(unclaimed := set(listed) - {life.model for life in lives}) == 1:
        (unknown[0].model,) = unclaimed
    for life in lives:
        life.listed |= life.model in listed
