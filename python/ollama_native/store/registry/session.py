"""HTTP requests to one server, which may redirect them to others but alone sees the credentials."""

import base64
import os
import socket
import ssl
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import httpcore
import httpx

from ollama_native import __version__
from ollama_native.errors import NetworkError
from ollama_native.platforms import user_agent
from ollama_native.printable import masked
from ollama_native.store.registry.reach import Reach

CONNECT_TIMEOUT_S = 10
STALL_TIMEOUT_S = 30

_READ_BYTES = 1 << 20
_MAX_REDIRECTS = 10
_MAX_RENEWALS = 2
_MAX_REPLY_BYTES = 16 << 20
_MAX_RETRY_AFTER_S = 60
_BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
_HEADERS = {
    "User-Agent": user_agent(__version__),
    # Ranges count the bytes on the wire.
    "Accept-Encoding": "identity",
}
_NEVER_PROXIED = dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"])


class TransientError(NetworkError):
    """A failure that the same request may not meet again."""

    retry_after_s = 0.0


@dataclass(frozen=True)
class Reply:
    """A response that has been read."""

    head: httpx.Response
    body: bytes

    @property
    def status(self) -> int:
        return self.head.status_code


@dataclass(frozen=True)
class _Request:
    method: str
    headers: Mapping[str, str]
    body: Callable[[], Iterable[bytes]] | None = None
    timeout_s: float | None = None
    may_downgrade: bool = False


class Session:
    """Several threads may use it at once. Only GET and HEAD follow redirects."""

    def __init__(self, base: str, *, stall_s: float | None = None) -> None:
        """Raises `ValueError` if `base` is no HTTP address."""
        url = parse_url(base)
        self.base = url.copy_with(userinfo=b"")  # httpx logs each address whole.
        login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        self.authorization = f"Basic {login}" if url.userinfo else None
        self.renew: Callable[[httpx.Response], str] | None = None
        """Makes a new `authorization` from the server's 401."""
        self._stall_s = stall_s or STALL_TIMEOUT_S
        self._reach = Reach()
        self._renewing = threading.Lock()
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._dismissed: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._sockets_lock = threading.Lock()
        try:
            trust = _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
            self._client = httpx.Client(verify=trust, mounts=_NEVER_PROXIED, limits=httpx.Limits())
        except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
            raise NetworkError(f"cannot use the proxy or certificate settings of this environment: {error}") from None

    def close(self) -> None:
        self._client.close()

    def hang_up(self, threads: Iterable[threading.Thread]) -> None:
        """Break every connection, and any that these threads are still making."""
        with self._sockets_lock:
            self._dismissed.update(threads)
            for connection in self._sockets:
                _shut(connection)

    def url(self, path: str) -> httpx.URL:
        return httpx.URL(str(self.base).rstrip("/") + path)

    def owns(self, url: httpx.URL) -> bool:
        """Whether `url` is on our server: the same origin, or the same with TLS added."""
        same_place = (url.host, url.port) == (self.base.host, self.base.port)
        return same_place and url.scheme in (self.base.scheme, "https")

    def request(
        self,
        method: str,
        url: httpx.URL,
        headers: Mapping[str, str] | None = None,
        body: Callable[[], Iterable[bytes]] | None = None,
        timeout_s: float | None = None,
    ) -> Reply:
        """`body` is called for each time that it must be sent. An Authorization in `headers` replaces the session's."""
        with self._open(_Request(method, headers or {}, body, timeout_s), url) as response:
            content = bytearray()
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > _MAX_REPLY_BYTES:
                    raise NetworkError(f"{origin(response.url)} sent a reply of over {_MAX_REPLY_BYTES >> 20} MiB")
            return Reply(response, bytes(content))

    @contextmanager
    def stream(self, url: httpx.URL, headers: Mapping[str, str]) -> Iterator[httpx.Response]:
        """For content whose digest is known, which may therefore come without TLS."""
        with self._open(_Request("GET", headers, may_downgrade=True), url) as response:
            yield response

    @contextmanager
    def _open(self, request: _Request, url: httpx.URL) -> Iterator[httpx.Response]:
        try:
            with closing(self._authorized(request, url)) as response:
                yield response
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            reason = "timed out" if isinstance(error, httpx.TimeoutException) else str(error) or type(error).__name__
            if "CERTIFICATE_VERIFY_FAILED" in reason:
                raise NetworkError(f"{reason}; SSL_CERT_FILE can name the authorities to trust") from None
            raise (TransientError if isinstance(error, httpx.TransportError) else NetworkError)(reason) from None

    def _authorized(self, request: _Request, url: httpx.URL) -> httpx.Response:
        if "Authorization" in request.headers:
            return self._follow(request, url, request.headers["Authorization"])
        for _ in range(_MAX_RENEWALS):
            used = self.authorization
            response = self._follow(request, url, used)
            if not (response.status_code == 401 and self.renew and self.owns(response.url)):
                return response
            response.close()
            with self._renewing:
                if self.authorization == used:
                    self.authorization = self.renew(response)
        return self._follow(request, url, self.authorization)

    def _follow(self, request: _Request, url: httpx.URL, authorization: str | None) -> httpx.Response:
        for _ in range(_MAX_REDIRECTS):
            response = self._send(request, url, authorization if self.owns(url) else None)
            if not (response.has_redirect_location and request.method in ("GET", "HEAD")):
                return response
            response.close()
            previous, url = url, url.join(response.headers["Location"])
            if url.scheme not in (("https", "http") if request.may_downgrade else ("https", previous.scheme)):
                raise NetworkError(f"{origin(previous)} redirects to {origin(url)}, which is not secure")
        raise NetworkError(f"{origin(url)} redirects without end")

    def _send(self, request: _Request, url: httpx.URL, authorization: str | None) -> httpx.Response:
        if not self.owns(url):
            self._reach.check(url.host)
        headers = {**_HEADERS, **request.headers}
        headers.pop("Authorization", None)
        if authorization:
            headers["Authorization"] = authorization
        timeout = httpx.Timeout(request.timeout_s or self._stall_s, connect=CONNECT_TIMEOUT_S)
        # Not made by the client, which would add cookies, and those do not tell one port from another.
        outgoing = httpx.Request(
            request.method,
            url,
            headers=headers,
            content=request.body() if request.body else None,
            extensions={"timeout": timeout.as_dict(), "trace": partial(self._on_connection, url, [])},
        )
        return self._client.send(outgoing, stream=True)

    def _on_connection(self, url: httpx.URL, dialled: list[str], event: str, details: Mapping[str, Any]) -> None:
        if event.endswith(".connect_tcp.started"):
            dialled.append(details["host"])
        if event.endswith(".connect_tcp.complete"):
            self._admit(url, dialled[-1], details["return_value"])
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            stream = details["return_value"]
            stream.read = partial(_read_greedily, stream.read)
            with self._sockets_lock:
                self._sockets.add(connection := stream.get_extra_info("socket"))
                if threading.current_thread() in self._dismissed:
                    _shut(connection)

    def _admit(self, url: httpx.URL, dialled: str, stream: httpcore.NetworkStream) -> None:
        """Judged once connected and before anything is sent, since a name may give another address each time."""
        is_proxied = dialled != url.raw_host.decode()
        try:
            self._reach.admit(url.host if is_proxied else stream.get_extra_info("server_addr")[0])
        except OSError as error:
            stream.close()
            raise httpx.ConnectError(str(error)) from None
        except NetworkError:
            stream.close()
            raise


