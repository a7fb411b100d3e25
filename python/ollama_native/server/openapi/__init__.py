"""`/openapi.json`. The rest of this package is imported when that is first asked for."""

import asyncio
import threading

from starlette.requests import Request
from starlette.responses import Response

from ollama_native.server.writing import encode


class Description:
    def __init__(self, *, has_key: bool) -> None:
        self._has_key = has_key
        self._lock = threading.Lock()
        self._text = b""

    async def answer(self, request: Request) -> Response:
        return Response(self._text or await asyncio.to_thread(self._write, request), media_type="application/json")

    def _write(self, request: Request) -> bytes:
        from ollama_native.server.openapi.document import document

        with self._lock:
            self._text = self._text or encode(document(request.app.routes, has_key=self._has_key))
        return self._text
