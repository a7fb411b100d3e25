"""Ollama's own routes: the tables of `api.routes`, answered on the event loop."""

import asyncio
from contextlib import aclosing
from functools import partial

from ollama_native.api import models
from ollama_native.api.routes import JOB_ROUTES, MODEL_ROUTES, STORE_ROUTES, ModelRoute
from ollama_native.runtime.jobs import Job
from ollama_native.server.endpoint import Stream, read
from ollama_native.server.service import Handling, Service
from ollama_native.wire.decoding import as_object
from ollama_native.wire.hosted import not_ours
from ollama_native.wire.replies import Json, progress_json


async def _ask_model(route: ModelRoute, service: Service, body: bytes) -> Json | Stream:
    call = await read(body, route.parse)
    return await service.answer(call, route.format(call), route.missing)


async def _tell(name: str, service: Service, body: bytes) -> Json:
    return await asyncio.to_thread(STORE_ROUTES[name], service.store, {})


async def _ask_store(name: str, service: Service, body: bytes) -> Json:
    return await asyncio.to_thread(STORE_ROUTES[name], service.store, await read(body, as_object))


async def _delete(service: Service, body: bytes) -> Json:
    return await asyncio.to_thread(models.delete, service.store, await read(body, as_object), service.runtime)


async def _ps(service: Service, body: bytes) -> Json:
    return await asyncio.to_thread(lambda: models.ps(service.store, service.runtime.loaded()))


async def _run_job(name: str, service: Service, body: bytes) -> Json | Stream:
    # On a thread, since the first call imports modules.
    job, stream = await asyncio.to_thread(_parse_job, name, await read(body, as_object))
    statuses = _statuses(service, job)
    if stream:
        return statuses
    last: Json = {}
    async with aclosing(statuses):
        async for batch in statuses:
            last = batch[-1]
    return last


def _parse_job(name: str, body: Json) -> tuple[Job, bool]:
    from ollama_native.wire.store_bodies import JobBody

    return JOB_ROUTES[name](body), JobBody.parse(body).stream


async def _statuses(service: Service, job: Job) -> Stream:
    async with aclosing(service.run(job)) as batches:
        async for steps in batches:
            yield [progress_json(step) for step in steps]


async def _whoami(service: Service, body: bytes) -> Json:
    """Not an error, as Ollama's command asks before it pushes to the default registry, and any error stops it."""
    return {"name": "", "notice": str(not_ours("signing in"))}


async def _refuse(hosted: str, service: Service, body: bytes, **path: str) -> Json:
    raise not_ours(hosted)


ROUTES = {
    **{f"/api/{name}": Handling("POST", partial(_ask_model, route)) for name, route in MODEL_ROUTES.items()},
    **{f"/api/{name}": Handling("GET", partial(_tell, name)) for name in ("version", "status", "tags")},
    **{f"/api/{name}": Handling("POST", partial(_ask_store, name)) for name in ("show", "copy")},
    **{f"/api/{name}": Handling("POST", partial(_run_job, name)) for name in JOB_ROUTES},
    "/api/delete": Handling("DELETE", _delete),
    "/api/ps": Handling("GET", _ps),
    "/api/me": Handling("POST", _whoami),
    "/api/signout": Handling("POST", partial(_refuse, "signing out")),
    "/api/user/keys/{key:path}": Handling("DELETE", partial(_refuse, "an account's list of keys")),
    "/api/experimental/web_search": Handling("POST", partial(_refuse, "web search")),
    "/api/experimental/web_fetch": Handling("POST", partial(_refuse, "web fetch")),
    "/api/experimental/model-recommendations": Handling("GET", partial(_refuse, "recommending models")),
}
