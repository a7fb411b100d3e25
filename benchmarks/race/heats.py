"""Runs the race. A heat is the work that one start of a server can do: one model and one number of clients."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from benchmarks.race import machine, memory, servers
from benchmarks.race.clients import Client, Counts
from benchmarks.race.contestants import Contestant, Setup
from benchmarks.race.errors import EndedEarlyError, RaceError
from benchmarks.race.models import OUTPUT, RaceModel
from benchmarks.race.prompts import CountTokens
from benchmarks.race.results import Failure, Row, Sample
from benchmarks.race.workloads import Job, Workload, warm_up_for

_ATTEMPTS = 6
_Entrant = TypeVar("_Entrant")


@dataclass(frozen=True)
class Heat:
    model: RaceModel
    clients: int
    warm_up: tuple[Workload, Job]
    rounds: Sequence[Mapping[Workload, Sequence[Job]]]
    """For each workload a job, followed by the spares for when a reply ends early."""


def plan(model: RaceModel, workloads: Sequence[Workload], rounds: int, count: CountTokens) -> list[Heat]:
    """Write every prompt now, so that the tokenizer's model is gone before the first server starts."""
    fitting = [workload for workload in workloads if workload.is_embedding == model.is_embedding]
    heats = []
    for clients in sorted({workload.clients for workload in fitting}):
        group = [workload for workload in fitting if workload.clients == clients]
        jobs = [
            {work: [work.job(f"{number} {attempt}", count) for attempt in range(_ATTEMPTS)] for work in group}
            for number in range(rounds)
        ]
        warm_up = warm_up_for(group[0])
        heats.append(Heat(model, clients, (warm_up, warm_up.job("", count)), jobs))
    return heats


def order(contestants: Sequence[_Entrant], round_number: int) -> Sequence[_Entrant]:
    return contestants if round_number % 2 else contestants[::-1]


def run(heat: Heat, contestants: Sequence[Contestant], threads: int, gpu_layers: int) -> Iterator[Sample | Failure]:
    setup = Setup(heat.model, heat.clients, threads, gpu_layers)
    for number in range(1, len(heat.rounds) + 1):
        for contestant in order(contestants, number):
            try:
                yield from _turn(heat, number, contestant, setup)
            except RaceError as error:
                # One broken peer should not cost the rest of a long race.
                yield Failure(heat.model.title, contestant.title, number, str(error))


def measure(workload: Workload, client: Client, jobs: Sequence[Job]) -> tuple[float, tuple[Counts, ...]]:
    """The rate and the counts of the first job whose replies all reach the limit."""
    for job in jobs:
        replies = workload.send(client, job)
        counts = tuple(reply.counts for reply in replies)
        with suppress(EndedEarlyError):
            workload.check(job, counts)
            return workload.rate(job, replies), counts
    raise RaceError(f"ended a reply early in each of {len(jobs)} attempts")


def _turn(heat: Heat, number: int, contestant: Contestant, setup: Setup) -> Iterator[Sample | Failure]:
    jobs = heat.rounds[number - 1]
    entered = [workload for workload in jobs if contestant.enters(workload)]
    if not entered:
        return
    launch = contestant.launch(setup, servers.free_port())
    with servers.running(launch, OUTPUT / "logs" / f"{contestant.key}.log") as pid:
        warm_up, job = heat.warm_up
        warm_up.send(launch.client, job)
        finished = 0
        for workload in entered:
            other_load = machine.OtherLoad()
            try:
                rate, counts = measure(workload, launch.client, jobs[workload])
            except RaceError as error:
                yield Failure(heat.model.title, contestant.title, number, f"{workload.title}: {error}")
            else:
                finished += 1
                row = Row(workload.title, heat.model.title, workload.unit)
                yield Sample(row, contestant.title, number, rate, counts, other_load.cores())
        # Peaks are comparable only after the same work.
        if memory.AVAILABLE and finished == len(jobs):
            work = f"Peak memory ({', '.join(workload.key for workload in jobs)})"
            row = Row(work, heat.model.title, "MB", higher_is_better=False)
            yield Sample(row, contestant.title, number, memory.peak_bytes(pid) / 1e6)
