"""One set of weights: the model that is loaded from them, and the requests that use it or wait for it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from ollama_native.errors import Error, as_error
from ollama_native.events import Cancel, Event, Host, Sink
from ollama_native.options import LoadOptions
from ollama_native.request import AnyRequest, ModelSpec
from ollama_native.runtime.channel import is_last
from ollama_native.runtime.room import Tenant

H = TypeVar("H", bound=Host)


class _Version(NamedTuple):
    """Of a file. One outside the store can be written again under the same name."""

    path: Path
    size: int = 0
    modified_ns: int = 0


class Setup(NamedTuple):
    """Requests share a loaded model only if they agree on this."""

    options: LoadOptions
    weights: tuple[_Version, ...]
    adapters: tuple[_Version, ...]
    projectors: tuple[_Version, ...]
    draft: tuple[_Version, ...]

    @classmethod
    def of(cls, spec: ModelSpec, options: LoadOptions) -> Setup:
        draft = spec.draft.weights + spec.draft.adapters if spec.draft else ()
        return cls(options, *map(_versions, (spec.weights, spec.adapters, spec.projectors, draft)))


@dataclass(eq=False)
class Lease(Generic[H]):
    """One request's claim on a model, which stays loaded until the claim is closed. It is itself a `Host`."""

    spec: ModelSpec
    setup: Setup
    keep_alive_s: float | None
    as_loaded: bool
    arrival: int
    _release: Callable[[Lease[H]], None]
    ready: Future[H] = field(default_factory=Future)

    def __post_init__(self) -> None:
        self.ready.set_running_or_notify_cancel()  # `close` is the one way to withdraw.

    def submit(self, request: AnyRequest, sink: Sink) -> Cancel:
        return self.ready.result().submit(request, self.closing(sink))

    def closing(self, sink: Sink) -> Sink:
        """Close with the last event, so that a reader who is slow or has stopped does not hold up a reload."""

        def deliver(event: Event) -> None:
            if is_last(event):
                self.close()
            sink(event)

        return deliver

    def close(self) -> None:
        """May be called at any time, on any thread and more than once."""
        self._release(self)


@dataclass(eq=False)
class Slot(Generic[H]):
    spec: ModelSpec
    """Of the latest request."""
    setup: Setup
    tenant: Tenant[H] | None = None
    waiting: list[Lease[H]] = field(default_factory=list)
    running: set[Lease[H]] = field(default_factory=set)
    keep_alive_s: float = 0.0
    idle_since: float = 0.0
    leaving: bool = False
    """Another model waits for its room, so it takes no more requests."""

    @property
    def idle(self) -> bool:
        return self.tenant is not None and not self.running

    @property
    def expiry(self) -> float:
        """When to unload. That is at once if the model has died, or if a request waits for another setup."""
        if self.tenant is None or self.running:
            return math.inf
        if not self.tenant.alive or (self.waiting and not self._serves(self.waiting[0])):
            return -math.inf
        return self.idle_since + self.keep_alive_s

    def begin_load(self, default_keep_alive_s: float) -> Lease[H]:
        """Take on the setup of the first request that cares which it gets, and return that request."""
        lease = next((lease for lease in self.waiting if not lease.as_loaded), self.waiting[0])
        self.spec, self.setup = lease.spec, lease.setup
        self.keep_alive_s = default_keep_alive_s if lease.keep_alive_s is None else lease.keep_alive_s
        return lease

    def move_in(self, tenant: Tenant[H]) -> None:
        self.tenant, self.idle_since = tenant, time.monotonic()
        # All who wait for this setup go now, or clients that alternate would cost a reload each.
        self.waiting.sort(key=lambda other: not self._serves(other))
        self.admit(just_loaded=True)

    def admit(self, *, just_loaded: bool = False) -> None:
        """Only from the front of the queue: requests that pass a waiting reload could starve it."""
        tenant = self.tenant
        # One that dies as it loads must fail its requests, and not be loaded for them over and over.
        if tenant is None or self.leaving or not (just_loaded or tenant.alive):
            return
        while self.waiting and self._serves(self.waiting[0]):
            lease = self.waiting.pop(0)
            self.running.add(lease)
            if not lease.as_loaded:
                self.spec = lease.spec
            if lease.keep_alive_s is not None:
                self.keep_alive_s = lease.keep_alive_s
            lease.ready.set_result(tenant.host)

    def refuse(self, leases: list[Lease[H]], error: Error) -> None:
        self.waiting = [lease for lease in self.waiting if lease not in leases]
        for lease in leases:
            lease.ready.set_exception(as_error(error))

    def dismiss(self) -> None:
        """Unload after the requests that have arrived so far, whatever keep-alive they asked for."""
        self.keep_alive_s = 0
        for lease in self.waiting:
            lease.keep_alive_s = 0

    def take_host(self) -> list[H]:
        tenant, self.tenant, self.leaving = self.tenant, None, False
        return [] if tenant is None else [tenant.host]

    def _serves(self, lease: Lease[H]) -> bool:
        wanted, loaded = lease.setup, self.setup
        if lease.as_loaded:
            return wanted.weights == loaded.weights
        # Values of num_ctx that come to the same window are no reason to reload.
        if self.tenant and self.tenant.estimate.window.tokens(wanted.options.num_ctx) == self.tenant.estimate.num_ctx:
            wanted = wanted._replace(options=replace(wanted.options, num_ctx=loaded.options.num_ctx))
        return wanted == loaded


def _versions(paths: tuple[Path, ...]) -> tuple[_Version, ...]:
    return tuple(map(_version, paths))


def _version(path: Path) -> _Version:
    try:
        stat = path.stat()
    except OSError:
        return _Version(path)  # The load will say what is wrong.
    return _Version(path, stat.st_size, stat.st_mtime_ns)
