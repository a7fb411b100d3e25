"""Requests of 32 MB, the largest prompts that are answered, and a large reply."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import zstandard

from benchmarks import corpus
from benchmarks.growth.serving import Server, serving
from ollama_native import limits
from ollama_native.store.store import Store

HUGE_BYTES = 32_000_000
MOST_SECONDS = 5.0
MOST_ANSWERING_SECONDS = 10.0
"""For the largest requests that are answered, whose time is that of llama.cpp's tokenizer or of the model."""
MOST_BYTES = 300_000_000
CAP_BYTES = 2 * MOST_BYTES
"""It also counts what is reserved and never touched, such as the stacks of threads."""
LONGEST_WAIT_S = 1.0

_PAUSE_S = 0.02
_TURNS = 4000
_VECTORS = 2000
# Room for what a template adds.
_ANSWERED_BYTES = limits.PROMPT.default - 64 * _TURNS

_Fields = Callable[[str], Mapping[str, Any]]


class _Case(NamedTuple):
    model: str
    name: str
    path: str
    body: Callable[[Server], bytes]


def _one_turn(text: str) -> Mapping[str, Any]:
    return {"messages": [{"role": "user", "content": text}]}


def _turns(text: str) -> Mapping[str, Any]:
    step = -(-len(text) // _TURNS)
    parts = (text[at : at + step] for at in range(0, len(text), step))
    turns = [{"role": ("user", "assistant")[index % 2], "content": part} for index, part in enumerate(parts)]
    return {"messages": [*turns, {"role": "user", "content": "Go on."}]}


_ROUTES: Mapping[str, tuple[str, str, _Fields]] = {
    "generate": ("text", "/api/generate", lambda text: {"prompt": text}),
    "chat of 1 message": ("text", "/api/chat", _one_turn),
    f"chat of {_TURNS:,} messages": ("text", "/api/chat", _turns),
    "OpenAI chat": ("text", "/v1/chat/completions", _one_turn),
    "Responses": ("text", "/v1/responses", lambda text: {"input": text}),
    "Anthropic": ("text", "/v1/messages", lambda text: {**_one_turn(text), "max_tokens": 1}),
    "embed": ("embedder", "/api/embed", lambda text: {"input": text}),
    "rerank": ("reranker", "/api/rerank", lambda text: {"query": "Why?", "documents": [text]}),
}
_PROSE = " ".join(corpus.paragraphs(plain=True))
_TEXTS = {
    "prose": _PROSE,
    "one word": "abracadabra",
    "spaces": " ",
    "non-ASCII": "Größe, размер, 大小と長さ。",
    # Python then keeps four bytes for each character.
    "prose with emoji": f"{_PROSE[:500]}🙂",
}


def run(store: Store, only: str) -> list[str]:
    """Prints a table, and returns the bounds that were broken."""
    print("| Request | Status | Time | Extra memory | Longest wait of another client |")
    print("|---|---|--:|--:|--:|")
    broken = []
    cases = sorted((case for case in _cases() if only in case.name), key=lambda case: case.model, reverse=True)
    for model, group in groupby(cases, key=lambda case: case.model):
        with serving(store, model) as server:
            server.cap(CAP_BYTES)
            server.reset_peak()
            # Once for all cases, so that what one leaves behind counts against the next.
            idle_bytes = server.peak_bytes()
            broken += [fault for case in group for fault in _measure(server, case, idle_bytes)]
    print()
    return broken


def _cases() -> Iterator[_Case]:
    for route, (model, path, fields) in _ROUTES.items():
        # Once a request is translated, its dialect makes no difference.
        for size in (HUGE_BYTES, _ANSWERED_BYTES) if path.startswith("/api/") else (HUGE_BYTES,):
            for kind, unit in _TEXTS.items():
                yield _Case(model, f"{route}, {size / 1e6:.0f} MB, {kind}", path, partial(_prompt, fields, unit, size))
    yield _Case("embedder", f"{_VECTORS:,} vectors", "/api/embed", lambda it: it.body({"input": ["a"] * _VECTORS}))
    yield _Case("text", "generate, 32 MB, prose with an escaped emoji", "/api/generate", _escaped)
    for field, item in (("format", "[]"), ("context", "0"), ("images", '""'), ("messages", "{}")):
        path = "/api/chat" if field == "messages" else "/api/generate"
        yield _Case("text", f"32 MB of `{item},` in {field}", path, partial(_items, field, item, HUGE_BYTES))
    most = 3 * (limits.JSON_VALUES.default // 2 - 100)
    yield _Case("text", "as many `[],` as are decoded", "/api/generate", partial(_items, "unknown", "[]", most))
    turns = partial(_items, "input", '{"role":"user","content":""}', 29 * (limits.JSON_VALUES.default // 5 - 100))
    yield _Case("text", "as many messages as are decoded", "/v1/responses", turns)
    for size in (HUGE_BYTES, 4 * HUGE_BYTES):
        yield _Case("text", f"zstd that unpacks to {size // 10**6} MB", "/v1/responses", partial(_packed, size))


def _prompt(fields: _Fields, unit: str, size: int, server: Server) -> bytes:
    return server.body(fields(unit * (size // len(unit.encode()))))


def _escaped(server: Server) -> bytes:
    return server.body({"prompt": "a" * HUGE_BYTES + "🙂"}).replace("🙂".encode(), rb"\ud83d\ude42")


def _items(field: str, item: str, size: int, server: Server) -> bytes:
    listed = ",".join([item] * (size // (len(item) + 1)))
    return server.body({"prompt": "Hi", field: None}).replace(b"null", f"[{listed}]".encode())


def _packed(size: int, server: Server) -> bytes:
    return zstandard.compress(server.body({"input": "a" * size}))


def _measure(server: Server, case: _Case, idle_bytes: int) -> list[str]:
    body, ended = case.body(server), threading.Event()
    server.reset_peak()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(_longest_wait, server, ended)
        try:
            reply = server.ask(case.path, body)
        finally:
            ended.set()
    extra_bytes, wait_s = server.peak_bytes() - idle_bytes, waiting.result()
    figures = f"{reply.seconds:.2f} s", f"{extra_bytes / 1e6:.0f} MB", f"{wait_s:.2f} s"
    print(f"| {case.name} | {reply.status} | {' | '.join(figures)} |", flush=True)
    faults = {
        f"took {figures[0]}": reply.seconds > (MOST_ANSWERING_SECONDS if reply.status == 200 else MOST_SECONDS),
        f"took {figures[1]}": extra_bytes > MOST_BYTES,
        f"kept another client waiting for {figures[2]}": wait_s > LONGEST_WAIT_S,
        f"got {reply.status}: {reply.body[:200]!r}": reply.status not in (200, 400, 413),
    }
    return [f"{case.name} {fault}" for fault, happened in faults.items() if happened]


def _longest_wait(server: Server, ended: threading.Event) -> float:
    """Infinite if a request failed."""
    longest = 0.0
    while True:
        reply = server.ask_little()
        longest = max(longest, reply.seconds if reply.status == 200 else float("inf"))
        if ended.wait(_PAUSE_S):
            return longest
