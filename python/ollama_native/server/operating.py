"""The routes that supervisors and monitors ask."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response

from ollama_native.errors import ClosedError
from ollama_native.server.service import Handling, Service
from ollama_native.wire.replies import Json


async def scrape(service: Service, request: Request) -> Response:
    body, content_type = await asyncio.to_thread(service.metrics.scrape, request.headers.get("accept", ""))
    return Response(body, headers={"content-type": content_type})


async def _health(service: Service, body: bytes) -> Json:
    """On the loop alone, so that it fails only if the server has hung, and not because its threads are busy."""
    return {"status": "ok"}


async def _ready(service: Service, body: bytes) -> Json:
    if service.draining:
        raise ClosedError("shutting down")
    return {"status": "ok"}


ROUTES = {"/health": Handling("GET", _health), "/ready": Handling("GET", _ready)}
