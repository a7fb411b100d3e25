"""Gives each request an id, and when it has ended a line in the log and a count."""

import logging
import re
import time
from collections.abc import Callable
from urllib.parse import quote

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ollama_native.server import logs

CLIENT_LEFT = 499
"""nginx's status for a request whose client went before any reply."""

_SANE_ID = re.compile(r"[\w.:=/+@-]{1,128}", re.ASCII)
_PATH_CHARACTERS = 200
_log = logging.getLogger(__name__)


class Journal:
    def __init__(self, app: ASGIApp, *, count: Callable[[Scope, int], None]) -> None:
        self._app = app
        self._count = count

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        given = Headers(scope=scope).get("x-request-id", "")
        fields = {
            "request_id": given if _SANE_ID.fullmatch(given) else logs.new_request_id(),
            "client": (scope.get("client") or [None])[0],
            "method": scope["method"],
            # Without the query, in which some clients put their key.
            "path": quote(scope["path"][:_PATH_CHARACTERS], safe="/:", errors="replace"),
        }
        # Anthropic's clients read the second.
        names = (b"x-request-id", b"request-id") if "/v1/messages" in scope["path"] else (b"x-request-id",)
        echo = [(name, fields["request_id"].encode()) for name in names]

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                fields["status"] = message["status"]
                message["headers"] = [*message.get("headers", ()), *echo]
            await send(message)

        started_s, before = time.perf_counter(), logs.entry.set(fields)
        try:
            await self._app(scope, receive, send_with_id)
        except Exception:
            fields.setdefault("status", 500)
            raise
        finally:
            self._count(scope, fields.setdefault("status", CLIENT_LEFT))
            fields["duration_s"] = round(time.perf_counter() - started_s, 6)
            _log.info("request", extra={"fields": fields})
            logs.entry.reset(before)
