"""`/api/blobs/<digest>`. A blob may be larger than memory, so it goes to disk as it arrives."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ollama_native.errors import ClosedError, NotFoundError
from ollama_native.server.endpoint import OLLAMA
from ollama_native.server.receiving import arriving
from ollama_native.server.service import Service
from ollama_native.store.store import Store

# Enough to make the trip to the writing thread cheap beside the hashing.
_PIECE_BYTES = 2**20


async def blob(service: Service, request: Request) -> Response:
    digest = request.path_params["digest"]
    try:
        if await asyncio.to_thread(_has, service.store, digest):
            return Response()
        if request.method == "HEAD":
            raise NotFoundError(f'blob "{digest}" not found')
        await service.upload(_receive(service.store, digest, _pieces(request)))
    except ClientDisconnect:
        return OLLAMA.refusal(ClosedError("the upload was cancelled"))
    except Exception as cause:
        return OLLAMA.refusal(cause)
    return Response(status_code=201)


def _has(store: Store, digest: str) -> bool:
    from ollama_native.store.uploads import has_blob

    return has_blob(store, digest)


async def _receive(store: Store, digest: str, pieces: AsyncIterator[bytes]) -> None:
    """Each piece is hashed and written while the next arrives. A thread of its own keeps the steps in order."""
    from ollama_native.store.uploads import Upload

    disk, scope = ThreadPoolExecutor(1, "ollama-native-upload"), ExitStack()
    on_disk = partial(asyncio.get_running_loop().run_in_executor, disk)
    try:
        upload = await on_disk(lambda: scope.enter_context(Upload(store, digest)))
        # Not a future of the loop, which would log a failure that nobody waits for once the client has gone.
        written = disk.submit(upload.write, b"")
        async for piece in pieces:
            await asyncio.wrap_future(written)
            written = disk.submit(upload.write, piece)
        await asyncio.wrap_future(written)
        await on_disk(upload.finish)
    finally:
        closed = on_disk(scope.close)
        disk.shutdown(wait=False)
        await asyncio.shield(closed)


async def _pieces(request: Request) -> AsyncIterator[bytes]:
    parts, size = [], 0
    async for part in arriving(request):
        parts.append(part)
        size += len(part)
        if size >= _PIECE_BYTES:
            yield b"".join(parts)
            parts, size = [], 0
    yield b"".join(parts)
