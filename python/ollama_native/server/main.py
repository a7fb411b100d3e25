"""Starts and stops the server."""

import asyncio
import contextlib
import logging
import signal
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

import uvicorn

from ollama_native import __version__, allocator, limits, machine, settings
from ollama_native.client.address import is_loopback
from ollama_native.runtime.durations import drain_timeout_s
from ollama_native.server import address, logs, tls
from ollama_native.server.app import create_app
from ollama_native.server.connection import Connection
from ollama_native.server.service import Service
from ollama_native.server.stalls import end_stalled

# For the last lines to reach clients that have stopped reading.
_SHUTDOWN_S = 3
_LOOK_S = 0.05
# Longer than clients keep an idle connection, so that we never close one as it is being reused.
_IDLE_CONNECTION_S = 3600
_log = logging.getLogger(__name__)


def serve(*, tls_cert: Path | None = None, tls_key: Path | None = None) -> None:
    """Serve the models of `OLLAMA_MODELS` at `OLLAMA_HOST` until SIGINT, or until it has drained after SIGTERM."""
    limits.check_variables()
    logs.configure()
    certificate = tls.load_context(tls_cert, tls_key)
    allocator.map_large_blocks()
    machine.allow_many_files()
    with address.listen(*address.parse_host(settings.text("OLLAMA_HOST"))) as listener:
        asyncio.run(_serve(listener, certificate))


async def _serve(listener: socket.socket, certificate: ssl.SSLContext | None) -> None:
    host, port = listener.getsockname()[:2]
    service = Service()
    app = create_app(service, check_host=is_loopback(host))
    config = uvicorn.Config(
        app,
        http=Connection,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_CONNECTION_S,
    )
    config.load()
    config.ssl = certificate
    await _Server(config, service, host, port).serve([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service, host: str, port: int) -> None:
        super().__init__(config)
        self._service = service
        self._host = host
        self._url = f"{'https' if config.ssl else 'http'}://{address.join(host, port)}"
        self._drained_at = 0.0

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # The loop holds its tasks only weakly.
        self._ending_stalled = asyncio.create_task(end_stalled(self._transports))
        logs.announce(f"ollama-native {__version__} is listening on {self._url}")
        if warning := address.exposure(self._host, "use, replace and delete this server's models"):
            _log.warning("%s", warning)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        closing = asyncio.create_task(super().shutdown(sockets))  # It refuses new requests, and waits for the others.
        while not closing.done() and time.monotonic() < self._drained_at:
            await asyncio.wait([closing], timeout=_LOOK_S)
        self._service.close()
        await asyncio.wait([closing], timeout=_SHUTDOWN_S)
        for transport in self._transports():
            transport.abort()
        await closing

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Only a first SIGTERM lets requests finish."""
        drains = sig == signal.SIGTERM and not self.should_exit
        self._drained_at = time.monotonic() + drain_timeout_s() if drains else 0.0
        self.should_exit = self._service.draining = True

    def _transports(self) -> list[asyncio.Transport]:
        return [connection.transport for connection in self.server_state.connections]

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's own raises each signal again after stopping, which would end the process with a failure."""
        in_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
        previous = {number: signal.signal(number, self.handle_exit) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
