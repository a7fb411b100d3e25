"""Which models are loaded, and for how long.

A request takes a `Lease` on its model. One thread loads and unloads, so each load sees the memory that the one
before it took, and a lease on a model that is already loaded never waits for that thread.
"""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from ollama_native.errors import ClosedError, Error, NotEnoughMemoryError
from ollama_native.events import Cancel, Event, Host, Sink
from ollama_native.options import LoadOptions
from ollama_native.request import AnyRequest, ModelSpec
from ollama_native.runtime.channel import as_error, is_last
from ollama_native.wire.keep_alive import default_keep_alive_s

H = TypeVar("H", bound=Host)

_LONGEST_WAIT_S = 86400


class _Setup(NamedTuple):
    """Requests share a loaded model only if they agree on this."""

    options: LoadOptions
    versions: tuple[tuple[int, int] | None, ...]
    """Of the weights files, a draft model's too. One outside the store can be written again under the same name."""


@dataclass(eq=False)
class Lease(Generic[H]):
    """One request's claim on a model, which stays loaded until the claim is closed. It is itself a `Host`."""

    spec: ModelSpec
    setup: _Setup
    keep_alive_s: float | None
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


@dataclass
class _Slot(Generic[H]):
    """One set of weights, whether loaded or only asked for."""

    host: H | None = None
    setup: _Setup | None = None
    waiting: list[Lease[H]] = field(default_factory=list)
    running: set[Lease[H]] = field(default_factory=set)
    keep_alive_s: float = 0.0
    idle_since: float = 0.0

    @property
    def idle(self) -> bool:
        return self.host is not None and not self.running

    @property
    def expiry(self) -> float:
        """When to unload. A lease that waits for an idle model wants another setup, so then it is at once."""
        if not self.idle:
            return math.inf
        return -math.inf if self.waiting else self.idle_since + self.keep_alive_s

    def admit(self) -> None:
        """Only from the front of the queue: requests that pass a waiting reload could starve it."""
        while self.host is not None and self.waiting and self.waiting[0].setup == self.setup:
            lease = self.waiting.pop(0)
            self.running.add(lease)
            if lease.keep_alive_s is not None:
                self.keep_alive_s = lease.keep_alive_s
            lease.ready.set_result(self.host)

    def refuse(self, leases: list[Lease[H]], error: Error) -> None:
        self.waiting = [lease for lease in self.waiting if lease not in leases]
        for lease in leases:
            lease.ready.set_exception(as_error(error))

    def take_host(self) -> list[H]:
        host, self.host = self.host, None
        return [] if host is None else [host]


class Runtime(Generic[H]):
    def __init__(self, load: Callable[[ModelSpec, LoadOptions], H]) -> None:
        self._load_host = load
        self._slots: dict[tuple[Path, ...], _Slot[H]] = {}
        self._arrivals = itertools.count()
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="ollama-native-runtime", daemon=True)
        self._thread.start()

    def lease(self, spec: ModelSpec, options: LoadOptions, keep_alive_s: float | None = None) -> Lease[H]:
        """Never blocks. Without `keep_alive_s`, a loaded model keeps the one it has."""
        files = spec.weights + (spec.draft.weights if spec.draft else ())
        setup = _Setup(options, tuple(map(_version, files)))
        with self._changed:
            if self._closed:
                raise ClosedError("shutting down")
            lease = Lease(spec, setup, keep_alive_s, next(self._arrivals), self._release)
            slot = self._slots.setdefault(spec.weights, _Slot())
            slot.waiting.append(lease)
            slot.admit()
            if slot.waiting:
                self._changed.notify()
            return lease

    def unload(self, spec: ModelSpec) -> None:
        """Free an idle model before returning, and a busy one when its requests have finished."""
        with self._changed:
            slot = self._slots.get(spec.weights, _Slot())
            slot.keep_alive_s = 0
            hosts = slot.take_host() if slot.idle else []
        _close(hosts)

    def close(self) -> None:
        """Fail every request and free every model. A load in progress is freed when it ends; `join` waits for that."""
        with self._changed:
            self._closed = True
            hosts = [host for slot in self._slots.values() for host in slot.take_host()]
            for slot in self._slots.values():
                slot.refuse(slot.waiting, ClosedError("shutting down"))
            self._changed.notify()
        _close(hosts)

    def join(self) -> None:
        self._thread.join()

    def _release(self, lease: Lease[H]) -> None:
        with self._changed:
            slot = self._slots.get(lease.spec.weights, _Slot())
            if lease in slot.running:
                slot.running.remove(lease)
                slot.idle_since = time.monotonic()
            elif lease in slot.waiting:
                slot.refuse([lease], ClosedError("the request was cancelled"))
                slot.admit()
            else:
                return
            if not slot.running:
                self._changed.notify()

    def _run(self) -> None:
        while task := self._next_task():
            task()
            del task  # It refers to the models that it closed.

    def _next_task(self) -> Callable[[], None] | None:
        """Wait for something to unload or load, which is then done without the lock."""
        with self._changed:
            while not self._closed:
                now = time.monotonic()
                self._slots = {key: s for key, s in self._slots.items() if s.host is not None or s.waiting}
                slots = self._slots.values()
                if expired := [host for slot in slots if slot.expiry <= now for host in slot.take_host()]:
                    return partial(_close, expired)
                if wanted := [slot.waiting[0] for slot in slots if slot.host is None and slot.waiting]:
                    return partial(self._load, min(wanted, key=lambda lease: lease.arrival))
                self._changed.wait(min([_LONGEST_WAIT_S, *(slot.expiry - now for slot in slots)]))
        return None

    def _load(self, lease: Lease[H]) -> None:
        slot = self._slots[lease.spec.weights]
        try:
            host = self._load_making_room(lease)
        except Exception as cause:
            with self._changed:
                slot.refuse([other for other in slot.waiting if other.setup == lease.setup], as_error(cause))
            return
        with self._changed:
            slot.host, slot.setup, slot.idle_since = host, lease.setup, time.monotonic()
            slot.keep_alive_s = default_keep_alive_s() if lease.keep_alive_s is None else lease.keep_alive_s
            # All who wait for this setup go now, or clients that alternate would cost a reload each.
            slot.waiting.sort(key=lambda other: other.setup != lease.setup)
            slot.admit()
            unwanted = slot.take_host() if self._closed else []
        _close(unwanted)

    def _load_making_room(self, lease: Lease[H]) -> H:
        while True:
            try:
                return self._load_host(lease.spec, lease.setup.options)
            except NotEnoughMemoryError:
                with self._changed:
                    idle = [slot for slot in self._slots.values() if slot.idle]
                    if not idle:
                        raise
                    hosts = min(idle, key=lambda slot: slot.expiry).take_host()
            _close(hosts)


def _version(path: Path) -> tuple[int, int] | None:
    try:
        stat = path.stat()
    except OSError:
        return None  # The load will say what is wrong.
    return stat.st_size, stat.st_mtime_ns


def _close(hosts: list[H]) -> None:
    for host in hosts:
        host.close()
