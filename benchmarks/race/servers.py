"""Starts a contestant's server, and makes sure that nothing of it is left when its turn is over."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.race.contestants import Launch
from benchmarks.race.errors import RaceError

_START_TIMEOUT_S = 600
_STOP_TIMEOUT_S = 10
_POLL_S = 0.01
"""A cold start is timed through this wait."""
_CHOICE_OF_GPU = ("OLLAMA_IGPU_ENABLE", "OLLAMA_LLM_LIBRARY", "OLLAMA_VULKAN")


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


@contextmanager
def running(launch: Launch, log: Path) -> Iterator[int]:
    """Yield the server's process id once it takes requests."""
    # The user's own settings for these programs must not decide a race.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OLLAMA_", "LLAMA_ARG_"))}
    inherited |= {name: os.environ[name] for name in _CHOICE_OF_GPU if name in os.environ}
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        try:
            server = subprocess.Popen(
                launch.command,
                env={**inherited, **launch.environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise RaceError(f"could not be started: {error}") from error
    try:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not launch.client.is_ready():
            with suppress(subprocess.TimeoutExpired):
                raise RaceError(f"ended with status {server.wait(_POLL_S)} before it was ready; see {log}")
            if time.monotonic() > deadline:
                raise RaceError(f"was not ready after {_START_TIMEOUT_S} s; see {log}")
        yield server.pid
    finally:
        _stop(server)


def _stop(server: "subprocess.Popen[bytes]") -> None:
    # Workers may have left the server's process group, and cannot be traced once their parent is gone.
    workers = psutil.Process(server.pid).children(recursive=True) if server.poll() is None else []
    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(_STOP_TIMEOUT_S)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(server.pid, signal.SIGKILL)
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    server.wait()
    # Freeing gigabytes takes the kernel a moment, which must not fall into the next contestant's turn.
    deadline = time.monotonic() + _STOP_TIMEOUT_S
    while any(map(is_alive, workers)) and time.monotonic() < deadline:
        time.sleep(0.02)


def is_alive(process: psutil.Process) -> bool:
    """An orphan stays a zombie where nothing reaps it, as in many containers, but it has freed everything."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
