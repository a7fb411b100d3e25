"""Time and memory at the usual size and at ten times that."""

import json
import os
import shutil
from collections.abc import Callable, Mapping
from itertools import count, cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks import corpus
from benchmarks.growth.serving import Reply, Server, serving
from ollama_native.store import editing
from ollama_native.store.store import Store

FACTOR = 10
MOST_GROWTH = 15
"""Linear growth, with room for noise. Quadratic growth would be 100."""

_ROUNDS = 3
# Below these, a figure says more about the clock and the allocator than about the request.
_LEAST_SECONDS = 0.005
_LEAST_BYTES = 4_000_000

_serial = count()


class _Cost(NamedTuple):
    seconds: float
    bytes: int


def _messages(server: Server, store: Store, size: int) -> Reply:
    turns = zip(range(size), cycle(("assistant", "user")), cycle(corpus.paragraphs()))
    return server.ask("/api/chat", server.body({"messages": [{"role": r, "content": text} for _, r, text in turns]}))


def _tools(server: Server, store: Store, size: int) -> Reply:
    tools = [_tool(text) for _, text in zip(range(size), cycle(corpus.paragraphs()))]
    return server.ask("/api/chat", server.body({"messages": [{"role": "user", "content": "Hi"}], "tools": tools}))


def _tool(description: str) -> Mapping[str, Any]:
    """Each is new, so that no grammar is remembered."""
    name = f"tool_{next(_serial)}"
    properties = {f"{name}_{kind}": {"type": kind} for kind in ("string", "integer", "boolean")}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def _inputs(server: Server, store: Store, size: int) -> Reply:
    return server.ask("/api/embed", server.body({"input": [str(number) for number in range(size)]}))


def _listing(server: Server, store: Store, size: int) -> Reply:
    _fill(store, size)
    return server.ask("/api/tags")


def _lookup(server: Server, store: Store, size: int) -> Reply:
    _fill(store, size)
    return server.ask_little()


def _fill(store: Store, size: int) -> None:
    for number in range(len(store.list()), size):
        editing.copy(store, "embedder", f"copy{number}")


_Ask = Callable[[Server, Store, int], Reply]
_KINDS: Mapping[str, tuple[str, int, _Ask]] = {
    "messages": ("text", 200, _messages),
    "tools": ("text", 30, _tools),
    "inputs, with the model's own time": ("embedder", 200, _inputs),
    "stored models, listed": ("embedder", 30, _listing),
    "stored models, of which one is asked": ("embedder", 30, _lookup),
}


def run(store: Store, only: str) -> list[str]:
    """Prints a table, and returns the bounds that were broken."""
    print(f"| Usual size | Time | At {FACTOR} times | Extra memory | At {FACTOR} times |\n|---|--:|--:|--:|--:|")
    broken = []
    for name, (model, size, ask) in _KINDS.items():
        if only not in name:
            continue
        with TemporaryDirectory(dir=store.root.parent) as into, serving(own := _linked(store, into), model) as server:
            ask(server, own, 2)  # Imports, and tables that are built once.
            server.reset_peak()
            idle_bytes = server.peak_bytes()
            usual, large = (_cost(server, own, ask, each, idle_bytes) for each in (size, FACTOR * size))
        times = (f"{1000 * cost.seconds:.0f} ms" for cost in (usual, large))
        sizes = (f"{cost.bytes / 1e6:.1f} MB" for cost in (usual, large))
        print(f"| {size} {name} | {' | '.join([*times, *sizes])} |", flush=True)
        if large.seconds > MOST_GROWTH * max(usual.seconds, _LEAST_SECONDS):
            broken.append(f"time grows faster than the number of {name}")
        if large.bytes > MOST_GROWTH * max(usual.bytes, _LEAST_BYTES):
            broken.append(f"memory grows faster than the number of {name}")
    return broken


def _linked(store: Store, folder: str) -> Store:
    """A copy that a row may fill."""
    return Store(shutil.copytree(store.root, Path(folder, "models"), copy_function=os.link))


def _cost(server: Server, store: Store, ask: _Ask, size: int, idle_bytes: int) -> _Cost:
    seconds = min(_own_seconds(ask(server, store, size)) for _ in range(_ROUNDS))
    return _Cost(seconds, server.peak_bytes() - idle_bytes)


def _own_seconds(reply: Reply) -> float:
    """Without the time that the reply says the model took."""
    if reply.status != 200:
        raise SystemExit(f"a request got {reply.status}: {reply.body.decode()}")
    told = json.loads(reply.body)
    return reply.seconds - sum(int(told.get(name, 0)) for name in ("prompt_eval_duration", "eval_duration")) / 1e9
