"""Times the first token after a long system prompt, cold and saved, with a new server for every sample.

    python -m benchmarks.restart [--model 1.7b-q4] [--tokens 4000] [--rounds 3]

Each sample asks another question. Exits with status 1 unless a saved prompt is at least 10 times as fast as a cold
one, with the model loaded.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.race import models, prompts, servers
from benchmarks.race.clients import Ask, OllamaClient
from benchmarks.race.contestants import Launch
from ollama_native.engine.saved.blocks import BLOCK_TOKENS

TARGET = 10
OURS = str(Path(sys.executable).with_name("ollama-native"))
QUESTION_TOKENS = 96
"""Room in the window for the template and the question."""
COLD = "cold"
CACHED = "saved, in the page cache"
DROPPED = "saved, dropped from the page cache"


class Sample(NamedTuple):
    first_token_s: float
    cached_tokens: int
    prompt_tokens: int


@dataclass(frozen=True)
class Bench:
    model: models.RaceModel
    num_ctx: int
    folder: Path

    def sample(self, prompt: str, saved: Path, *, loaded: bool) -> Sample:
        port = servers.free_port()
        client = OllamaClient(port, self.model.name, {"num_ctx": self.num_ctx})
        variables = {
            "HOME": str(self.folder),
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_MODELS": str(models.STORE),
            "OLLAMA_NATIVE_PROMPT_CACHE": "100GB",
            "OLLAMA_NATIVE_PROMPT_CACHE_DIR": str(saved),
        }
        with servers.running(Launch((OURS, "serve"), client, variables), models.OUTPUT / "restart.log"):
            if loaded:
                client.complete(Ask("Hello", limit=1))
            reply = client.complete(Ask(prompt, limit=1, stream=True, greedy=True))
            _await_saving(saved, reply.counts.prompt // BLOCK_TOKENS)
        return Sample(reply.ended_at - reply.sent_at, reply.counts.cached, reply.counts.prompt)


def main() -> int:
    texts = [key for key, source in models.SOURCES.items() if not source.is_embedding]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", choices=texts, default="1.7b-q4")
    parser.add_argument("--gguf", type=Path, help="a model file of your own instead")
    parser.add_argument("--tokens", type=int, default=4000, help="the length of the system prompt")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    model = models.adopt(arguments.gguf) if arguments.gguf else models.fetch(models.SOURCES[arguments.model])
    writer = prompts.Writer(models.Reader(model.gguf), Random(0), 0)
    system = writer.filler(arguments.tokens)
    kinds = [COLD, CACHED, *([DROPPED] if hasattr(os, "posix_fadvise") else [])]
    samples: dict[tuple[bool, str], list[Sample]] = defaultdict(list)
    for loaded in [True, False] * arguments.rounds:
        # Beside the store, since the usual temporary folder may be in memory.
        with tempfile.TemporaryDirectory(dir=models.OUTPUT) as folder:
            bench, saved = Bench(model, arguments.tokens + QUESTION_TOKENS, Path(folder)), Path(folder, "prompts")
            for kind, prompt in zip(kinds, writer.stories(len(kinds), system), strict=True):
                _flush(saved, drop=kind == DROPPED)
                samples[loaded, kind].append(bench.sample(prompt, saved, loaded=loaded))
            size_bytes = sum(path.stat().st_size for path in saved.glob("*.kv"))
    print(f"{model.title}, a system prompt of {arguments.tokens} tokens, {size_bytes / 1e6:.0f} MB saved.")
    print("The weights were in the page cache throughout.\n")
    return int(_report(samples) < TARGET)


def _report(samples: dict[tuple[bool, str], list[Sample]]) -> float:
    """Returns the least gain with the model loaded."""
    medians_s = {case: statistics.median(each.first_token_s for each in some) for case, some in samples.items()}
    gains = {(loaded, kind): medians_s[loaded, COLD] / median_s for (loaded, kind), median_s in medians_s.items()}
    print("| Model | Prompt | Tokens cached | First token, median | Range | Sooner |\n|---|---|--:|--:|--:|--:|")
    for (loaded, kind), some in samples.items():
        (fastest_s, cached, total), slowest_s = min(some), max(some).first_token_s
        times = f"{medians_s[loaded, kind]:.2f} s | {fastest_s:.2f} to {slowest_s:.2f} s"
        model = "loaded" if loaded else "to be loaded"
        print(f"| {model} | {kind} | {cached} of {total} | {times} | {gains[loaded, kind]:.1f}x |")
    return min(gain for (loaded, kind), gain in gains.items() if loaded and kind != COLD)


def _await_saving(saved: Path, blocks: int) -> None:
    deadline = time.monotonic() + 60
    while len(list(saved.glob("*.kv"))) < blocks:
        if time.monotonic() > deadline:
            raise SystemExit(f"the server did not save {blocks} blocks; see {models.OUTPUT / 'restart.log'}")
        time.sleep(0.05)


def _flush(saved: Path, *, drop: bool) -> None:
    """Writing must not fall into the next sample, and only written pages can be dropped."""
    for path in saved.glob("*.kv"):
        with path.open("rb+") as file:
            os.fsync(file.fileno())
            if drop and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


if __name__ == "__main__":
    sys.exit(main())
