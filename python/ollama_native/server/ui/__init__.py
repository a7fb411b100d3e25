"""The chat page. Its files are served as they are written, and it talks to Ollama's routes like any other client."""

from functools import cache
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse, Response
from starlette.routing import Route

# Not from `mimetypes`: Windows' registry may call a script plain text, which browsers refuse to run as a module.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses every way of turning a string into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "Referrer-Policy": "same-origin",
    # Or an upgrade would leave a browser with modules of two releases.
    "Cache-Control": "no-cache",
}


@cache
def _files() -> dict[str, Path]:
    """A request only picks from these, so its text never becomes a path."""
    files = {path.name: path for path in Path(__file__).with_name("static").iterdir() if path.suffix in _TYPES}
    return {"": files["index.html"], **files}


async def _enter(request: Request) -> Response:
    # Relative, as is every address in the page, since only the browser knows the prefix that a proxy removes.
    return RedirectResponse("ui/")


async def _file(request: Request) -> Response:
    path = _files().get(request.path_params["name"])
    if path is None:
        raise HTTPException(404)
    return FileResponse(path, media_type=_TYPES[path.suffix], headers=_HEADERS)


ROUTES = (Route("/ui", _enter, include_in_schema=False), Route("/ui/{name:path}", _file, include_in_schema=False))
