"""Which models are loaded, and for how long.

A request takes a `Lease` on its model. One thread loads and unloads, in order of arrival, so each load sees the memory
that the one before it took, and a lease on a model that is already loaded never waits for that thread.
"""

from __future__ import annotations

import bisect
import itertools
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from ollama_native import limits, machine, settings
from ollama_native.errors import BusyError, ClosedError, WorkerError, as_error
from ollama_native.estimate import CPU, Claims, Estimate, MakeRoom
from ollama_native.events import Host
from ollama_native.options import LoadOptions
from ollama_native.request import ModelSpec
from ollama_native.runtime.crashes import Crashes
from ollama_native.runtime.room import Allowance, Offers, Tenant
from ollama_native.runtime.slots import Lease, Setup, Slot
from ollama_native.wire.keep_alive import default_keep_alive_s

__all__ = ["Lease", "Resident", "Runtime"]

H = TypeVar("H", bound=Host)

_LONGEST_WAIT_S = 86400


@dataclass(frozen=True)
class Resident:
    """A loaded model, as its users see it."""

    spec: ModelSpec
    """Of the latest request."""
    size_bytes: int
    vram_bytes: int
    num_ctx: int
    expires_in_s: float
    """For a busy model, as if it went idle now. Infinity is for ever."""


class _AbandonedError(Exception):
    """No request waits for the model that is being loaded any more."""


