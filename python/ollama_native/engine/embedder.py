"""Batching for embedding and reranking. Texts are packed by token count, across requests, and nothing stays cached."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ollama_native.engine.loop import BatchError, Job, Stepper
from ollama_native.errors import Error
from ollama_native.events import Embedded, Event, Failed, Ranked, Sink
from ollama_native.native import core

PACK_TOKENS = 512
"""Enough to fill the cores. More would only add attention between texts, to be masked out again."""


class Input(NamedTuple):
    tokens: Sequence[int]
    """An `array` where there can be many: a list takes ten times the memory."""
    second_text: int = 0
    """Where the tokens of type 1 start, or 0 if there are none."""
    truncated_tokens: int = 0


class Pooling(Job, ABC):
    """A request for one row of numbers from each input. Each input is not empty and fits a batch."""

    def __init__(self, inputs: list[Input], width: int, sink: Sink) -> None:
        super().__init__(sink)
        self.inputs = inputs
        self.next_input = 0
        self.rows: NDArray[np.float32] = np.empty((len(inputs), width), np.float32)

    def finish(self) -> None:
        if np.isfinite(self.rows).all():
            read = sum(len(each.tokens) for each in self.inputs)
            self.emit(self._result(read, sum(each.truncated_tokens for each in self.inputs)))
        else:
            self.emit(Failed(Error("the model gave a number that is not finite; try a copy of higher precision")))

    @abstractmethod
    def _result(self, prompt_tokens: int, truncated_tokens: int) -> Event: ...


class Embedding(Pooling):
    def __init__(self, inputs: list[Input], dimensions: int, sink: Sink, *, normalize: bool) -> None:
        super().__init__(inputs, dimensions, sink)
        self._normalize = normalize

    def _result(self, prompt_tokens: int, truncated_tokens: int) -> Embedded:
        if self._normalize:
            self.rows /= np.maximum(np.linalg.norm(self.rows, axis=1, keepdims=True), 1e-12)
        return Embedded(self.rows, prompt_tokens, truncated_tokens=truncated_tokens)


class Ranking(Pooling):
    """A row is a logit, or the probabilities of "yes" and "no", whose ratio gives the logit back."""

    def _result(self, prompt_tokens: int, truncated_tokens: int) -> Ranked:
        scores = self.rows[:, 0]
        if self.rows.shape[1] == 2:
            yes, no = np.log(np.maximum(self.rows, np.finfo(np.float32).tiny)).T
            scores = yes - no
        return Ranked(tuple(scores.tolist()), prompt_tokens, truncated_tokens=truncated_tokens)


class Embedder(Stepper[Pooling]):
    def __init__(self, context: core.Context, pack_tokens: int) -> None:
        self._context = context
        self._pack_tokens = min(pack_tokens, context.n_batch)
        self._jobs: deque[Pooling] = deque()

    def add(self, job: Pooling) -> None:
        if job.inputs:
            self._jobs.append(job)
        else:
            job.finish()

    def jobs(self) -> list[Pooling]:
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
            tokens, second_text, _ = job.inputs[index]
            batch.add(sequence, tokens[: second_text or None], 0)
            if 0 < second_text < len(tokens):
                batch.add(sequence, tokens[second_text:], second_text, second_text=True)
        try:
            if not self._context.process(batch):
                raise RuntimeError("the cache has no room for one batch")
            for sequence, (job, index) in enumerate(packed):
                job.rows[index] = self._context.embedding(sequence)[: job.rows.shape[1]]
                if index == len(job.inputs) - 1:
                    job.finish()
        except Exception as error:
            raise BatchError(error, (job for job, _ in packed)) from error
        finally:
            for sequence in range(len(packed)):
                self._context.remove(sequence)
        # Requests take turns, so that a query does not wait for a whole corpus.
        self._jobs.rotate(-1)

    def _pack(self) -> list[tuple[Pooling, int]]:
        packed: list[tuple[Pooling, int]] = []
        room = self._pack_tokens
        for job in self._jobs:
            while job.next_input < len(job.inputs) and len(packed) < self._context.n_seq:
                size = len(job.inputs[job.next_input].tokens)
                if packed and size > room:
                    break
                job.start()
                packed.append((job, job.next_input))
                job.next_input += 1
                room -= size
        return packed
