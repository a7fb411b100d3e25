"""Starts and stops the server."""

import asyncio
import contextlib
import ipaddress
import signal
import socket
import sys
import threading
from collections.abc import Iterator

import uvicorn

from ollama_native import __version__, settings
from ollama_native.server import address
from ollama_native.server.app import create_app
from ollama_native.server.guard import Guard
from ollama_native.server.service import Service

# For the last lines to reach clients that have stopped reading.
_SHUTDOWN_S = 3
# Longer than clients keep an idle connection, so that we never close one as it is being reused.
_IDLE_CONNECTION_S = 3600


def serve() -> None:
    """Serve the models of `OLLAMA_MODELS` at `OLLAMA_HOST` until SIGINT or SIGTERM."""
    with address.listen(*address.parse_host(settings.text("OLLAMA_HOST"))) as listener:
        asyncio.run(_serve(listener))


async def _serve(listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    service = Service()
    app = Guard(create_app(service), check_host=ipaddress.ip_address(host).is_loopback, origins=settings.origins())
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="info" if settings.debug() else "warning",
        access_log=settings.debug(),
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_CONNECTION_S,
        timeout_graceful_shutdown=_SHUTDOWN_S,
    )
    await _Server(config, service, address.join(host, port)).serve([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service, authority: str) -> None:
        super().__init__(config)
        self._service = service
        self._authority = authority

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        print(f"ollama-native {__version__} is listening on http://{self._authority}", file=sys.stderr, flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.close()
        await super().shutdown(sockets)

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
