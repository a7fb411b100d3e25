"""One copy of one model: the server's own service, with its worker process, inside a Ray actor."""

import asyncio
import math
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import ray
from prometheus_client.metrics_core import Metric
from ray import serve

from ollama_native import machine
from ollama_native.api import models
from ollama_native.api.routes import NOT_FOUND
from ollama_native.cluster.affinity import Ticket
from ollama_native.cluster.config import Served
from ollama_native.cluster.fetching import fetch, is_here
from ollama_native.errors import Error, as_error
from ollama_native.events import Event
from ollama_native.request import Request
from ollama_native.server.openai.models import one_model
from ollama_native.server.service import Service
from ollama_native.wire.calls import Call
from ollama_native.wire.replies import Json

START_FAILED = "cannot start a replica of "


class Batch(NamedTuple):
    events: list[Event]
    load_ns: int


class Description(NamedTuple):
    tag: Json
    """Its entry in `/api/tags`."""
    model: Json
    """Its entry in `/v1/models`."""


class Replica:
    """Errors are returned and not raised, since Ray would wrap each in its own and log it with a traceback."""

    async def __init__(self, served: Served, environment: Mapping[str, str]) -> None:  # type: ignore[misc]
        """Ray sends it nothing until this has fetched and loaded the model."""
        os.environ.update(environment)
        self._served = served
        self._id = serve.get_replica_context().replica_id.unique_id
        # From Ray, since a Serve config may override what `served` asks for.
        self._fixed = fixed_options(ray.get_runtime_context().get_assigned_resources())
        self._service = Service()
        try:
            for name in filter(None, (served.name, served.options.get("draft_model"))):
                await self._fetch(name)
            async for _ in self._service.events(self._adopted(Call(served.name, None)), NOT_FOUND):
                pass
        except Error as error:
            self._service.close()
            raise Error(f"{START_FAILED}{served.name}: {error}") from None

    async def events(self, call: Call, missing: str, ticket: Ticket) -> AsyncIterator[Batch | Error]:
        call.started_ns = time.perf_counter_ns() - ticket.waited_ns  # Each machine's clock has its own zero.
        try:
            async with aclosing(self._service.events(self._adopted(call), missing)) as batches:
                async for events in batches:
                    yield Batch(events, call.load_ns)
        except Error as error:
            yield as_error(error)

    async def describe(self) -> Description | Error:
        try:
            tag = await asyncio.to_thread(lambda: self._service.store.describe(self._served.name).as_json())
            return Description(tag, await one_model(self._service, b"", name=tag["name"]))
        except Error as error:
            return as_error(error)

    async def show(self, body: Json) -> Json | Error:
        try:
            return await asyncio.to_thread(models.show, self._service.store, body)
        except Error as error:
            return as_error(error)

    async def loaded(self) -> list[Json]:
        service = self._service
        reply = await asyncio.to_thread(lambda: models.ps(service.store, service.runtime.loaded()))
        return list(reply["models"])

    async def metrics(self) -> tuple[str, list[Metric]]:
        return self._id, await asyncio.to_thread(lambda: list(self._service.metrics.registry.collect()))

    def __del__(self) -> None:
        """Ray calls it once the requests have drained."""
        if hasattr(self, "_service"):
            self._service.close()

    async def _fetch(self, name: str) -> None:
        """A store that has the model is not written to, so it may be a read-only share."""
        if not await asyncio.to_thread(is_here, name, self._service.store):
            async for _ in self._service.run(partial(fetch, name, self._served.insecure)):
                pass

    def _adopted(self, call: Call) -> Call:
        """The replica holds its resources whether or not the model is loaded, so unloading would free nothing."""
        call.keep_alive_s = math.inf
        call.options = {**self._served.options, **call.options, **self._fixed}
        if isinstance(call.request, Request):
            call.request = replace(call.request, options={**self._served.options, **call.request.options})
        return call


def fixed_options(resources: Mapping[str, float]) -> dict[str, Any]:
    """Ray only counts resources. These keep a replica to what it was given, whatever a request asks for."""
    threads = max(1, min(math.floor(resources.get("CPU", 0)), machine.cores()))
    return {"num_thread": threads} | ({} if resources.get("GPU") else {"num_gpu": 0})
