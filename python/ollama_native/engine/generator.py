"""Continuous batching for a text model."""

import time

from ollama_native.engine.cache import PrefixCache
from ollama_native.engine.generation import Generation
from ollama_native.engine.loop import BatchError
from ollama_native.engine.pace import Pace
from ollama_native.engine.scheduler import Run, Scheduler
from ollama_native.engine.sequence import Sequence
from ollama_native.errors import Error, InvalidRequestError
from ollama_native.events import Failed
from ollama_native.native import core


class Generator:
    def __init__(self, context: core.Context, num_ctx: int, *, can_rewind: bool) -> None:
        self._context = context
        self._num_ctx = num_ctx
        self._scheduler = Scheduler(PrefixCache(context, can_rewind=can_rewind), context.n_batch)
        self._pace = Pace()
        self._jobs: dict[Sequence, Generation] = {}

    def add(self, job: Generation) -> None:
        sequence = job.task.sequence
        longest = max((span.stop - span.start for span in sequence.spans), default=0)
        if longest > self._context.n_batch:
            message = f"{longest} inputs must share a batch but num_batch is {self._context.n_batch}; raise num_batch"
            job.emit(Failed(InvalidRequestError(message)))
            return
        self._jobs[sequence] = job
        self._scheduler.add(sequence)

    def jobs(self) -> list[Generation]:
        return list(self._jobs.values())

    def interrupt(self) -> None:
        self._context.interrupt()

    def step(self) -> None:
        for job in self.jobs():
            if job.ended:
                self._drop(job.task.sequence)
        streaming = any(job.reply for job in self._jobs.values())
        runs = self._scheduler.plan(self._pace.prefill_tokens(streaming=streaming))
        if not runs:
            return
        rows = self._evaluate(runs)
        if rows is None:
            if not self._scheduler.make_room():
                raise RuntimeError("the cache has no room for a single request")
            return
        self._scheduler.commit(runs)
        for run, row in zip(runs, rows, strict=True):
            if run.catches_up:
                self._sample(self._jobs[run.sequence], row)

    def _evaluate(self, runs: list[Run]) -> list[int] | None:
        """The row of each run's last token, or None if the cache is full."""
        batch = core.Batch()
        rows = [batch.add(run.slot.id, run.tokens, run.position, run.catches_up) for run in runs]
        for run in runs:
            self._jobs[run.sequence].begin(run.position)
        started_s = time.perf_counter()
        try:
            if not self._context.process(batch):
                return None
        except Exception as error:
            # Part of the batch may have reached the cache.
            for run in runs:
                self._scheduler.forget(run.sequence)
            raise BatchError(error, (self._jobs[run.sequence] for run in runs)) from error
        self._pace.record(len(batch), time.perf_counter() - started_s)
        return rows

    def _sample(self, job: Generation, row: int) -> None:
        try:
            job.accept(*job.sampler.sample(self._context, row, job.task.top_logprobs))
        except (RuntimeError, ValueError) as error:
            job.emit(Failed(Error(f"sampling failed: {error}")))
        if not job.ended and len(job.task.sequence.tokens) > self._num_ctx:
            self._scheduler.shift(job.task.sequence, self._num_ctx, job.task.keep)

    def _drop(self, sequence: Sequence) -> None:
        del self._jobs[sequence]
        self._scheduler.remove(sequence)
