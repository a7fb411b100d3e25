"""Where the server listens."""

import errno
import os
import socket
from urllib.parse import urlsplit

from ollama_native import settings
from ollama_native.client.address import base_url, is_loopback
from ollama_native.errors import Error, InvalidRequestError


def parse_host(text: str) -> tuple[str, int]:
    """Read `OLLAMA_HOST` as the clients do."""
    try:
        url = urlsplit(base_url(text))
    except InvalidRequestError:
        raise InvalidRequestError(f'OLLAMA_HOST is "{text}", but must be an address like 127.0.0.1:11434') from None
    return url.hostname or "", url.port or 0


def listen(host: str, port: int) -> socket.socket:
    try:
        # IPv4 first, since clients of "localhost" mostly try 127.0.0.1.
        family, kind, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError) as cause:
        raise InvalidRequestError(f'cannot find the host "{host}" that OLLAMA_HOST names: {cause}') from None
    try:
        # asyncio turns off Nagle's algorithm, which would hold tokens back, only if the socket names its protocol.
        return _bound(socket.socket(family, kind, protocol), address)
    except OSError as cause:
        busy = "is a server already running? Stop it, or " if cause.errno == errno.EADDRINUSE else ""
        raise Error(
            f"cannot listen on {join(host, port)}: {cause.strerror}; {busy}set OLLAMA_HOST to another address"
        ) from None


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def exposure(host: str, risk: str) -> str | None:
    """The warning for a server that listens at that address, if it needs one."""
    if settings.api_key() or is_loopback(host):
        return None
    return f"warning: whoever can reach {host} may {risk}; set {settings.API_KEY}, or set OLLAMA_HOST to 127.0.0.1"


def _bound(listener: socket.socket, address: tuple[object, ...]) -> socket.socket:
    try:
        if os.name == "posix":  # On Windows this option would let two servers share the port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener
