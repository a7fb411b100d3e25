"""Holds the conversations with real replicas on two local nodes, and counts the tokens that the replies report."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import httpx
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.cluster.nodes import ROOT, free_port, local_nodes
from benchmarks.cluster.talks import TURNS, question, system_prompt
from ollama_native.cluster.config import Config, Served
from ollama_native.store.locating import locate
from ollama_native.store.store import Store

MODEL = "hf.co/HuggingFaceTB/SmolLM2-135M-Instruct"
REPLICAS = 4
_CLIENTS = 4
_OPTIONS = {"temperature": 0, "num_predict": 24}


class Count(NamedTuple):
    routing: str
    prompt_tokens: int
    computed_tokens: int
    requests: list[int]
    """Of each replica."""


def measure(conversations: int) -> Iterator[Count]:
    store = Store(ROOT / "build" / "test-store")
    locate(MODEL, store)
    for name in [name for name in os.environ if name.startswith("OLLAMA_")]:
        del os.environ[name]
    with local_nodes([{"OLLAMA_MODELS": str(store.root)}] * 2, cpus=REPLICAS // 2):
        from ray import serve

        from benchmarks.cluster.at_random import RandomRouter
        from ollama_native.cluster.application import build
        from ollama_native.cluster.router import AffinityRouter

        config = Config((Served(MODEL, 1, fewest=REPLICAS, most=REPLICAS, options={"num_ctx": 8192}),))
        serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": (port := free_port())})
        for routing, router in ("affinity", AffinityRouter), ("random", RandomRouter):
            serve.run(build(config, router), name=routing)  # New replicas, with nothing cached.
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as http:
                yield Count(routing, *_converse(http, conversations), _requests(http))
            serve.delete(routing)
        serve.shutdown()


def _converse(http: httpx.Client, conversations: int) -> tuple[int, int]:
    """Turn by turn, so that all conversations are open at once, as a team's are."""
    histories = [[{"role": "system", "content": system_prompt(0)}] for _ in range(conversations)]

    def take(turn: int, number: int) -> tuple[int, int]:
        messages = histories[number]
        messages.append({"role": "user", "content": question(number, turn)})
        body = {"model": MODEL, "messages": messages, "stream": False, "options": _OPTIONS}
        reply = http.post("/api/chat", json=body).raise_for_status().json()
        messages.append(reply["message"])
        return reply["prompt_eval_count"], reply.get("prompt_eval_cached_count", 0)

    with ThreadPoolExecutor(_CLIENTS) as clients:
        counts = [count for turn in range(TURNS) for count in clients.map(partial(take, turn), range(conversations))]
    return sum(prompt for prompt, _ in counts), sum(prompt - cached for prompt, cached in counts)


def _requests(http: httpx.Client) -> list[int]:
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sorted(int(each.value) for each in samples if each.name == "ollama_native_request_duration_seconds_count")
