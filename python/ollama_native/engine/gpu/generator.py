"""Continuous batching for a model that a GPU computes, which works on while the host does something else."""

from ollama_native.engine.cache import Slot
from ollama_native.engine.generation import Draw, Generation
from ollama_native.engine.generator import Generator, add_run
from ollama_native.engine.gpu.pace import GpuPace
from ollama_native.engine.gpu.passes import fillers, group_by_length
from ollama_native.engine.scheduler import PADDING_TOKEN, Run
from ollama_native.engine.sequence import PlacedTile, Sequence
from ollama_native.native import core


class GpuGenerator(Generator):
    _draws: dict[Sequence, Draw]
    """Made while the GPU computes the rows that they are for."""

    def _new_pace(self) -> GpuPace:
        return GpuPace()

    def _passes(self, runs: list[Run]) -> list[list[Run]]:
        if self._context.is_split:
            return [sorted(runs, key=lambda run: run.slot.id)]
        # llama.cpp evens out a recurrent model's batch by itself, and a mask covers the whole pool in any case.
        if self._context.lists_cells and not self._cache.is_recurrent:
            return group_by_length(runs, self._context.n_ctx)
        return [runs]

    def _encode(self, tile: PlacedTile, run: Run, job: Generation) -> core.Rows | None:
        self._deliver()
        return super()._encode(tile, run, job)

    def _process(self, runs: list[Run], tile_rows: core.Rows | None) -> list[int] | None:
        batch, rows, padded = self._batch(runs, tile_rows)
        try:
            fits = self._context.process(batch)
        finally:
            # The GPU has been told which cells to use, so the books can be put right at once.
            for slot, length in padded:
                self._context.remove(slot.id, slot.position(length))
        self._deliver()
        if not fits:
            return None
        self._draws = {
            run.sequence: draw
            for run, row in zip(runs, rows, strict=True)
            if run.catches_up and (draw := self._jobs[run.sequence].draw(row - len(run.draft)))
        }
        self._context.wait()
        return rows

    def _batch(
        self, runs: list[Run], tile_rows: core.Rows | None
    ) -> tuple[core.Batch, list[int], list[tuple[Slot, int]]]:
        """Also the row of each run's last token, and each padded slot with its length before the padding."""
        filled = []
        if self._context.is_split:
            room = self._context.n_batch - sum(run.length for run in runs)
            filled = fillers(runs, self._cache.slot, self._num_ctx, room)
        padded = [(run.slot, run.position + run.length - run.padding) for run in runs if run.padding]
        padded += [(slot, len(slot.tokens)) for slot in filled]
        batch, rows = core.Batch(), []
        for run in runs:
            while filled and filled[0].id < run.slot.id:
                slot, length = filled.pop(0), min(each.length for each in runs)
                batch.add(slot.id, [PADDING_TOKEN] * length, slot.position(len(slot.tokens)), 0)
            rows.append(add_run(batch, run, tile_rows))
        return batch, rows, padded

    def _sample_all(self, runs: list[Run], jobs: list[Generation], rows: list[int]) -> None:
        draws, self._draws = self._draws, {}
        choices = dict(zip(draws, core.sample_rows(self._context, list(draws.values())), strict=True))
        for run, job, row in zip(runs, jobs, rows, strict=True):
            if run.catches_up:
                # A first token is waited for, and so goes out at once.
                if job.reply:
                    job.hold()
                self._sample(run, job, row, choices.get(run.sequence))

    def _deliver(self) -> None:
        for job in self._jobs.values():
            job.deliver()
