"""Takes both servers through the points. Each start of a server is saved as it ends, and never made again."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from statistics import median

from benchmarks.gpu import model
from benchmarks.gpu.points import (
    FIGURES,
    GPU_MEMORY,
    HOST_MEMORY,
    SHORT_PROMPT_TOKENS,
    THROUGHPUT,
    Figure,
    Point,
    timings,
)
from benchmarks.race import gpus, machine, memory, report, servers
from benchmarks.race.contestants import Contestant, LlamaServer, Ours, Rules, Setup
from benchmarks.race.errors import RaceError
from benchmarks.race.models import RaceModel
from benchmarks.race.results import Failure, Results, Sample
from benchmarks.race.workloads import Job

_USUAL_BATCH_TOKENS = 512
_TRUE_TO_OTHERS = ("CUDA", "ROCm")
"""The back ends whose free memory is sure to show what another process takes."""


def points(clients: Sequence[int], prompts: Sequence[int]) -> list[Point]:
    """One client and 32 come first, so that a sweep that is cut short has the ratios that matter most."""
    every = [*(Point(number, SHORT_PROMPT_TOKENS) for number in clients), *(Point(1, tokens) for tokens in prompts)]
    first = (Point(1, SHORT_PROMPT_TOKENS), Point(32, SHORT_PROMPT_TOKENS))
    return sorted(dict.fromkeys(every), key=lambda point: point not in first)


def switches(point: Point, gpu_count: int) -> Iterator[tuple[str, ...]]:
    """Those of llama-server's flags that help at some points and harm at others."""
    if gpu_count:
        yield ("--backend-sampling",)
    if gpu_count > 1:
        yield ("--split-mode", "none")
    if point.clients > 1:
        yield ("--kv-unified",)
    if point.clients * point.prompt_tokens > _USUAL_BATCH_TOKENS:
        yield ("--ubatch-size", "2048")


def run(shape: str, wanted: Sequence[Point], rules: Rules, rounds: int, folder: Path) -> list[str]:
    """Returns the failures, those of earlier runs included."""
    ours, peer = Ours(rules), LlamaServer(rules)
    path = folder / f"{shape}.json"
    results = Results(
        cpu=machine.cpu_name(),
        cores=machine.cores(),
        threads=rules.threads,
        gpu=gpus.title() if rules.gpu else "",
        date=f"{datetime.now():%Y-%m-%d}",
        versions={contestant.title: contestant.install() for contestant in (ours, peer)},
        works=[],
    )
    if path.exists():
        now, results = results, Results.load(path)
        if (results.gpu, results.cpu) != (now.gpu, now.cpu):
            raise RaceError(f"{path} is from {results.gpu or results.cpu}; --fresh discards it")
    sweep = Sweep(model.stored(shape), model.words(model.SHAPES[shape]), rules, rounds, results, path)
    try:
        for point in wanted:
            sweep.throughput(point, ours)
            sweep.tune(point, peer)
    finally:
        _draw(results, path)
    print(report.markdown(results, losers=False), end="")
    print(f"The results are in {folder}", file=sys.stderr)
    return [f"{failure.contestant}, {failure.reason}" for failure in results.failures]


@dataclass(frozen=True)
class Sweep:
    model: RaceModel
    words: Sequence[str]
    rules: Rules
    rounds: int
    results: Results
    path: Path

    def tune(self, point: Point, peer: Contestant) -> None:
        """Tries each switch on top of those that have helped."""
        kept: tuple[str, ...] = ()
        best = self.throughput(point, peer)
        for switch in switches(point, len(gpus.ours()) if self.rules.gpu else 0):
            if (found := self.throughput(point, peer, kept + switch)) > best:
                kept, best = kept + switch, found

    def throughput(self, point: Point, contestant: Contestant, flags: tuple[str, ...] = ()) -> float:
        """The median, or 0 if the server failed. It is measured unless it has been."""
        variant = " ".join(flags)
        label = point.title + (variant and f" ({variant})")
        key = (point.row(THROUGHPUT, self.model.title), contestant.title, variant)

        def values() -> list[float]:
            return [each.value for each in self.results.samples if (each.row, each.contestant, each.variant) == key]

        failures = [each.reason for each in self.results.failures if each.contestant == contestant.title]
        if not values() and not any(reason.startswith(f"{label}:") for reason in failures):
            try:
                self.results.samples.extend(self._start(point, contestant, flags))
                finding = f"{report.number(median(values()))} {THROUGHPUT.unit}"
            except RaceError as error:
                self.results.failures.append(Failure(self.model.title, contestant.title, 1, f"{label}: {error}"))
                finding = f"FAILED: {error}"
            self._save()
            print(f"{datetime.now():%X} {contestant.title}, {label}: {finding}", file=sys.stderr)
        return median(values() or [0])

    def _start(self, point: Point, contestant: Contestant, flags: tuple[str, ...]) -> list[Sample]:
        def sample(figure: Figure, number: int, value: float) -> Sample:
            return Sample(point.row(figure, self.model.title), contestant.title, number, value, " ".join(flags))

        launch = contestant.launch(Setup(self.model, point.clients, point.cells, flags=flags), servers.free_port())
        workload, samples = point.workload(), []
        warm_up, *jobs = point.jobs(self.words, 1 + self.rounds)
        free_bytes = self._free_bytes()

        def send(job: Job) -> dict[Figure, float]:
            replies = workload.send(launch.client, job)
            workload.check(job, replies)
            return timings(replies)

        with servers.running(launch, self.path.with_name(f"{contestant.key}.log")) as pid:
            send(warm_up)
            contestant.check_device(launch.client)
            for number, job in enumerate(jobs, 1):
                other_load = machine.OtherLoad()
                first, *rest = (sample(figure, number, value) for figure, value in send(job).items())
                samples += [replace(first, other_cores=other_load.cores()), *rest]
            if memory.AVAILABLE:
                samples.append(sample(HOST_MEMORY, 1, memory.peak_bytes(pid) / 1e6))
            if taken_bytes := self._taken_bytes(free_bytes):
                samples.append(sample(GPU_MEMORY, 1, taken_bytes / 1e6))
        return samples

    def _free_bytes(self) -> int:
        return sum(device.free_bytes for device in gpus.ours()) if self.rules.gpu else 0

    def _taken_bytes(self, free_bytes: int) -> int:
        """By the driver's count, which needs neither server's word. 0 where it does not show other processes."""
        taken_bytes = free_bytes - self._free_bytes()
        # The table of tokens stays on the CPU.
        if taken_bytes > self.model.gguf.stat().st_size / 2:
            return taken_bytes
        if self.rules.gpu and all(each.backend in _TRUE_TO_OTHERS and not each.is_integrated for each in gpus.ours()):
            raise RaceError(f"took {taken_bytes / 1e6:.0f} MB of the GPU, which cannot hold the model")
        return 0

    def _save(self) -> None:
        seen = {Point.of(sample.row)[0] for sample in self.results.samples}
        ordered = sorted(seen, key=lambda point: (point.prompt_tokens, point.clients))
        self.results.works = [point.row(figure, "").work for figure in FIGURES for point in ordered]
        self.results.save(self.path)
        self.path.with_suffix(".md").write_text(report.markdown(self.results, losers=False))


def _draw(results: Results, path: Path) -> None:
    try:
        from benchmarks.gpu import plot
    except ImportError:
        print(f"There is no matplotlib. Elsewhere, run: python -m benchmarks.gpu.plot {path.name}", file=sys.stderr)
    else:
        if results.samples:
            plot.draw(results, path.with_suffix(".png"))
