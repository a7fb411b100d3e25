"""Scores the text with one file. The kernels are chosen once for a process, so each side runs this as a program."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import corpus
from benchmarks.race.errors import RaceError
from benchmarks.race.tools import ROOT
from ollama_native import machine
from ollama_native.native import core, kernels

WINDOW_TOKENS = 512


def score_apart(gguf: Path, windows: int, kernel_set: str) -> list[float]:
    """In a new process, with one of `core.kernel_sets()` or "off"."""
    command = [sys.executable, "-m", "benchmarks.perplexity.scoring", str(gguf), str(windows)]
    environment = {**os.environ, "OLLAMA_NATIVE_KERNELS": kernel_set, "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE)
    if done.returncode:
        raise RaceError(f"scoring {gguf.name} with kernels {kernel_set} ended with status {done.returncode}")
    return list(json.loads(done.stdout))


def score(gguf: Path, windows: int) -> list[float]:
    kernels()  # Refuses a set that this CPU lacks, which would otherwise run as upstream's.
    model = core.Model([gguf])
    tokens = core.Tokenizer(model).encode("\n\n".join(corpus.paragraphs()), add_special=False, parse_special=False)
    if len(tokens) < windows * WINDOW_TOKENS:
        raise RaceError(f"the text fills {len(tokens) // WINDOW_TOKENS} windows, not {windows}; ask for fewer")
    size = WINDOW_TOKENS
    context = core.Context(model, n_ctx=size, n_batch=size, n_outputs=size, n_seq=1, threads=machine.cores())
    starts = range(0, windows * size, size)
    return [loss for at in starts for loss in losses(context, tokens[at : at + size])]


def losses(context: core.Context, tokens: Sequence[int]) -> list[float]:
    """The negative log probability of each token but the first, in nats, starting from an empty cache."""
    context.remove(0)
    batch = core.Batch()
    batch.add(0, tokens, 0, len(tokens))
    if not context.process(batch):
        raise RaceError(f"{len(tokens)} tokens do not fit in {context.n_ctx} cells")
    found = []
    for row, following in enumerate(tokens[1:]):
        logits = context.logits(row)
        logits -= logits.max()
        found.append(float(np.log(np.exp(logits).sum(dtype=np.float64)) - logits[following]))
    return found


if __name__ == "__main__":
    try:
        print(json.dumps(score(Path(sys.argv[1]), int(sys.argv[2]))))
    except RaceError as error:
        sys.exit(f"Error: {error}")
