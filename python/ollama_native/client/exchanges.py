"""Requests that run in this process, cut into steps so that a thread and an event loop can both drive them."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from ollama_native.api.leasing import replacement
from ollama_native.api.models import stored_name
from ollama_native.api.routes import JOB_ROUTES, MODEL_ROUTES, ModelRoute
from ollama_native.client.shared import Shared
from ollama_native.client.transport import Json
from ollama_native.errors import ClosedError, NotFoundError, UnsupportedError
from ollama_native.events import Cancel, Event, Failed, Host, Progress, Report
from ollama_native.progress import terminal_progress
from ollama_native.request import ModelSpec
from ollama_native.runtime.channel import is_last
from ollama_native.runtime.drafts import with_draft
from ollama_native.runtime.jobs import Job
from ollama_native.runtime.leases import Lease
from ollama_native.store.locating import locate
from ollama_native.store.store import Store
from ollama_native.wire.calls import Call
from ollama_native.wire.lists import in_full
from ollama_native.wire.replies import progress_json


@dataclass(frozen=True)
class Step:
    """Work that may block, but that never waits for a model to load or to answer."""

    run: Callable[[], None]


Post: TypeAlias = Callable[[Any], None]


class Exchange(ABC):
    """One request. It posts items to its driver, from any thread.

    Until `finished`, the driver runs each item that is a `Step` and gives every other to `parts`.
    """

    def __init__(self, post: Post, body: Json) -> None:
        self.finished = False
        self._post = post
        self._lock = threading.Lock()
        self._closed = False
        self._undo: list[Cancel] = []
        post(Step(partial(self._begin, body)))

    def parts(self, event: Event | Progress | None) -> list[Json]:
        """What to send for an event, where `None` ends a request that has no events. A failure is raised."""
        if isinstance(event, Failed):
            raise event.error
        self.finished = is_last(event)
        return self._word(event)

    def close(self) -> None:
        """Cancel the request, even while a step runs on another thread."""
        with self._lock:
            self._closed = True
            undo, self._undo = self._undo, []
        for cancel in reversed(undo):
            cancel()

    def _on_close(self, cancel: Cancel) -> None:
        with self._lock:
            self._undo.append(cancel)
        if self._closed:
            self.close()

    @abstractmethod
    def _begin(self, body: Json) -> None: ...

    @abstractmethod
    def _word(self, event: Any) -> list[Json]: ...


class _JobExchange(Exchange):
    def __init__(self, parse: Callable[[Json], Job], post: Post, body: Json) -> None:
        self._parse = parse
        super().__init__(post, body)

    def _begin(self, body: Json) -> None:
        self._on_close(Shared.current().jobs.submit(self._parse(body), self._post))

    def _word(self, event: Progress) -> list[Json]:
        return [progress_json(event)]


class _ModelExchange(Exchange):
    def __init__(self, route: ModelRoute, post: Post, body: Json) -> None:
        self._route = route
        self._events: list[Event] = []
        super().__init__(post, body)

    def _begin(self, body: Json) -> None:
        call = self._call = self._route.parse(body)
        self._format = self._route.format(call)
        spec = self._find()
        if call.unloads:
            Shared.current().runtime.unload(spec.name, spec.weights)
            self._post(None)
        else:
            self._lease(spec)

    def _find(self) -> ModelSpec:
        with terminal_progress() as show:
            return find(self._call, partial(self._report, show))

    def _lease(self, spec: ModelSpec) -> None:
        call, runtime = self._call, Shared.current().runtime
        lease = runtime.lease(spec, call.load_options(spec), call.keep_alive_s, as_loaded=call.as_loaded)
        self._on_close(lease.close)
        lease.ready.add_done_callback(lambda _: self._post(Step(partial(self._submit, lease))))

    def _report(self, show: Report, progress: Progress) -> None:
        """Finding a model reports only when it has to download or convert, which unloading is no reason for."""
        if self._call.unloads:
            raise NotFoundError(self._route.missing.format(self._call.model))
        if self._closed:
            raise ClosedError("the request was cancelled")
        show(progress)

    def _submit(self, lease: Lease[Host]) -> None:
        if lease.ready.exception():
            self._lease(replacement(lease, self._find))
            return
        self._call.mark_loaded()
        if request := self._call.request_for(lease.spec):
            self._on_close(lease.submit(request, self._post))
        else:
            self._post(None)

    def _word(self, event: Event | None) -> list[Json]:
        if event is not None:
            if self._call.stream:
                return list(map(in_full, self._format.chunks(event)))
            self._events.append(event)
        return [in_full(self._format.whole(self._events))] if self.finished else []


def exchange_for(route: str, body: Json, post: Post) -> Exchange:
    """Nothing starts until the first step is run."""
    if route in MODEL_ROUTES:
        return _ModelExchange(MODEL_ROUTES[route], post, body)
    if route in JOB_ROUTES:
        return _JobExchange(JOB_ROUTES[route], post, body)
    raise UnsupportedError(f"{route} cannot run in this process; give the client the host of a server that has it")


def find(call: Call, report: Report) -> ModelSpec:
    """Unlike a server's client, the caller may name a path, or a repository that is not yet pulled."""
    store = Store()

    def named(name: str) -> ModelSpec:
        return locate(stored_name(store, name), store, report)

    spec = named(call.model)
    return spec if call.unloads else with_draft(spec, call.load_options(spec), named)
