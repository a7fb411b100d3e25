"""Which replica gets a request: the one that has most of its prompt, among those that are not overloaded."""

import hashlib
import math
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ollama_native.cluster.trail import Mark, Trail

MOST_MARKS = 200_000
"""About 40 MB, or some thousands of conversations."""
_WORTH_FOLLOWING_BYTES = 200
"""A shorter prefix, such as "You are a helpful assistant", is as quickly read again."""
_WINDOW = 32
"""Shares are counted over so many requests for each replica."""
_SLACK = 1.25


@dataclass(eq=False)
class _Load:
    seed: int
    running: set["Ticket"] = field(default_factory=set)
    recent: int = 0


class Ticket:
    """One request's place on a replica. Its sender closes it, on any thread, however the request ends."""

    def __init__(self, trail: Trail) -> None:
        self.trail = trail
        self.replica: str | None = None
        self.attempts = 0
        """How often in a row that replica has been offered the request."""
        self.waited_ns = 0
        self._made_ns = time.perf_counter_ns()
        self._load: _Load | None = None
        self._closed = False
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        """It travels with the request, and the replica needs only this."""
        return {"waited_ns": time.perf_counter_ns() - self._made_ns}

    def close(self) -> None:
        self._closed = True
        self.move(None, None)

    def move(self, replica: str | None, load: _Load | None) -> None:
        with self._lock:
            if self._load:
                self._load.running.discard(self)
            self.replica, self._load, self.attempts = replica, load, 0
            if load and not self._closed:
                load.running.add(self)


class Affinity:
    """What one gateway remembers of one model's replicas. It is never told what they have evicted."""

    def __init__(self, parallel: int) -> None:
        self._parallel = parallel
        self._loads: dict[str, _Load] = {}
        self._recent: deque[_Load] = deque()
        self._holders: OrderedDict[Mark, tuple[str, ...]] = OrderedDict()
        self._ends: set[Mark] = set()

    def assign(self, ticket: Ticket, replicas: Sequence[str], avoiding: str | None = None) -> str | None:
        """`None` while all are full. The request then waits for the first with room, which may be a new one."""
        ticket.move(None, None)
        self._loads = {replica: self._loads.get(replica) or _Load(_seed(replica)) for replica in replicas}
        free = [name for name, load in self._loads.items() if len(load.running) < self._parallel]
        if not (free := [name for name in free if name != avoiding] or free):
            return None
        replica = self._choose(ticket.trail, free)
        ticket.move(replica, self._loads[replica])
        self._remember(ticket.trail, replica)
        return replica

    def _choose(self, trail: Trail, free: list[str]) -> str:
        loads = self._loads
        if not trail.marks:
            return min(free, key=lambda name: (len(loads[name].running), loads[name].recent))
        # A prompt that goes on from the end of another is a conversation's next turn. One that only shares a
        # beginning is a new conversation, and those are what balances the load.
        continues = any(mark in self._ends for mark in trail.marks[:-1])
        held = {
            replica: mark.size_bytes
            for mark in trail.marks
            if continues or mark.size_bytes >= _WORTH_FOLLOWING_BYTES
            for replica in self._holders.get(mark, ())
        }
        # Ties go to an idle replica, and then by a hash of the opening, on which all gateways agree. An opening that
        # has been seen before may be an example that every prompt has.
        lot = trail.marks[-1] if trail.opening in self._holders else trail.opening
        return max(
            self._within_bounds(free, continues),
            key=lambda name: (held.get(name, 0), not loads[name].running, hash((lot, loads[name].seed))),
        )

    def _within_bounds(self, free: list[str], continues: bool) -> list[str]:
        loads = self._loads
        mean = (1 + sum(len(load.running) for load in loads.values())) / len(loads)
        # Moving a conversation costs its whole history, so it puts up with a busier replica. A new one shares none
        # while there is a replica for each request.
        most_running = 2 * mean + 3 if continues else math.ceil(_SLACK * mean) if mean > 1 else 1
        calm = [name for name in free if len(loads[name].running) < most_running] or free
        if continues:
            return calm
        # Requests that come one after another never look like load, yet would crowd each other out of one cache.
        share = sum(load.recent for load in loads.values()) / len(loads)
        starved = [name for name in calm if loads[name].recent + 1 < share / 2]
        return starved or [name for name in calm if loads[name].recent < _SLACK * share + 2] or calm

    def _remember(self, trail: Trail, replica: str) -> None:
        self._loads[replica].recent += 1
        self._recent.append(self._loads[replica])
        while len(self._recent) > _WINDOW * len(self._loads):
            self._recent.popleft().recent -= 1
        self._ends.update(trail.marks[-1:])
        for mark in trail.marks:
            holders = self._holders.pop(mark, ())
            if replica not in holders:
                holders = (*(holder for holder in holders if holder in self._loads), replica)
            self._holders[mark] = holders
        while len(self._holders) > MOST_MARKS:
            self._ends.discard(self._holders.popitem(last=False)[0])


def _seed(replica: str) -> int:
    """Python's own hash of a text differs between processes, but that of numbers does not."""
    return int.from_bytes(hashlib.sha256(replica.encode()).digest()[:7], "big")
