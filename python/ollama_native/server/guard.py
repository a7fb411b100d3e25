"""Keeps web pages from using the server: the Host check stops DNS rebinding, and the Origin check stops the rest."""

import ipaddress
import re
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOCAL_ORIGINS = (
    r"https?://(localhost|127\.0\.0\.1|0\.0\.0\.0)(:\d+)?",
    r"(app|file|tauri|vscode-webview|vscode-file)://.*",
)
_STAINLESS = (
    "arch async custom-poll-interval helper-method lang os package-version poll-helper retry-count runtime"
    " runtime-version timeout"
)
_PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET,POST,PUT,PATCH,DELETE,HEAD,OPTIONS",
    "Access-Control-Allow-Headers": "Authorization,Content-Type,User-Agent,Accept,X-Requested-With,OpenAI-Beta,"
    + "x-api-key,anthropic-version,anthropic-beta,anthropic-dangerous-direct-browser-access,x-request-id,"
    + ",".join(f"x-stainless-{name}" for name in _STAINLESS.split()),
    "Access-Control-Max-Age": "43200",
}


class Guard:
    def __init__(self, app: ASGIApp, *, check_host: bool, origins: Sequence[str]) -> None:
        self._app = app
        self._check_host = check_host
        allowed = [*_LOCAL_ORIGINS, *(".*".join(map(re.escape, origin.split("*"))) for origin in origins)]
        self._origins = re.compile("|".join(f"(?:{pattern})" for pattern in allowed), re.IGNORECASE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin", "")
        app = self._app
        if (self._check_host and not _is_local(host)) or (origin and not self._allows(origin, host)):
            app = Response(status_code=403)
        elif origin:
            send = _echoing(origin, send)
            if scope["method"] == "OPTIONS":
                app = Response(status_code=204, headers=_PREFLIGHT)
        await app(scope, receive, send)

    def _allows(self, origin: str, host: str) -> bool:
        return origin in (f"http://{host}", f"https://{host}") or bool(self._origins.fullmatch(origin))


def _echoing(origin: str, send: Send) -> Send:
    added = [(b"access-control-allow-origin", origin.encode("latin-1")), (b"vary", b"Origin")]
    added.append((b"access-control-expose-headers", b"x-request-id,request-id"))

    async def send_with_origin(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], *added]
        await send(message)

    return send_with_origin


def _is_local(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        local_suffixes = (".localhost", ".local", ".internal")
        return name in ("", "localhost", socket.gethostname().lower()) or name.endswith(local_suffixes)
    return address.is_loopback or address.is_private or address.is_unspecified or _is_own(str(address))


def _is_own(address: str) -> bool:
    import psutil

    return any(own.address == address for interface in psutil.net_if_addrs().values() for own in interface)
