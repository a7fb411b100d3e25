"""The deployment that speaks HTTP: the server's own application, over replicas."""

import asyncio
import os
from collections.abc import Mapping
from typing import Any

from ray import serve
from ray.serve.handle import DeploymentHandle
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ollama_native.client.address import is_loopback
from ollama_native.cluster.pool import Pool
from ollama_native.cluster.remote import ROUTES, RemoteService
from ollama_native.server import logs
from ollama_native.server.app import create_app


class Gateway:
    async def __init__(  # type: ignore[misc]
        self, handles: Mapping[str, DeploymentHandle[Any]], environment: Mapping[str, str]
    ) -> None:
        os.environ.update(environment)
        logs.configure()
        pools = [Pool(name, handle) for name, handle in handles.items()]
        service = RemoteService(pools, serve.get_replica_context().replica_id.unique_id)
        # Now, while every model has a replica.
        self._describing = asyncio.create_task(service.descriptions(timeout_s=None))
        self._front = Front(service)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return self._front


class Front:
    """Ray's proxy does the listening, so each connection tells whether its Host header needs checking."""

    def __init__(self, service: RemoteService) -> None:
        self._local = create_app(service, check_host=True, replacing=ROUTES)
        self._public = create_app(service, check_host=False, replacing=ROUTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
            return

        async def send_without_id(message: Message) -> None:
            """The proxy adds the same one."""
            if message["type"] == "http.response.start":
                message["headers"] = [header for header in message["headers"] if header[0] != b"x-request-id"]
            await send(message)

        await (self._local if _came_by_loopback(scope) else self._public)(scope, receive, send_without_id)


def _came_by_loopback(scope: Scope) -> bool:
    """If that is not known, the stricter application answers."""
    server = scope.get("server")
    return not server or not server[0] or is_loopback(server[0])
