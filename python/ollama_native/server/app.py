"""The table of routes."""

from collections.abc import Awaitable, Callable
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from ollama_native.server import ollama_routes, openai_routes
from ollama_native.server.endpoint import OLLAMA, Endpoint, Stream
from ollama_native.server.openai_routes import OPENAI
from ollama_native.server.service import Service
from ollama_native.wire.replies import Json

_ROUTES: dict[str, tuple[str, Callable[[Service, bytes], Awaitable[Json | Stream]]]] = {
    "/api/version": ("GET", ollama_routes.version),
    "/api/tags": ("GET", ollama_routes.tags),
    "/api/generate": ("POST", ollama_routes.generate),
    "/api/chat": ("POST", ollama_routes.chat),
    "/api/embed": ("POST", ollama_routes.embed),
    "/api/pull": ("POST", ollama_routes.pull),
    "/v1/chat/completions": ("POST", openai_routes.chat_completions),
    "/v1/embeddings": ("POST", openai_routes.embeddings),
    "/v1/models": ("GET", openai_routes.models),
}


def create_app(service: Service) -> Starlette:
    routes = [
        Route(path, Endpoint(partial(handler, service), OPENAI if path.startswith("/v1/") else OLLAMA), methods=[verb])
        for path, (verb, handler) in _ROUTES.items()
    ]
    app = Starlette(routes=[Route("/", _running), *routes], exception_handlers={HTTPException: _no_route})
    app.router.redirect_slashes = False
    return app


async def _running(request: Request) -> Response:
    return PlainTextResponse("Ollama is running")


async def _no_route(request: Request, refusal: Exception) -> Response:
    if isinstance(refusal, HTTPException) and refusal.status_code == 405:
        return PlainTextResponse("405 method not allowed", 405, refusal.headers)
    path = request.scope["path"].removesuffix("/")
    if path in _ROUTES:
        return RedirectResponse(path, 301 if request.method == "GET" else 307)
    return PlainTextResponse("404 page not found", 404)
