"""Ollama's own routes."""

import asyncio
from contextlib import aclosing

from ollama_native import __version__
from ollama_native.server.endpoint import Stream, read
from ollama_native.server.service import NOT_PULLED, Service
from ollama_native.wire.bodies import ChatBody, EmbedBody, GenerateBody, PullBody
from ollama_native.wire.replies import ChatFormat, EmbedFormat, GenerateFormat, Json, progress_json

# Clients compare this with Ollama's releases to decide whether they can work with the server.
_OLLAMA_VERSION = "0.33.0"


async def version(service: Service, body: bytes) -> Json:
    return {"version": _OLLAMA_VERSION, "native_version": __version__}


async def tags(service: Service, body: bytes) -> Json:
    models = await asyncio.to_thread(service.store.list)
    return {
        "models": [
            {
                "name": model.name,
                "model": model.name,
                "modified_at": model.modified_at.isoformat(),
                "size": model.size,
                "digest": model.digest,
                "details": model.details,
            }
            for model in models
        ]
    }


async def generate(service: Service, body: bytes) -> Json | Stream:
    call = await read(body, lambda data: GenerateBody.parse(data).call())
    return await service.answer(call, GenerateFormat(call))


async def chat(service: Service, body: bytes) -> Json | Stream:
    call = await read(body, lambda data: ChatBody.parse(data).call())
    return await service.answer(call, ChatFormat(call))


async def embed(service: Service, body: bytes) -> Json:
    call = await read(body, lambda data: EmbedBody.parse(data).call())
    return await service.whole(call, EmbedFormat(call), NOT_PULLED)


async def pull(service: Service, body: bytes) -> Json | Stream:
    request = await read(body, PullBody.parse)
    statuses = _statuses(service, request.source())
    if request.stream:
        return statuses
    last: Json = {}
    async with aclosing(statuses):
        async for batch in statuses:
            last = batch[-1]
    return last


async def _statuses(service: Service, name: str) -> Stream:
    async with aclosing(service.pull(name)) as batches:
        async for steps in batches:
            yield [progress_json(step) for step in steps]
