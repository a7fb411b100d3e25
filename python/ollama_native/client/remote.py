"""Transports to a server, ours or Ollama's."""

import asyncio
import json
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import httpx

from ollama_native import __version__
from ollama_native.client.address import base_url
from ollama_native.client.failures import ResponseError
from ollama_native.client.key import key_header, refused_key
from ollama_native.client.replies import Lines, broke_off, streamed_part, unreachable, whole_reply
from ollama_native.client.transport import Json, blob_chunks, with_stream
from ollama_native.events import Report
from ollama_native.platforms import user_agent

_METHODS = {"tags": "GET", "ps": "GET", "version": "GET", "delete": "DELETE"}
_PATHS = {"systemone": "/v1/systemone"}


# The `ollama` package raises `ConnectionError` in some places and lets httpx's errors through in others.
# These are both, so a handler for either works everywhere.
class _UnreachableError(ConnectionError, httpx.ConnectError):
    pass


class _DisconnectedError(ConnectionError, httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
    pass


class RemoteTransport:
    def __init__(self, host: str, **httpx_arguments: Any) -> None:
        self._url = base_url(host)
        self._http = httpx.Client(base_url=self._url, **_with_defaults(self._url, **httpx_arguments))

    def call(self, route: str, body: Json | None = None) -> Json:
        with _connection_errors(self._url):
            return _read(self._http.request(**_request(route, body, stream=False)))

    def stream(self, route: str, body: Json) -> Generator[Json, None, None]:
        with _connection_errors(self._url), self._http.stream(**_request(route, body, stream=True)) as response:
            if not response.is_success:
                response.read()
                _read(response)
            lines = Lines()
            for data in response.iter_bytes():
                yield from map(streamed_part, lines.feed(data))
            yield from map(streamed_part, lines.end())

    def send_blob(self, path: Path, digest: str, progress: Report | None = None) -> None:
        with _connection_errors(self._url), closing(blob_chunks(path, digest, progress)) as chunks:
            if not _has_blob(self._http.head(f"/api/blobs/{digest}")):
                _read(self._http.post(f"/api/blobs/{digest}", content=chunks, headers=_blob_headers(path)))

    def close(self) -> None:
        self._http.close()


class AsyncRemoteTransport:
    def __init__(self, host: str, **httpx_arguments: Any) -> None:
        self._url = base_url(host)
        self._http = httpx.AsyncClient(base_url=self._url, **_with_defaults(self._url, **httpx_arguments))

    async def call(self, route: str, body: Json | None = None) -> Json:
        with _connection_errors(self._url):
            return _read(await self._http.request(**_request(route, body, stream=False)))

    async def stream(self, route: str, body: Json) -> AsyncGenerator[Json, None]:
        with _connection_errors(self._url):
            async with self._http.stream(**_request(route, body, stream=True)) as response:
                if not response.is_success:
                    await response.aread()
                    _read(response)
                lines = Lines()
                async for data in response.aiter_bytes():
                    for line in lines.feed(data):
                        yield streamed_part(line)
                for line in lines.end():
                    yield streamed_part(line)

    async def send_blob(self, path: Path, digest: str) -> None:
        async def content() -> AsyncGenerator[bytes, None]:
            # Not closed here: after a cancel a thread may still be reading it. The last reference closes it.
            chunks = blob_chunks(path)
            while chunk := await asyncio.to_thread(next, chunks, b""):
                yield chunk

        with _connection_errors(self._url):
            if not _has_blob(await self._http.head(f"/api/blobs/{digest}")):
                headers = await asyncio.to_thread(_blob_headers, path)
                _read(await self._http.post(f"/api/blobs/{digest}", content=content(), headers=headers))

    async def close(self) -> None:
        await self._http.aclose()


def _with_defaults(url: str, /, headers: Mapping[str, str | None] | None = None, **arguments: Any) -> dict[str, Any]:
    merged = httpx.Headers(
        {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "User-Agent": user_agent(__version__),
            **key_header(url),
        }
    )
    merged.update({name: value for name, value in dict(headers or {}).items() if value is not None})
    # A model may take minutes to load or to answer.
    return {"timeout": None, "follow_redirects": True, "headers": merged, **arguments}


def _request(route: str, body: Json | None, *, stream: bool) -> dict[str, Any]:
    method = _METHODS.get(route, "POST")
    try:
        content = json.dumps(with_stream(route, body, stream), ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as cause:
        raise ResponseError(f"the request cannot be written as JSON: {cause}", 400) from None
    return {"method": method, "url": _PATHS.get(route, f"/api/{route}"), "content": b"" if method == "GET" else content}


def _blob_headers(path: Path) -> dict[str, str]:
    return {"Content-Type": "application/octet-stream", "Content-Length": str(path.stat().st_size)}


def _has_blob(head: httpx.Response) -> bool:
    """A refused key is raised now, and not after gigabytes have been sent."""
    if head.status_code == 401:
        _read(head)
    return head.is_success


def _read(response: httpx.Response) -> Json:
    if response.status_code == 401:
        raise refused_key(str(response.url), response.content)
    return whole_reply(response.status_code, response.content)


@contextmanager
def _connection_errors(url: str) -> Iterator[None]:
    error: httpx.TransportError
    try:
        yield
    except (httpx.NetworkError, httpx.RemoteProtocolError) as cause:
        if isinstance(cause, httpx.ConnectError):
            error = _UnreachableError(unreachable(url, cause))
        else:
            error = _DisconnectedError(broke_off(url, cause))
        error.request = cause.request
        raise error from None
