"""Runs the race. A heat is all the work on one model, and a turn is one contestant's part of it in one round."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import TypeVar

from benchmarks.race import machine, memory, prompts, servers
from benchmarks.race.clients import Ask, Client, Reply
from benchmarks.race.contestants import Contestant, Entry, Setup
from benchmarks.race.costs import Costs
from benchmarks.race.errors import RaceError, UnfitReplyError
from benchmarks.race.models import OUTPUT, RaceModel
from benchmarks.race.results import Failure, Row, Sample
from benchmarks.race.workloads import Job, Workload

_ATTEMPTS = 4
_CACHE_CELLS = 4096
_FIRST_PROMPT_TOKENS = 16
_Entrant = TypeVar("_Entrant")


@dataclass(frozen=True)
class Heat:
    model: RaceModel
    costs: Costs
    first_prompt: str
    jobs: Mapping[Workload, Sequence[Job]]

    @property
    def cells(self) -> int:
        """The size of every server's cache: a multiple of the usual one that holds the longest prompt."""
        return -(-max(workload.cells for workload in self.jobs) // _CACHE_CELLS) * _CACHE_CELLS

    def attempts(self, workload: Workload, round_number: int) -> Sequence[Job]:
        """A job, followed by the spares for when a reply is unfit."""
        return self.jobs[workload][(round_number - 1) * _ATTEMPTS : round_number * _ATTEMPTS]

    def starts(self, contestant: Contestant, *, asides: bool) -> dict[Setup, list[tuple[Workload, Entry]]]:
        """The contestant's work, grouped so that one start of its server does all that needs the same settings."""
        starts: dict[Setup, list[tuple[Workload, Entry]]] = {}
        for workload in self.jobs:
            for entry in contestant.entries(workload):
                if asides or not entry.is_aside:
                    cells = max(self.cells, entry.slots * workload.cells)
                    setup = Setup(self.model, entry.slots, cells, entry.draft_tokens)
                    starts.setdefault(setup, []).append((workload, entry))
        return starts

    def row(self, workload: Workload) -> Row:
        costs = self.costs.per_token(workload)
        return Row(workload.title, self.model.title, workload.unit, workload.higher_is_better, *costs)


def plan(
    model: RaceModel, costs: Costs, language: prompts.Language, workloads: Sequence[Workload], rounds: int
) -> Heat:
    """Write every prompt now, so that nothing of this is left to do while a server runs."""
    first_prompt = prompts.prompt(Random("first"), language.count, _FIRST_PROMPT_TOKENS)
    return Heat(model, costs, first_prompt, {work: work.jobs(language, rounds * _ATTEMPTS) for work in workloads})


def order(contestants: Sequence[_Entrant], round_number: int) -> Sequence[_Entrant]:
    return contestants if round_number % 2 else contestants[::-1]


def measure(workload: Workload, client: Client, jobs: Sequence[Job]) -> tuple[float, list[Reply], list[str]]:
    """The score and the replies of the first job whose replies are all fit, and why the earlier ones were not."""
    workload.warm_up(client, jobs[0])
    discarded: list[str] = []
    for job in jobs:
        replies = workload.send(client, job)
        try:
            workload.check(job, replies)
            return workload.score(replies), replies, discarded
        except UnfitReplyError as error:
            discarded.append(str(error))
    raise RaceError(f"no fit reply in {len(jobs)} attempts; in the last, it {discarded[-1]}")


@dataclass(frozen=True)
class Turn:
    heat: Heat
    contestant: Contestant
    round: int
    asides: bool

    def run(self) -> Iterator[Sample | Failure]:
        """Cold starts and peaks are taken only with the heat's cache size and no drafts, so that they compare."""
        starts = self.heat.starts(self.contestant, asides=self.asides)
        comparable = [setup for setup in starts if setup.cells == self.heat.cells and not setup.draft_tokens]
        peaks = []
        for setup, entries in starts.items():
            launch = self.contestant.launch(setup, servers.free_port())
            _read_into_page_cache(setup.model.gguf)
            launched_at = time.perf_counter()
            try:
                with servers.running(launch, OUTPUT / "logs" / f"{self.contestant.key}.log") as pid:
                    first_at = self._first_answer(launch.client)
                    self.contestant.check_device(launch.client)
                    if setup in comparable[:1]:
                        yield self._overhead("Cold start to the first answer", "s", first_at - launched_at)
                    failed = False
                    for workload, entry in entries:
                        yield (outcome := self._sample(workload, entry, launch.client))
                        failed |= isinstance(outcome, Failure)
                    if memory.AVAILABLE and setup in comparable and not failed:
                        peaks.append(memory.peak_bytes(pid))
            except RaceError as error:
                # One broken peer should not cost the rest of a long race.
                yield self._failure(str(error))
        # Peaks are comparable only after the same work.
        if peaks and len(peaks) == len(comparable):
            yield self._overhead("Peak memory", "MB", max(peaks) / 1e6)

    def _first_answer(self, client: Client) -> float:
        """When the first token or vector came. Making it loads the model and pages in its weights."""
        if self.heat.model.is_embedding:
            return client.embed([self.heat.first_prompt]).ended_at
        reply = client.complete(Ask(self.heat.first_prompt, 4, stream=True))
        return min(reply.text_at, default=reply.ended_at)

    def _sample(self, workload: Workload, entry: Entry, client: Client) -> Sample | Failure:
        other_load = machine.OtherLoad()
        try:
            value, replies, discarded = measure(workload, client, self.heat.attempts(workload, self.round))
        except RaceError as error:
            return self._failure(f"{workload.title}{entry.variant and f' ({entry.variant})'}: {error}")
        return Sample(
            self.heat.row(workload),
            self.contestant.title,
            self.round,
            value,
            entry.variant,
            counts=tuple(reply.counts for reply in replies),
            texts=tuple(reply.text for reply in replies),
            discarded=tuple(discarded),
            other_cores=other_load.cores(),
        )

    def _overhead(self, work: str, unit: str, value: float) -> Sample:
        row = Row(work, self.heat.model.title, unit, higher_is_better=False)
        return Sample(row, self.contestant.title, self.round, value)

    def _failure(self, reason: str) -> Failure:
        return Failure(self.heat.model.title, self.contestant.title, self.round, reason)


def _read_into_page_cache(path: Path) -> None:
    buffer = bytearray(1 << 20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