class Runtime(Generic[H]):
    def __init__(self, load: Callable[[ModelSpec, LoadOptions, MakeRoom], H]) -> None:
        """`load` calls its last argument, on its own thread, before it takes any memory."""
        self._load_host = load
        self._slots: dict[tuple[Path, ...], Slot[H]] = {}
        self._crashes: Crashes[tuple[Path, ...]] = Crashes()
        self._arrivals = itertools.count()
        self._changed = threading.Condition()
        # A dry run measures what is free, which says nothing if a model is being unloaded meanwhile.
        self._measuring = threading.Lock()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="ollama-native-runtime", daemon=True)
        self._thread.start()

    def lease(
        self,
        spec: ModelSpec,
        options: LoadOptions,
        keep_alive_s: float | None = None,
        *,
        as_loaded: bool = False,
        replacing: Lease[H] | None = None,
    ) -> Lease[H]:
        """Never blocks, and raises `BusyError` if the queue is full.

        Without `keep_alive_s`, a loaded model keeps the one it has. With `as_loaded`, any model that has these weights
        will do, whatever its options, adapters and draft. A lease that is `replacing` a closed one takes its place in
        the queue, however full that is.
        """
        setup = Setup.of(spec, options)
        with self._changed:
            if self._closed:
                raise ClosedError("shutting down")
            slot = self._slots.setdefault(spec.weights, Slot(spec, setup))
            if not replacing:
                self._check_queue(slot)
            self._dismiss_replaced(spec)
            arrival = replacing.arrival if replacing else next(self._arrivals)
            lease = Lease(spec, setup, keep_alive_s, as_loaded, arrival, self._release)
            bisect.insort(slot.waiting, lease, key=lambda each: each.arrival)
            slot.admit()
            if slot.waiting:
                self._changed.notify()
            return lease

    def loaded(self) -> list[Resident]:
        """The latest to expire first. A model that has died or is due to be unloaded is left out."""
        with self._changed:
            now = time.monotonic()
            residents = [
                _resident(slot, tenant.estimate, now) for tenant, slot in self._tenants().items() if slot.expiry > now
            ]
        return sorted(residents, key=lambda resident: (-resident.expires_in_s, resident.spec.name))

    def unload(self, name: str, weights: tuple[Path, ...] = ()) -> None:
        """Free the model that has these weights, and any that was last asked for by this name.

        One that is busy or loading goes when its requests have finished. An idle one goes before this returns, or
        right after another's dry run or unloading, which this does not wait for.
        """
        with ExitStack() as measuring:
            at_once = self._measuring.acquire(blocking=False)
            if at_once:
                measuring.callback(self._measuring.release)
            with self._changed:
                slots = [slot for key, slot in self._slots.items() if key == weights or slot.spec.name == name]
                for slot in slots:
                    slot.dismiss()
                hosts = [host for slot in slots if at_once and slot.idle for host in slot.take_host()]
                self._changed.notify()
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

    def _check_queue(self, wanted: Slot[H]) -> None:
        """A request is queued if its model has more than it can advance at once, whether or not it is loaded yet."""
        parallel = settings.num_parallel()
        beyond = {slot: len(slot.running) + len(slot.waiting) - parallel for slot in self._slots.values()}
        if beyond[wanted] >= 0 and sum(max(0, count) for count in beyond.values()) >= limits.QUEUE.value():
            # Ollama's words come first, as clients look for them.
            raise BusyError(f"server busy, please try again. maximum pending requests exceeded; {limits.QUEUE.advice}")

    def _dismiss_replaced(self, spec: ModelSpec) -> None:
        """A pull or a create has given the name other weights, and no request could reach the old ones to stop them."""
        for weights, slot in self._slots.items():
            if slot.spec.name == spec.name and weights != spec.weights:
                slot.dismiss()
                self._changed.notify()

    def _release(self, lease: Lease[H]) -> None:
        with self._changed:
            slot = self._slots.get(lease.spec.weights)
            if slot and lease in slot.running:
                slot.running.remove(lease)
                slot.idle_since = time.monotonic()
            elif slot and lease in slot.waiting:
                slot.refuse([lease], ClosedError("the request was cancelled"))
            else:
                return
            slot.admit()
            if not slot.running:
                self._changed.notify()

    def _tenants(self) -> dict[Tenant[H], Slot[H]]:
        """Those that live, in the order in which they give way: idle ones first, then by keep-alive and name."""
        slots = sorted(self._slots.values(), key=lambda slot: (not slot.idle, slot.keep_alive_s, slot.spec.name))
        return {slot.tenant: slot for slot in slots if slot.tenant and slot.tenant.alive}

    def _run(self) -> None:
        while task := self._next_task():
            task()
            del task  # It refers to the models that it closed.

    def _next_task(self) -> Callable[[], None] | None:
        """Wait for something to unload or load, which is then done without the lock."""
        with self._changed:
            while not self._closed:
                self._slots = {key: slot for key, slot in self._slots.items() if slot.tenant or slot.waiting}
                if expired := self._take_expired():
                    return partial(_close, expired)
                pauses_s = {slot: self._crashes.pause_s(key) for key, slot in self._slots.items() if not slot.tenant}
                if wanted := [slot for slot, pause_s in pauses_s.items() if not pause_s]:
                    slot = min(wanted, key=lambda slot: slot.waiting[0].arrival)
                    return partial(self._load, slot, slot.begin_load(default_keep_alive_s()))
                self._await_change(*pauses_s.values())
        return None

    def _take_expired(self) -> list[H]:
        now = time.monotonic()
        expired = {weights: slot for weights, slot in self._slots.items() if slot.expiry <= now}
        for weights, slot in expired.items():
            if slot.tenant and not slot.tenant.alive:
                self._crashes.record(weights, slot.spec.name, slot.tenant.crash)
        return [host for slot in expired.values() for host in slot.take_host()]

    def _await_change(self, *timeouts_s: float) -> None:
        now = time.monotonic()
        expiries_s = [slot.expiry - now for slot in self._slots.values()]
        self._changed.wait(max(0, min([_LONGEST_WAIT_S, *timeouts_s, *expiries_s])))

    def _load(self, slot: Slot[H], lease: Lease[H]) -> None:
        try:
            tenant = self._new_tenant(slot, lease)
        except _AbandonedError:
            return
        except Exception as cause:
            with self._changed:
                if isinstance(cause, WorkerError):
                    self._crashes.record(lease.spec.weights, lease.spec.name, cause)
                slot.refuse([other for other in slot.waiting if other.setup == lease.setup], as_error(cause))
            return
        with self._changed:
            slot.move_in(tenant)
            unwanted = slot.take_host() if self._closed else []
        _close(unwanted)

    def _new_tenant(self, slot: Slot[H], lease: Lease[H]) -> Tenant[H]:
        granted: list[tuple[Estimate, int]] = []
        offers = Offers()

        def make_room(estimate: Estimate) -> Claims | None:
            with self._changed:
                tenants = list(self._tenants())
                clearing = Allowance.to_look_again(estimate, tenants)
                if not clearing and (claims := offers.to(estimate, tenants)) is not None:
                    return claims
                allowance = clearing or Allowance.beside(estimate, tenants)
            dry_run.close()
            while hosts := self._next_evicted(allowance, slot, lease.setup):
                _close(hosts)
            # Room that `unload` is making on another thread is not free until it has finished.
            dry_run.enter_context(self._measuring)
            if clearing:
                return []
            dry_run.close()
            if allowance.in_doubt:
                estimate.check({CPU: machine.available_memory()})
            granted.append((estimate, machine.private_memory()))
            return None

        with ExitStack() as dry_run:
            dry_run.enter_context(self._measuring)
            host = self._load_host(lease.spec, lease.setup.options, make_room)
        return Tenant(host, *granted[-1])

    def _next_evicted(self, allowance: Allowance, wanted: Slot[H], setup: Setup) -> list[H]:
        """Hosts to close, or none once there is room. Busy models that are in the way are left to finish."""
        with self._changed:
            while True:
                tenants = self._tenants()
                going = [tenants[tenant] for tenant in allowance.excess(tenants)]
                if self._closed or (going and not any(lease.setup == setup for lease in wanted.waiting)):
                    self._mark_leaving([])
                    raise _AbandonedError
                self._mark_leaving(going)
                if expired := self._take_expired():
                    return expired
                # Idle ones stay until the last busy one is done, in case the load is abandoned.
                if all(slot.idle for slot in going):
                    return [host for slot in going for host in slot.take_host()]
                self._await_change()

    def _mark_leaving(self, going: list[Slot[H]]) -> None:
        for slot in self._slots.values():
            slot.leaving = slot in going
            slot.admit()


def _resident(slot: Slot[H], estimate: Estimate, now: float) -> Resident:
    expires_in_s = slot.keep_alive_s if slot.running else slot.expiry - now
    return Resident(slot.spec, estimate.size_bytes, estimate.vram_bytes, estimate.num_ctx, expires_in_s)


def _close(hosts: list[H]) -> None:
    for host in hosts:
        host.close()
