"""Batching for an embedding model. Texts are packed by token count, across requests, and nothing stays cached."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from ollama_native.engine.loop import BatchError, Job
from ollama_native.errors import Error
from ollama_native.events import Embedded, Failed, Sink
from ollama_native.native import core

PACK_TOKENS = 512
"""Enough to fill the cores. More would only add attention between texts, to be masked out again."""


class Embedding(Job):
    def __init__(self, inputs: list[list[int]], dimensions: int, sink: Sink) -> None:
        """There is at least one input, and each is not empty and fits a batch."""
        super().__init__(sink)
        self.inputs = inputs
        self.next_input = 0
        self.vectors: NDArray[np.float32] = np.empty((len(inputs), dimensions), np.float32)

    def finish(self) -> None:
        if not np.isfinite(self.vectors).all():
            self.emit(Failed(Error("the model gave a vector that is not finite; try a copy of higher precision")))
            return
        self.vectors /= np.maximum(np.linalg.norm(self.vectors, axis=1, keepdims=True), 1e-12)
        self.emit(Embedded(self.vectors, sum(map(len, self.inputs))))


class Embedder:
    def __init__(self, context: core.Context, pack_tokens: int) -> None:
        self._context = context
        self._pack_tokens = min(pack_tokens, context.n_batch)
        self._jobs: deque[Embedding] = deque()

    def add(self, job: Embedding) -> None:
        self._jobs.append(job)

    def jobs(self) -> list[Embedding]:
        return list(self._jobs)

    def interrupt(self) -> None:
        self._context.interrupt()

    def step(self) -> None:
        self._jobs = deque(job for job in self._jobs if not job.ended)
        packed = self._pack()
        if not packed:
            return
        batch = core.Batch()
        for sequence, (job, index) in enumerate(packed):
            batch.add(sequence, job.inputs[index], 0)
        try:
            if not self._context.process(batch):
                raise RuntimeError("the cache has no room for one batch")
            for sequence, (job, index) in enumerate(packed):
                job.vectors[index] = self._context.embedding(sequence)[: job.vectors.shape[1]]
                if index == len(job.inputs) - 1:
                    job.finish()
        except Exception as error:
            raise BatchError(error, (job for job, _ in packed)) from error
        finally:
            for sequence in range(len(packed)):
                self._context.remove(sequence)
        # Requests take turns, so that a query does not wait for a whole corpus.
        self._jobs.rotate(-1)

    def _pack(self) -> list[tuple[Embedding, int]]:
        packed: list[tuple[Embedding, int]] = []
        room = self._pack_tokens
        for job in self._jobs:
            while job.next_input < len(job.inputs) and len(packed) < self._context.n_seq:
                size = len(job.inputs[job.next_input])
                if packed and size > room:
                    break
                packed.append((job, job.next_input))
                job.next_input += 1
                room -= size
        return packed