def _shut(connection: socket.socket) -> None:
    """Wakes a thread that waits for it, which closing would not."""
    with suppress(OSError):
        # The method of a TLS socket would take its state away from the thread that is reading.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


@cache
def _tls_context(*environment: str | None) -> ssl.SSLContext:
    """Loading the authorities takes longer than a small pull. The arguments are the variables that httpx reads."""
    return httpx.create_ssl_context()


def _read_greedily(read: Callable[[int, float | None], bytes], max_bytes: int, timeout: float | None = None) -> bytes:
    """Take all that has arrived. httpx reads 64 kB at most, or 16 kB with TLS, and its cost for each rivals hashing."""
    chunks = [read(_READ_BYTES, timeout)]
    room = _READ_BYTES - len(chunks[0])
    # That nothing more has arrived is an error here. A real one comes again at the next read.
    with suppress(httpcore.NetworkError, httpcore.TimeoutException):
        while room and chunks[-1]:
            chunks.append(read(min(room, max_bytes), 0))
            room -= len(chunks[-1])
    return b"".join(chunks)


def parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 1 << 16:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise ValueError("not an http:// or https:// address")


def origin(url: httpx.URL) -> str:
    """For messages: without a password, or the signature in a query."""
    return f"{url.scheme}://{url.netloc.decode()}"


def refusal(response: httpx.Response, message: str) -> NetworkError:
    """The error for an unwanted status, which is transient if the server is only busy."""
    if response.status_code not in _BUSY_STATUSES:
        return NetworkError(message)
    error = TransientError(message)
    with suppress(ValueError):
        error.retry_after_s = min(int(response.headers.get("Retry-After", "")), _MAX_RETRY_AFTER_S)
    return error


def excerpt(body: bytes) -> str:
    """A stranger's text as one short line that is safe to print."""
    return masked(" ".join(body[:500].decode(errors="replace").split()))
