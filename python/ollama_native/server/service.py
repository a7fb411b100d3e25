"""Runs calls and jobs in child processes, for handlers on the event loop."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import ExitStack, aclosing
from functools import partial
from typing import Any, NamedTuple

from ollama_native.api.leasing import replacement
from ollama_native.api.models import stored_name
from ollama_native.api.routes import NOT_PULLED
from ollama_native.errors import ClosedError, Error, NotFoundError
from ollama_native.estimate import MakeRoom
from ollama_native.events import Event, Progress
from ollama_native.options import LoadOptions
from ollama_native.request import ModelSpec
from ollama_native.runtime.crashes import gets_another_worker
from ollama_native.runtime.drafts import with_draft
from ollama_native.runtime.jobs import Job, Jobs
from ollama_native.runtime.leases import Lease, Runtime
from ollama_native.runtime.process import ChildProcess
from ollama_native.runtime.worker import Worker
from ollama_native.server.endpoint import BrokenStreamError, Ending, Stream
from ollama_native.server.inbox import Inbox
from ollama_native.server.metrics import Meter, Metrics
from ollama_native.store.store import Store
from ollama_native.wire.calls import Call
from ollama_native.wire.replies import Format, Json

_Lease = Lease[Worker]


class Service:
    def __init__(self) -> None:
        self.store = Store()
        self.runtime: Runtime[Worker] = Runtime(partial(self._load, asyncio.get_running_loop()))
        self.metrics = Metrics(self.runtime.loaded)
        self.draining = False
        """It has been told to stop, and wants no more requests."""
        self._jobs: set[ChildProcess] = set()
        self._uploads: set[asyncio.Task[None]] = set()

    async def answer(self, call: Call, wording: Format, missing: str, ending: Ending | None = None) -> Json | Stream:
        """`missing` is the wording of the 404, and `ending` that of a failure after the first chunks."""
        if call.stream:
            return self._stream(call, wording, missing, ending)
        async with aclosing(self.events(call, missing)) as batches:
            return wording.whole([event async for events in batches for event in events])

    async def run(self, job: Job) -> AsyncGenerator[list[Progress], None]:
        """In a child, because converting takes much memory and quantising runs native code."""
        process = ChildProcess(Jobs, asyncio.get_running_loop())
        inbox: Inbox[Progress] = Inbox(stream=True, on_full=process.hang_up)
        self._jobs.add(process)
        try:
            process.submit(job, inbox.put)
            async for steps in inbox:
                yield steps
        finally:
            self._jobs.remove(process)
            process.hang_up()

    async def upload(self, work: Coroutine[Any, Any, None]) -> None:
        """Wait for `work`, which `close` interrupts, since its client may have stopped sending."""
        task = asyncio.create_task(work)
        self._uploads.add(task)
        task.add_done_callback(self._uploads.remove)
        await asyncio.wait([task])
        if task.cancelled():
            raise ClosedError("shutting down")
        task.result()

    def close(self) -> None:
        """End every request with an error, and every child."""
        self.draining = True
        for process in self._jobs:
            process.hang_up()
        for task in self._uploads:
            task.cancel()
        self.runtime.close()

    async def _stream(self, call: Call, wording: Format, missing: str, ending: Ending | None) -> Stream:
        begun = False
        try:
            async with aclosing(self.events(call, missing)) as batches:
                async for events in batches:
                    yield [chunk for event in events for chunk in wording.chunks(event)]
                    begun = True
        except Exception as cause:
            if begun and ending:
                raise BrokenStreamError(cause, ending) from cause
            raise

    async def events(self, call: Call, missing: str) -> AsyncGenerator[list[Event], None]:
        """What has arrived each time. A failure is raised, and closing the iterator cancels the call.

        If its worker dies before beginning it, the call keeps its place in the queue and waits for the next.
        """
        with self.metrics.meter(call) as meter:
            if call.unloads:
                spec = await asyncio.to_thread(self._resolve, call.model, missing)
                meter.name(spec.name)
                await asyncio.to_thread(self.runtime.unload, spec.name, spec.weights)
                return
            lease = None
            for workers in itertools.count(1):
                with ExitStack() as undo:
                    lease = await self._granted(call, missing, meter, undo, lease)
                    call.mark_loaded()
                    if (request := call.request_for(lease.spec)) is None:
                        return
                    inbox: Inbox[Event] = Inbox(stream=call.stream, on_full=undo.close)
                    sink = lease.closing(meter.watching(inbox.put))
                    undo.callback(lease.ready.result().submit(request, sink, stream=call.stream))
                    try:
                        async for events in inbox:
                            yield events
                        return
                    except Error as error:
                        if not gets_another_worker(error, workers):
                            raise

    async def _granted(self, call: Call, missing: str, meter: Meter, undo: ExitStack, earlier: _Lease | None) -> _Lease:
        find = partial(self._find, call, missing)
        spec = await asyncio.to_thread(find)
        meter.name(spec.name)
        while True:
            options = call.load_options(spec)
            lease = self.runtime.lease(spec, options, call.keep_alive_s, as_loaded=call.as_loaded, replacing=earlier)
            undo.callback(lease.close)
            try:
                await asyncio.wrap_future(lease.ready)
                return lease
            except Error:
                spec = await asyncio.to_thread(replacement, lease, find)

    def _load(self, loop: asyncio.AbstractEventLoop, spec: ModelSpec, options: LoadOptions, room: MakeRoom) -> Worker:
        with self.metrics.loading(spec.name):
            return Worker(spec, options, room, loop=loop)

    def _find(self, call: Call, missing: str) -> ModelSpec:
        spec = self._resolve(call.model, missing)
        return with_draft(spec, call.load_options(spec), partial(self._resolve, missing=NOT_PULLED))

    def _resolve(self, name: str, missing: str) -> ModelSpec:
        """Stored names only: a client must not be able to name a path on this machine."""
        try:
            return self.store.resolve(stored_name(self.store, name))
        except NotFoundError:
            raise NotFoundError(missing.format(name)) from None


class Handling(NamedTuple):
    """How a path is answered."""

    method: str
    handler: Callable[..., Awaitable[Json | Stream]]
    """Takes the service, the body, and the parameters of the path as keywords."""
