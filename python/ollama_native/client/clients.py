"""`Client` and `AsyncClient`."""

from __future__ import annotations

import asyncio
import functools
import hashlib
import inspect
import os
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import aclosing, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from ollama_native import settings
from ollama_native.client import functions
from ollama_native.client.address import base_url
from ollama_native.client.failures import response_errors
from ollama_native.client.functions import Ask, Reply
from ollama_native.client.key import key_header
from ollama_native.client.local import LocalTransport
from ollama_native.client.local_async import AsyncLocalTransport
from ollama_native.client.transport import AsyncTransport, Json, Transport, blob_chunks
from ollama_native.wire.arguments import as_body, encode_images, image_lists
from ollama_native.wire.responses import ChatResponse, GenerateResponse, ProgressResponse

if TYPE_CHECKING:
    from typing_extensions import Self

    from ollama_native.client.overloads import Chat, Create, Generate, Transfer

_Arguments = ParamSpec("_Arguments")
_Method = TypeVar("_Method", bound=Callable[..., Any])

_Parts: TypeAlias = Generator[Reply, None, None]
_Later: TypeAlias = Coroutine[Any, Any, Reply]
_LaterParts: TypeAlias = _Later[AsyncGenerator[Reply, None]]


def _blocking(function: Callable[_Arguments, Ask[Reply]]) -> Callable[Concatenate[Client, _Arguments], Reply]:
    def method(self: Client, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        with response_errors():
            ask = function(*args, **kwargs)
            body = as_body(ask.arguments)  # Now, since the caller may change its messages before it reads a stream.
            encode_images(body)
        if body.get("stream"):
            return _parts(self._transport.stream(ask.route, body), ask.read)
        return ask.read(self._transport.call(ask.route, body))

    return _described_by(function, method, "Client")


def _awaitable(
    function: Callable[_Arguments, Ask[Reply]],
) -> Callable[Concatenate[AsyncClient, _Arguments], _Later[Reply]]:
    async def method(self: AsyncClient, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        with response_errors():
            ask = function(*args, **kwargs)
            body = as_body(ask.arguments)
            if image_lists(body):
                await asyncio.to_thread(encode_images, body)
        if body.get("stream"):
            return _async_parts(self._transport.stream(ask.route, body), ask.read)
        return ask.read(await self._transport.call(ask.route, body))

    return _described_by(function, method, "AsyncClient")


def _described_by(function: Callable[..., Any], method: _Method, owner: str) -> _Method:
    """Give `help`, `inspect` and mocks the function's own text and parameters."""
    functools.update_wrapper(method, function, ("__name__", "__doc__"))
    method.__qualname__ = f"{owner}.{function.__name__}"
    self = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(method)["__signature__"] = inspect.Signature([self, *inspect.signature(function).parameters.values()])
    return method


def _overloaded(method: Callable[..., Any]) -> Any:
    """A `ParamSpec` cannot make the result depend on `stream`, so these methods declare their types."""
    return method


class Client:
    """The `ollama` package's client. With no `host` its requests run in this process, whatever OLLAMA_HOST says.

    Keywords go to `httpx.Client`. With no host, only `timeout` has a use. Any failure raises `ResponseError`, and a
    stream raises it when it is read. Threads may share a client.
    """

    def __init__(self, host: str | None = None, **kwargs: Any) -> None:
        self._transport: Transport
        if host:
            from ollama_native.client.remote import RemoteTransport

            self._transport = RemoteTransport(host, **_with_key(host, kwargs))
        else:
            self._transport = LocalTransport(_timeout_s(kwargs))

    chat: Chat[ChatResponse, _Parts[ChatResponse]] = _overloaded(_blocking(functions.chat))
    generate: Generate[GenerateResponse, _Parts[GenerateResponse]] = _overloaded(_blocking(functions.generate))
    pull: Transfer[ProgressResponse, _Parts[ProgressResponse]] = _overloaded(_blocking(functions.pull))
    push: Transfer[ProgressResponse, _Parts[ProgressResponse]] = _overloaded(_blocking(functions.push))
    create: Create[ProgressResponse, _Parts[ProgressResponse]] = _overloaded(_blocking(functions.create))
    embed = _blocking(functions.embed)
    embeddings = _blocking(functions.embeddings)
    rerank = _blocking(functions.rerank)
    tokenize = _blocking(functions.tokenize)
    detokenize = _blocking(functions.detokenize)
    list = _blocking(functions.list)
    ps = _blocking(functions.ps)
    show = _blocking(functions.show)
    copy = _blocking(functions.copy)
    delete = _blocking(functions.delete)
    systemone = _blocking(functions.systemone)
    web_search = _blocking(functions.web_search)
    web_fetch = _blocking(functions.web_fetch)

    def create_blob(self, path: str | os.PathLike[str]) -> str:
        """Put a file into the store, and return its digest for the `files` or `adapters` of `create`."""
        digest = _digest(Path(path))
        self._transport.send_blob(Path(path), digest)
        return digest

    def close(self) -> None:
        """Close the connections to a host. Models stay loaded, since other clients share them."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """`Client` for asyncio. It never blocks the loop, and cancelling a task or dropping a stream ends the request."""

    def __init__(self, host: str | None = None, **kwargs: Any) -> None:
        self._transport: AsyncTransport
        if host:
            from ollama_native.client.remote import AsyncRemoteTransport

            self._transport = AsyncRemoteTransport(host, **_with_key(host, kwargs))
        else:
            self._transport = AsyncLocalTransport(_timeout_s(kwargs))

    chat: Chat[_Later[ChatResponse], _LaterParts[ChatResponse]] = _overloaded(_awaitable(functions.chat))
    generate: Generate[_Later[GenerateResponse], _LaterParts[GenerateResponse]] = _overloaded(
        _awaitable(functions.generate)
    )
    pull: Transfer[_Later[ProgressResponse], _LaterParts[ProgressResponse]] = _overloaded(_awaitable(functions.pull))
    push: Transfer[_Later[ProgressResponse], _LaterParts[ProgressResponse]] = _overloaded(_awaitable(functions.push))
    create: Create[_Later[ProgressResponse], _LaterParts[ProgressResponse]] = _overloaded(_awaitable(functions.create))
    embed = _awaitable(functions.embed)
    embeddings = _awaitable(functions.embeddings)
    rerank = _awaitable(functions.rerank)
    tokenize = _awaitable(functions.tokenize)
    detokenize = _awaitable(functions.detokenize)
    list = _awaitable(functions.list)
    ps = _awaitable(functions.ps)
    show = _awaitable(functions.show)
    copy = _awaitable(functions.copy)
    delete = _awaitable(functions.delete)
    systemone = _awaitable(functions.systemone)
    web_search = _awaitable(functions.web_search)
    web_fetch = _awaitable(functions.web_fetch)

    async def create_blob(self, path: str | os.PathLike[str]) -> str:
        """Put a file into the store, and return its digest for the `files` or `adapters` of `create`."""
        digest = await asyncio.to_thread(_digest, Path(path))
        await self._transport.send_blob(Path(path), digest)
        return digest

    async def close(self) -> None:
        """Close the connections to a host. Models stay loaded, since other clients share them."""
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _parts(stream: Generator[Json, None, None], read: Callable[[Json], Reply]) -> _Parts[Reply]:
    with closing(stream):
        yield from map(read, stream)


async def _async_parts(
    stream: AsyncGenerator[Json, None], read: Callable[[Json], Reply]
) -> AsyncGenerator[Reply, None]:
    async with aclosing(stream):
        async for part in stream:
            yield read(part)


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    for chunk in blob_chunks(path):
        digest.update(chunk)
    return f"sha256:{digest.hexdigest()}"


def _with_key(host: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """The `ollama` package's key, where the transport has none of ours to send."""
    headers = {name.lower(): value for name, value in dict(arguments.get("headers") or {}).items()}
    if not (headers.get("authorization") or key_header(base_url(host))) and (key := settings.text("OLLAMA_API_KEY")):
        headers["authorization"] = f"Bearer {key}"
    return {**arguments, "headers": headers}


def _timeout_s(arguments: dict[str, Any]) -> float | None:
    """The read timeout among httpx's arguments. A keyword that httpx lacks is an error with no host too."""
    if not arguments:
        return None
    import httpx

    inspect.signature(httpx.Client).bind(**arguments)
    return httpx.Timeout(arguments.get("timeout")).read
