"""Continuous batching for a text model."""

import time

from ollama_native.engine.cache import PrefixCache
from ollama_native.engine.drafting.drafter import Drafter
from ollama_native.engine.encoder import Encoder
from ollama_native.engine.generation import Choice, Generation
from ollama_native.engine.loop import BatchError, Stepper
from ollama_native.engine.pace import Pace, turn_s
from ollama_native.engine.saved.blocks import Blocks
from ollama_native.engine.saved.restoring import Restorer
from ollama_native.engine.saved.saving import Saver
from ollama_native.engine.scheduler import PADDING_TOKEN, Run, Scheduler
from ollama_native.engine.sequence import PlacedTile, Sequence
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
        encoder: Encoder | None = None,
    ) -> None:
        """A `drafter` needs a model that can go back to any token, and a job with images an `encoder`."""
        self._context = context
        self._num_ctx = num_ctx
        self._cache = cache
        self._saver = restorer = None
        if saved:
            self._saver = Saver(saved, cache)
            restorer = Restorer(saved, cache, self._saver)
        self._scheduler = Scheduler(cache, context.n_batch, restorer)
        self._drafter = drafter
        self._encoder = encoder
        self._pace = self._new_pace()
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
        tile, tile_rows = runs[0].tile, None
        if tile and not (tile_rows := self._encode(tile, runs[0], self._jobs[runs[0].sequence])):
            return
        # A step that reads a prompt already keeps the cores busy, so a draft would save nothing there.
        drafter = self._drafter if not tile and all(run.catches_up and len(run.tokens) == 1 for run in runs) else None
        if drafter:
            self._draft(drafter, runs)
        for group in self._passes(runs):
            started_s = time.perf_counter()
            if not self._advance(group, tile_rows):
                if not self._scheduler.make_room():
                    raise RuntimeError("the cache has no room for a single request")
                return
            self._record(group, time.perf_counter() - started_s, drafter)

    def _new_pace(self) -> Pace:
        return Pace()

    def _passes(self, runs: list[Run]) -> list[list[Run]]:
        """The runs that are evaluated together."""
        return [runs]

    def _draft(self, drafter: Drafter, runs: list[Run]) -> None:
        jobs = [self._jobs[run.sequence] for run in runs]
        if (drafts := drafter.propose(jobs)) or drafter.width > 1:
            for run, job in zip(runs, jobs, strict=True):
                run.draft = drafts.get(job, [])
                run.padding = max(0, drafter.width - run.length)

    def _advance(self, runs: list[Run], tile_rows: core.Rows | None) -> bool:
        """False if the cache is full."""
        jobs = [self._jobs[run.sequence] for run in runs]
        if (rows := self._evaluate(runs, jobs, tile_rows)) is None:
            return False
        self._scheduler.commit(runs)
        self._sample_all(runs, jobs, rows)
        return True

    def _record(self, runs: list[Run], elapsed_s: float, drafter: Drafter | None) -> None:
        tokens = sum(run.length for run in runs)
        if drafter:
            drafter.cost.record(len(runs), tokens, elapsed_s)
            return
        self._pace.record(tokens, sum(run.position * len(run.tokens) for run in runs) // tokens, elapsed_s)
        if self._drafter:
            self._drafter.cost.interrupt()

    def _prefill_tokens(self, depth: int) -> int:
        return self._pace.prefill_tokens(depth, streaming=self._streaming)

    @property
    def _streaming(self) -> bool:
        return any(job.reply for job in self._jobs.values())

    def _encode(self, tile: PlacedTile, run: Run, job: Generation) -> core.Rows | None:
        """Gives the encoder a turn, unless the tile's rows are there. None if it needs another."""
        assert self._encoder
        job.begin(run.position)
        if self._drafter:
            self._drafter.cost.interrupt()
        try:
            return self._encoder.rows(tile.image, tile.number, turn_s(streaming=self._streaming))
        except Exception as error:
            raise BatchError(error, [job]) from error

    def _evaluate(self, runs: list[Run], jobs: list[Generation], tile_rows: core.Rows | None) -> list[int] | None:
        """The row of each run's last token, or None if the cache is full."""
        for run, job in zip(runs, jobs, strict=True):
            if not job.reply:
                job.begin(run.position)
        try:
            if rows := self._process(runs, tile_rows):
                return rows
        except Exception as error:
            # Part of the batch may have reached the cache.
            for run in runs:
                self._scheduler.forget(run.sequence)
            raise BatchError(error, jobs) from error
        if not any(run.draft or run.padding for run in runs):
            return None
        # Nothing is dropped from the cache for the sake of a guess.
        for run in runs:
            run.draft, run.padding = [], 0
        return self._evaluate(runs, jobs, None)

    def _process(self, runs: list[Run], tile_rows: core.Rows | None) -> list[int] | None:
        batch = core.Batch()
        rows = [add_run(batch, run, tile_rows) for run in runs]
        return rows if self._context.process(batch) else None

    def _sample_all(self, runs: list[Run], jobs: list[Generation], rows: list[int]) -> None:
        for run, job, row in zip(runs, jobs, rows, strict=True):
            if run.catches_up:
                self._sample(run, job, row)

    def _sample(self, run: Run, job: Generation, last_row: int, drawn: Choice | None = None) -> None:
        """Samples as if there were no draft. A guess that was right only means that the next row is there already."""
        unconfirmed = len(run.draft)
        job.draft_tokens += unconfirmed
        try:
            job.sample(self._context, last_row - unconfirmed, drawn)
            while unconfirmed and not job.ended and job.reply[-1] == run.draft[-unconfirmed]:
                unconfirmed -= 1
                job.accepted_draft_tokens += 1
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
        if self._encoder and not any(sequence.images and not job.reply for sequence, job in self._jobs.items()):
            self._encoder.rest()


def add_run(batch: core.Batch, run: Run, rows: core.Rows | None) -> int:
    """Returns the row of its last token before any padding."""
    if run.tile and rows:
        start, position = run.position - run.tile.start, run.slot.position(run.tile.start)
        return batch.add_rows(run.slot.id, rows, start, start + len(run.tokens), position, run.catches_up)
    position = run.slot.position(run.position)
    more = run.draft + [PADDING_TOKEN] * run.padding
    return batch.add(run.slot.id, run.tokens + more, position, run.catches_up + len(more)) - run.padding
