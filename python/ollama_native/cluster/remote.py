"""The server's service with its models on replicas, and the routes that one server would answer from its store."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing, suppress
from datetime import datetime
from functools import partial
from typing import NoReturn

from ollama_native.api.routes import NOT_FOUND, PULL_ADVICE, STORE_ROUTES
from ollama_native.cluster.config import name_key
from ollama_native.cluster.metrics import ClusterMetrics
from ollama_native.cluster.pool import Pool
from ollama_native.cluster.replica import Description
from ollama_native.errors import Error, NotFoundError
from ollama_native.events import Event
from ollama_native.runtime.jobs import Job
from ollama_native.server import logs
from ollama_native.server.endpoint import Handler, read
from ollama_native.server.openai.models import page
from ollama_native.server.service import Service
from ollama_native.store.store import Store
from ollama_native.wire.calls import Call
from ollama_native.wire.decoding import as_object
from ollama_native.wire.replies import Json
from ollama_native.wire.store_bodies import ShowBody

_DESCRIBING_S = 10


class FixedModelsError(Error):
    """Not a 5xx, which clients would send again."""

    status_code = 403

    def __init__(self, what: str = "pull, push, create, copy or delete them") -> None:
        super().__init__(
            f"this is a cluster, which keeps the models that it was started with, and a request cannot {what}; "
            "start it again with the models that you want"
        )


class RemoteService(Service):
    def __init__(self, pools: Sequence[Pool], own_id: str) -> None:
        """It has none of the parts that its base class makes."""
        self._pools = {name_key(pool.name): pool for pool in pools}
        self.metrics = ClusterMetrics(pools, own_id)
        self.draining = False

    @property
    def store(self) -> NoReturn:  # type: ignore[override]
        """So a route that is not in `ROUTES` cannot reach the store of the node that the gateway happens to be on."""
        raise FixedModelsError

    def run(self, job: Job) -> NoReturn:
        raise FixedModelsError

    async def events(self, call: Call, missing: str) -> AsyncGenerator[list[Event], None]:
        pool, refusal = None, None
        try:
            pool = self.pool(call.model, missing)
            logs.note(model=pool.name)
            if call.unloads:
                raise FixedModelsError("unload them")
            async with aclosing(pool.events(call, missing)) as replies:
                async for reply in replies:
                    if isinstance(reply, Error):
                        refusal = reply
                    else:
                        call.load_ns = reply.load_ns
                        yield reply.events
        except Error:
            # Replicas count their own requests. This is one that none of them can count.
            with self.metrics.meter(call) as meter:
                meter.name(pool.name if pool else "")
                raise
        if refusal:
            raise refusal
        if call.request is None:
            call.mark_loaded()

    def pool(self, name: str, missing: str = NOT_FOUND) -> Pool:
        if pool := self._pools.get(name_key(name)):
            return pool
        # The server's words come first, as clients look for them.
        words = missing.removesuffix(PULL_ADVICE).format(name)
        served = ", ".join(pool.name for pool in self._pools.values())
        raise NotFoundError(f"{words}; this cluster serves {served}")

    async def descriptions(self, timeout_s: float | None = _DESCRIBING_S) -> list[Description]:
        """Newest first. A model whose first replica is yet to start does not hide the others."""

        async def describe(pool: Pool) -> Description | None:
            with suppress(Error, asyncio.TimeoutError):
                return await asyncio.wait_for(pool.describe(), timeout_s)
            return None

        found = filter(None, await asyncio.gather(*map(describe, self._pools.values())))
        return sorted(found, key=lambda each: datetime.fromisoformat(each.tag["modified_at"]), reverse=True)

    async def loaded(self) -> list[Json]:
        return list(_totals(await asyncio.gather(*(pool.survey("loaded") for pool in self._pools.values()))))


def _totals(surveys: Sequence[list[list[Json]]]) -> Iterator[Json]:
    for survey in surveys:
        if entries := [entry for answer in survey for entry in answer]:
            sizes = {key: sum(entry[key] for entry in entries) for key in ("size", "size_vram")}
            yield entries[0] | sizes | {"replicas": len(entries)}


async def _tags(service: RemoteService, body: bytes) -> Json:
    return {"models": [description.tag for description in await service.descriptions()]}


async def _ps(service: RemoteService, body: bytes) -> Json:
    return {"models": await service.loaded()}


async def _show(service: RemoteService, body: bytes) -> Json:
    asked = await read(body, as_object)
    shown: Json = await service.pool(ShowBody.parse(asked).subject()).ask("show", asked)
    return shown


async def _tell(route: Callable[[Store, Json], Json], service: RemoteService, body: bytes) -> Json:
    """For the routes that are handed a store and do not look at it."""
    return route(Store(), {})


async def _list_models(service: RemoteService, body: bytes) -> Json:
    return page([description.model for description in await service.descriptions()])


async def _one_model(service: RemoteService, body: bytes, *, name: str) -> Json:
    return (await service.pool(name).describe()).model | {"id": name}


ROUTES: dict[str, Handler] = {
    **{f"/api/{name}": partial(_tell, STORE_ROUTES[name]) for name in ("version", "status")},
    "/api/tags": _tags,
    "/api/ps": _ps,
    "/api/show": _show,
    "/v1/models": _list_models,
    "/v1/models/{name:ollama_model}": _one_model,
}
