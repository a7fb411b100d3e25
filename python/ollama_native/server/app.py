"""Joins the routes of all dialects into one application."""

from collections.abc import Mapping
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import Scope

from ollama_native import settings
from ollama_native.server import ollama_routes, openai, operating, ui
from ollama_native.server.anthropic import routes as anthropic_routes
from ollama_native.server.blobs import blob
from ollama_native.server.endpoint import OLLAMA, Endpoint, Handler
from ollama_native.server.guard import Guard
from ollama_native.server.journal import Journal
from ollama_native.server.key import KeyGuard, route_path
from ollama_native.server.openapi import Description
from ollama_native.server.receiving import Bodies
from ollama_native.server.responses import routes as responses_routes
from ollama_native.server.service import Service

_DIALECTS = (
    (OLLAMA, ollama_routes.ROUTES),
    (OLLAMA, operating.ROUTES),
    (openai.OPENAI, openai.ROUTES),
    (responses_routes.RESPONSES, responses_routes.ROUTES),
    (anthropic_routes.ANTHROPIC, anthropic_routes.ROUTES),
)


def create_app(service: Service, *, check_host: bool = False, replacing: Mapping[str, Handler] = {}) -> Starlette:
    """With its guards, as the environment sets them. `check_host` is for a server that listens on loopback.

    `replacing` has other handlers for some paths of the dialects.
    """
    bodies = Bodies()
    routes = [
        Route(path, Endpoint(partial(replacing.get(path, handler), service), dialect, bodies), methods=[method])
        for dialect, table in _DIALECTS
        for path, (method, handler) in table.items()
    ]
    routes.append(Route("/api/blobs/{digest}", partial(blob, service), methods=["HEAD", "POST"]))
    routes.append(Route("/metrics", partial(operating.scrape, service)))
    routes.extend(ui.ROUTES)
    routes.append(Route("/openapi.json", Description(has_key=bool(key := settings.api_key())).answer))
    middleware = [
        Middleware(Journal, count=partial(_count, service)),
        Middleware(Guard, check_host=check_host, origins=settings.origins()),
        Middleware(KeyGuard, key=key),
    ]
    app = Starlette(
        routes=[Route("/", _running), *routes], middleware=middleware, exception_handlers={HTTPException: _no_route}
    )
    app.router.redirect_slashes = False
    return app


def _count(service: Service, scope: Scope, status: int) -> None:
    """By the route's pattern, since a client chooses the path."""
    path = route_path(scope)
    patterns = (route.path_format for route in scope["app"].routes if route.path_regex.match(path))
    service.metrics.count_reply(next(patterns, ""), status)


async def _running(request: Request) -> Response:
    return PlainTextResponse("Ollama is running")


async def _no_route(request: Request, refusal: Exception) -> Response:
    if isinstance(refusal, HTTPException) and refusal.status_code == 405:
        return PlainTextResponse("405 method not allowed", 405, refusal.headers)
    if any(route_path(request.scope).removesuffix("/") in table for _, table in _DIALECTS):
        return RedirectResponse(request.scope["path"].removesuffix("/"), 301 if request.method == "GET" else 307)
    return PlainTextResponse("404 page not found", 404)
