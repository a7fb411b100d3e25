"""Compares the memory estimate with the measured peak of a worker whose cache is full.

    python -m benchmarks.estimate                         # the test models
    python -m benchmarks.estimate MODEL --num-ctx 2048 8192 [--store FOLDER]

Exits with status 1 if an estimate is further from its peak than 10% plus 100 MB.
"""

import argparse
import random
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from benchmarks.images import picture
from ollama_native import settings
from ollama_native.estimate import Estimate
from ollama_native.events import Answer, Done, Embedded, Event, Host, Ranked
from ollama_native.options import LoadOptions
from ollama_native.request import AnyRequest, EmbedRequest, ModelInfo, ModelSpec, Question, Request, RerankRequest
from ollama_native.runtime.worker import Worker
from ollama_native.store.locating import locate
from ollama_native.store.store import Store
from ollama_native.streams import drain, events

TEST_MODELS = {
    "hf.co/HuggingFaceTB/SmolLM2-135M-Instruct": [1024, 4096],
    "hf.co/sentence-transformers/all-MiniLM-L6-v2": [512],
}
_WORDS = "river stone engine window garden letter market winter signal bridge".split()  # noqa: SIM905
_REPLY_TOKENS = 8


@dataclass(frozen=True)
class Comparison:
    estimate: Estimate
    peak_bytes: int

    @property
    def estimated_bytes(self) -> int:
        return sum(need.total for need in self.estimate.needs.values())

    @property
    def close_enough(self) -> bool:
        return abs(self.estimated_bytes - self.peak_bytes) <= 0.1 * self.peak_bytes + 100e6

    def __str__(self) -> str:
        error = self.estimated_bytes / self.peak_bytes - 1
        return (
            f"| {self.estimate.name} | {self.estimate.num_ctx} | {self.estimated_bytes / 1e6:.0f} "
            f"| {self.peak_bytes / 1e6:.0f} | {error:+.1%} | {'yes' if self.close_enough else 'NO'} |"
        )


def compare(spec: ModelSpec, options: LoadOptions) -> Comparison:
    estimates: list[Estimate] = []

    def make_room(estimate: Estimate) -> None:
        estimate.check()
        estimates.append(estimate)

    with closing(Worker(spec, options, make_room)) as worker:
        (info,) = events(worker, Question("info"))
        assert isinstance(info, Answer)
        peak = max(_peak_after(worker, requests) for requests in _workload(info.value, bool(spec.projectors)))
    return Comparison(estimates[0], peak)


def _workload(info: ModelInfo, sees: bool) -> Iterator[list[AnyRequest]]:
    """Rounds of requests that fill every sequence, the largest batch, the whole cache and then the image encoder."""
    short = tuple(_text(seed, 4) for seed in range(64))
    if info.is_reranker:
        yield [RerankRequest(short[0], (*short, _text(0, info.num_ctx)))]
    elif info.is_embedding:
        yield [EmbedRequest((*short, _text(0, info.num_ctx)))]
    else:
        options = {"num_predict": _REPLY_TOKENS, "seed": 0}
        yield [Request(text, raw=True, options=options) for text in short[: settings.num_parallel()]]
        # Of a prompt that is too long, half a window stays, and with `num_keep` all but the room for the reply.
        options["num_keep"] = info.num_ctx - 4 * _REPLY_TOKENS
        windows = range(settings.num_parallel(1))
        yield [Request(_text(seed, 2 * info.num_ctx), raw=True, options=options) for seed in windows]
        if sees:
            yield [Request("[img-0]", raw=True, images=(picture(0, 2048),), options={"num_predict": 1})]


def _text(seed: int, words: int) -> str:
    return " ".join(random.Random(seed).choices(_WORDS, k=words))


def _peak_after(host: Host, requests: list[AnyRequest]) -> int:
    queues: list[SimpleQueue[Event]] = [SimpleQueue() for _ in requests]
    for request, queue in zip(requests, queues, strict=True):
        host.submit(request, queue.put)
    ends = (event for queue in queues for event in drain(queue))
    return max(event.peak_memory for event in ends if isinstance(event, Done | Embedded | Ranked))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", help="a stored model, a GGUF file or an hf.co name")
    parser.add_argument("--num-ctx", type=int, nargs="+", default=[0])
    parser.add_argument("--store", type=Path, default=Path(__file__).parent.parent / "build" / "test-store")
    arguments = parser.parse_args()
    print("| Model | `num_ctx` | Estimate, MB | Peak, MB | Error | Within 10% + 100 MB |\n|---|--:|--:|--:|--:|---|")
    results = []
    for name, windows in ({arguments.model: arguments.num_ctx} if arguments.model else TEST_MODELS).items():
        for num_ctx in windows:
            results.append(compare(locate(name, Store(arguments.store)), LoadOptions(num_ctx=num_ctx)))
            print(results[-1], flush=True)
    sys.exit(not all(result.close_enough for result in results))


if __name__ == "__main__":
    main()
