"""Refuses a request that lacks the server's key. It is closed by default, so a new route needs nothing of it."""

import hashlib
import hmac
from collections.abc import Iterator

from starlette.types import ASGIApp, Receive, Scope, Send

from ollama_native.errors import Error
from ollama_native.server.anthropic.routes import ANTHROPIC
from ollama_native.server.endpoint import OLLAMA, Dialect
from ollama_native.server.openai import OPENAI
from ollama_native.settings import API_KEY

_OPEN_PATHS = ("/", "/api/version", "/health", "/ready", "/ui")
_HOW = f'set {API_KEY} for ollama-native, or send the key as "Authorization: Bearer KEY" or "x-api-key: KEY"'


class UnauthorizedError(Error):
    status_code = 401


class KeyGuard:
    """With an empty `key` it lets everything through. It goes inside `Guard`, which answers preflights."""

    def __init__(self, app: ASGIApp, *, key: str) -> None:
        self._app = app
        self._digest = _digest(key.encode()) if key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if self._digest and scope["type"] != "lifespan" and not is_open(scope.get("method", ""), route_path(scope)):
            offered = list(_offered(scope))
            if not any(hmac.compare_digest(_digest(key), self._digest) for key in offered):
                cause = "the API key is not this server's" if offered else "this server needs an API key"
                app = _dialect(scope).refusal(UnauthorizedError(f"{cause}; {_HOW}"))
                app.headers["www-authenticate"] = "Bearer"
        await app(scope, receive, send)


def is_open(method: str, path: str) -> bool:
    return method in ("GET", "HEAD") and (path in _OPEN_PATHS or path.startswith("/ui/"))


def route_path(scope: Scope) -> str:
    """As the router sees it, where the application is mounted under a prefix."""
    path: str = scope["path"]
    root = scope.get("root_path", "")
    return path.removeprefix(root) if path.startswith(f"{root}/") else path


def _offered(scope: Scope) -> Iterator[bytes]:
    """Some clients fill both headers, one of them with a stand-in, so either will do."""
    headers = dict(scope["headers"])  # One of each name, or a single request could try thousands.
    scheme, _, token = headers.get(b"authorization", b"").strip().partition(b" ")
    keys = (token if scheme.lower() == b"bearer" else b"", headers.get(b"x-api-key", b""))
    return filter(None, map(bytes.strip, keys))


def _digest(key: bytes) -> bytes:
    """Digests are compared, so that the time does not tell the key's length either."""
    return hashlib.sha256(key).digest()


def _dialect(scope: Scope) -> Dialect:
    path = route_path(scope)
    if not path.startswith("/v1/"):
        return OLLAMA
    # Both vendors' clients ask `/v1/models`.
    is_anthropic = path.startswith("/v1/messages") or b"anthropic-version" in dict(scope["headers"])
    return ANTHROPIC if is_anthropic else OPENAI
