"""Runs calls and jobs in child processes, for handlers on the event loop."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import ExitStack, aclosing
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from ollama_native.api.models import stored_name
from ollama_native.api.routes import NOT_PULLED
from ollama_native.errors import ClosedError, ModelFileError, NotFoundError
from ollama_native.events import Event, Failed, Progress
from ollama_native.request import ModelSpec
from ollama_native.runtime.channel import is_last
from ollama_native.runtime.drafts import with_draft
from ollama_native.runtime.jobs import Job, Jobs
from ollama_native.runtime.leases import Lease, Runtime
from ollama_native.runtime.process import ChildProcess
from ollama_native.runtime.worker import Worker
from ollama_native.server.endpoint import BrokenStreamError, Ending, Stream
from ollama_native.store.store import Store
from ollama_native.wire.calls import Call
from ollama_native.wire.replies import Format, Json

_Item = TypeVar("_Item")


class _Inbox(Generic[_Item]):
    """Takes a request's events on any thread, and hands them to one task."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._items: list[_Item | Failed] = []
        self._arrived = asyncio.Event()

    def put(self, item: _Item | Failed) -> None:
        if threading.get_ident() == self._thread:
            self._items.append(item)
            self._arrived.set()
        else:
            self._loop.call_soon_threadsafe(self.put, item)

    async def __aiter__(self) -> AsyncIterator[list[_Item]]:
        """All that has arrived each time, up to the last event. A failure is raised after the events before it."""
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            items, self._items = self._items, []
            if events := [item for item in items if not isinstance(item, Failed)]:
                yield events
            if isinstance(items[-1], Failed):
                raise items[-1].error
            if is_last(items[-1]):
                return


class Service:
    def __init__(self) -> None:
        self.store = Store()
        self.runtime = Runtime(partial(Worker, loop=asyncio.get_running_loop()))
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
        inbox: _Inbox[Progress] = _Inbox()
        process = ChildProcess(Jobs, asyncio.get_running_loop())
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
        """All that has arrived each time. A failure is raised, and closing the iterator cancels the call."""
        if call.unloads:
            spec = await asyncio.to_thread(self._resolve, call.model, missing)
            await asyncio.to_thread(self.runtime.unload, spec.name, spec.weights)
            return
        with ExitStack() as leases:
            lease = await self._granted(call, missing, leases)
            call.mark_loaded()
            request = call.request_for(lease.spec)
            if request is None:
                return
            inbox: _Inbox[Event] = _Inbox()
            cancel = lease.ready.result().submit(request, lease.closing(inbox.put), stream=call.stream)
            try:
                async for events in inbox:
                    yield events
            finally:
                cancel()

    async def _granted(self, call: Call, missing: str, leases: ExitStack) -> Lease[Worker]:
        """A model that is replaced or deleted while the request waits for its load is looked up again."""
        spec = await asyncio.to_thread(self._find, call, missing)
        while True:
            lease = self.runtime.lease(spec, call.load_options(spec), call.keep_alive_s, as_loaded=call.as_loaded)
            leases.callback(lease.close)
            try:
                await asyncio.wrap_future(lease.ready)
                return lease
            except (ModelFileError, NotFoundError):
                spec = await asyncio.to_thread(self._find, call, missing)
                if spec == lease.spec:
                    raise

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
