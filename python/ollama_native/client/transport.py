"""What carries a request. A route is the last part of its path, such as "chat", and bodies are Ollama's JSON."""

from collections.abc import AsyncGenerator, Generator
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from ollama_native.events import Progress, Report

Json: TypeAlias = dict[str, Any]

STREAMING_ROUTES = frozenset({"generate", "chat", "pull", "push", "create"})


class Transport(Protocol):
    """A refused or failed request raises `ResponseError`, and a server that is away `ConnectionError`."""

    def call(self, route: str, body: Json | None = None) -> Json:
        """The whole reply."""

    def stream(self, route: str, body: Json) -> Generator[Json, None, None]:
        """The parts of a reply. The request starts at the first `next`, and closing the generator cancels it."""

    def send_blob(self, path: Path, digest: str, progress: Report | None = None) -> None:
        """Put a file into the store for a later create, unless it is there."""

    def close(self) -> None: ...


class AsyncTransport(Protocol):
    """`Transport` for an event loop, which it never blocks. Cancelling the task cancels its request."""

    async def call(self, route: str, body: Json | None = None) -> Json: ...

    def stream(self, route: str, body: Json) -> AsyncGenerator[Json, None]: ...

    async def send_blob(self, path: Path, digest: str) -> None: ...

    async def close(self) -> None: ...


def with_stream(route: str, body: Json | None, stream: bool) -> Json:
    """The method that was called decides whether a reply is streamed, whatever the body says."""
    return {**(body or {}), "stream": stream} if route in STREAMING_ROUTES else body or {}


def blob_chunks(path: Path, digest: str = "", progress: Report | None = None) -> Generator[bytes, None, None]:
    total = path.stat().st_size
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            yield chunk
            if progress:
                progress(Progress(f"copying file {digest}", digest, total, file.tell()))
