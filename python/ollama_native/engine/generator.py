"""Continuous batching for a text model."""

import time

from ollama_native.engine.cache import PrefixCache
from ollama_native.engine.drafting.drafter import Drafter
from ollama_native.engine.generation import Generation
from ollama_native.engine.loop import BatchError, Stepper
from ollama_native.engine.pace import Pace
from ollama_native.engine.saved.blocks import Blocks
from ollama_native.engine.saved.restoring import Restorer
from ollama_native.engine.saved.saving import Saver
from ollama_native.engine.scheduler import Run, Scheduler
from ollama_native.engine.sequence import Sequence
from ollama_native.errors import Error, InvalidRequestError
from ollama_native.events import Failed
from ollama_native.native import core


class Generator(Stepper[Generation]):
    def __init__(
        self,
        context: core.Context,
        num_ctx: int,
        cache: PrefixCache,
        drafter: Drafter | None,
        saved: Blocks | None = None,
    ) -> None:
        """A `drafter` needs a model that can go back to any token."""
        self._context = context
        self._num_ctx = num_ctx
        self._saver = restorer = None
        if saved:
            self._saver = Saver(saved, cache)
            restorer = Restorer(saved, cache, self._saver)
        self._scheduler = Scheduler(cache, context.n_batch, restorer)
        self._drafter = drafter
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

    def tidy(self) -> bool:
        return self._saver is not None and self._saver.advance()

    def step(self) -> None:
        # First, as a newcomer may take the slot of a prompt that has just been read.
        self.tidy()
        for job in [job for job in self._jobs.values() if job.ended]:
            self._drop(job)
        runs = self._scheduler.plan(self._prefill_tokens)
        if not runs:
            return
        jobs = [self._jobs[run.sequence] for run in runs]
        # A step that reads a prompt already keeps the cores busy, so a draft would save nothing there.
        drafter = self._drafter if all(run.catches_up and len(run.tokens) == 1 for run in runs) else None
        if drafter and (drafts := drafter.propose(jobs)):
            for run, job in zip(runs, jobs, strict=True):
                run.draft = drafts.get(job, [])
        started_s = time.perf_counter()
        rows = self._evaluate(runs, jobs)
        if rows is None:
            if not self._scheduler.make_room():
                raise RuntimeError("the cache has no room for a single request")
            return
        self._scheduler.commit(runs)
        for run, job, row in zip(runs, jobs, rows, strict=True):
            if run.catches_up:
                self._sample(run, job, row)
        elapsed_s, tokens = time.perf_counter() - started_s, rows[-1] + 1
        if drafter:
            drafter.cost.record(len(runs), tokens, elapsed_s)
            return
        self._pace.record(tokens, sum(run.position * len(run.tokens) for run in runs) // tokens, elapsed_s)
        if self._drafter:
            self._drafter.cost.interrupt()

    def _prefill_tokens(self, depth: int) -> int:
        return self._pace.prefill_tokens(depth, streaming=any(job.reply for job in self._jobs.values()))

    def _evaluate(self, runs: list[Run], jobs: list[Generation]) -> list[int] | None:
        """The row of each run's last token, or None if the cache is full."""
        batch, rows = core.Batch(), []
        for run, job in zip(runs, jobs, strict=True):
            rows.append(batch.add(run.slot.id, run.tokens + run.draft, run.position, run.catches_up + len(run.draft)))
            if not job.reply:
                job.begin(run.position)
        try:
            if self._context.process(batch):
                return rows
        except Exception as error:
            # Part of the batch may have reached the cache.
            for run in runs:
                self._scheduler.forget(run.sequence)
            raise BatchError(error, jobs) from error
        if not any(run.draft for run in runs):
            return None
        # Nothing is dropped from the cache for the sake of a guess.
        for run in runs:
            run.draft = []
        return self._evaluate(runs, jobs)

    def _sample(self, run: Run, job: Generation, last_row: int) -> None:
        """Samples as if there were no draft. A guess that was right only means that the next row is there already."""
        unconfirmed = len(run.draft)
        try:
            job.sample(self._context, last_row - unconfirmed)
            while unconfirmed and not job.ended and job.reply[-1] == run.draft[-unconfirmed]:
                unconfirmed -= 1
                job.sample(self._context, last_row - unconfirmed)
        except (RuntimeError, ValueError) as error:
            job.emit(Failed(Error(f"sampling failed: {error}")))
        if unconfirmed:
            self._scheduler.reject(run, unconfirmed)
        if len(run.sequence.tokens) > self._num_ctx and not job.ended:
            self._scheduler.shift(run.sequence, self._num_ctx, job.task.keep)

    def _drop(self, job: Generation) -> None:
        del self._jobs[job.task.sequence]
        self._scheduler.remove(job.task.sequence)
        if self._drafter:
            self._drafter.remove(job)
