"""Turns the record of a run into checks that pass or fail."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from benchmarks.soak.record import Exchange, Fault, Life, Record, Sample

SHORTEST_SOAK_S = 600
"""A shorter run is still warming up when it ends, and may not come to every kind of fault."""
WARM_UP_SHARE = 1 / 3
"""Of a process's life under load. Its cache is touched, and its pools of threads filled, only as they are needed."""
MEMORY_SLACK = 0.025
"""For the server that is 1.6 MB, or 200 bytes a request if it answers nine a second for half an hour."""
NOTICE_S = 5.0
"""A request that is sent so soon after a worker's end may still have been given to that worker."""


class _Measure(NamedTuple):
    name: str
    of: Callable[[Sample], float]
    allowance: Callable[[float], float]
    """How far the median may rise from a value. Connections come and go, and an allocator keeps what its peak took."""


_MEASURES = (
    _Measure("MB resident", lambda sample: sample.resident_bytes / 1e6, lambda early: early * MEMORY_SLACK),
    _Measure("descriptors", lambda sample: sample.descriptors, lambda _: 12),
    _Measure("threads", lambda sample: sample.threads, lambda _: 6),
)


@dataclass(frozen=True)
class Check:
    title: str
    figures: str
    failures: list[str]


def judge(record: Record, *, lasting: bool) -> list[Check]:
    """With `lasting`, the run must also show that nothing grows, and that it met all that it was meant to."""
    checks = [_answers(record), _errors(record), _truthfulness(record), _exit(record)]
    return [*checks, *_flatness(record), _coverage(record)] if lasting else checks


def _answers(record: Record) -> Check:
    exchanges = record.exchanges
    whole = [each for each in exchanges if each.manner != "leaves" and not each.flaw]
    right = sum(each.status == 200 and not each.error for each in whole)
    refused = sum(400 <= each.status < 500 for each in whole)
    left = sum(each.manner == "leaves" for each in exchanges)
    figures = f"{len(exchanges):,} requests: {right:,} right, {refused:,} rightly refused, {left:,} abandoned"
    failures = [f"{_name(each, record)}: {each.flaw}" for each in exchanges if each.flaw]
    return Check("Answers", figures, failures if right else [*failures, "no request was answered"])


def _errors(record: Record) -> Check:
    failed = [each for each in record.exchanges if each.status >= 500 or (each.status == 200 and each.error)]
    ends = {life.pid: life.ended_at for life in record.workers}
    causes = [next((fault for fault in record.faults if _explains(fault, ends, each)), None) for each in failed]
    failures = [
        f"{_name(each, record)}: no fault explains {each.status} {each.error!r}"
        for each, cause in zip(failed, causes, strict=True)
        if not cause
    ]
    failures += [
        f"the worker of {fault.model} was never ended after its {fault.signal}"
        for fault in record.faults
        if ends.get(fault.pid) is None
    ]
    signals = Counter(fault.signal for fault in record.faults)
    most = max(Counter(filter(None, causes)).values(), default=0)
    figures = (
        f"{signals['SIGKILL']} workers killed and {signals['SIGSTOP']} frozen; "
        f"{len(failed)} requests failed, at most {most} for one fault"
    )
    return Check("Errors", figures, failures)


def _explains(fault: Fault, ends: dict[int, float | None], exchange: Exchange) -> bool:
    """The request was on that model while its worker was dying, and the error says so."""
    ended_at = ends.get(fault.pid)
    overlaps = ended_at is not None and exchange.sent_at <= ended_at + NOTICE_S and fault.at <= exchange.ended_at
    blames_worker = (exchange.error or "").startswith(("the worker", "timed out waiting for"))
    return exchange.model == fault.model and overlaps and blames_worker and exchange.status in (200, 500)


def _truthfulness(record: Record) -> Check:
    ending, failures = record.ending, []
    named = Counter(filter(None, ending.workers))
    if len(ending.workers) != len(ending.listed) or named - Counter(ending.listed):
        failures.append(f"/api/ps lists {ending.listed}, but the workers are {ending.workers}")
    return Check("/api/ps", f"{len(ending.listed)} models and {len(ending.workers)} workers at the end", failures)


def _exit(record: Record) -> Check:
    ending = record.ending
    before, after = ending.idle_descriptors
    wrong = {
        f"the idle server has {after} descriptors, and had {before}": after > before,
        f"the server's exit status after SIGTERM is {ending.status}": ending.status != 0,
        f"the workers {ending.survivors} outlived the server": bool(ending.survivors),
        f"the server logged {ending.log[ending.log.find('Traceback') :]:.600}": "Traceback" in ending.log,
    }
    figures = f"{before} descriptors when idle before and {after} after; {len(ending.survivors)} processes left"
    return Check("Clean end", figures, [failure for failure, happened in wrong.items() if happened])


def _flatness(record: Record) -> Iterator[Check]:
    yield _growth("Server", _under_load(record.server, record))
    lasted = False
    for life in record.workers:
        samples = _under_load(life, record)
        if samples and samples[-1].at - samples[0].at >= (record.ended_at - record.began_at) / 2:
            lasted = True
            yield _growth(f"Worker of {life.model}", samples)
    if not lasted:
        yield Check("Workers", "", ["no worker lived for half of the run, so a leak would not show"])


def _under_load(life: Life, record: Record) -> list[Sample]:
    return [sample for sample in life.samples if record.began_at <= sample.at <= record.ended_at]


def _growth(title: str, samples: list[Sample]) -> Check:
    """Compares the first quarter of what follows the warm-up with the last."""
    warm = samples[int(len(samples) * WARM_UP_SHARE) :]
    if not (quarter := len(warm) // 4):
        return Check(title, "", ["it was hardly sampled"])
    figures, failures = [], []
    for name, of, allowance in _MEASURES:
        early, late = median(map(of, warm[:quarter])), median(map(of, warm[-quarter:]))
        figures.append(f"{round(early, 1):g} to {round(late, 1):g} {name}")
        if late - early > allowance(early):
            failures.append(f"grew from {figures[-1]}, by more than {allowance(early):.2g}")
    return Check(title, f"{', '.join(figures)}, over {(warm[-1].at - warm[0].at) / 60:.0f} minutes", failures)


def _coverage(record: Record) -> Check:
    """A run in which these never happened would pass without having shown anything about them."""
    answered = [each for each in record.exchanges if each.status and not (each.flaw or each.error)]
    tried = [each for each in record.exchanges if each.kind != "bad"]
    evicted = record.evicted
    reloads = sum(
        any(other.model == life.model and other.began_at > life.began_at for other in record.workers)
        for life in evicted
    )
    wanted = {f"an answer for {each.model} of the kind {each.kind}": False for each in tried}
    wanted |= {f"an answer for {each.model} of the kind {each.kind}": True for each in answered}
    wanted |= {
        "a model that was evicted and loaded again": reloads > 0,
        "a killed and a frozen worker": len({fault.signal for fault in record.faults}) == 2,
        "a request that a fault failed": any(each.error for each in tried),
        "a client that stalled and one that left": {"stalls", "leaves"} <= {each.manner for each in tried},
    }
    failures = [f"the run lacked {what}" for what, happened in wanted.items() if not happened]
    return Check("Pressure", f"{len(evicted)} evictions for memory, {reloads} of them reloaded", failures)


def _name(exchange: Exchange, record: Record) -> str:
    how = f"{exchange.dialect}{', streamed' * exchange.stream}, client {exchange.manner}"
    return f"at {exchange.sent_at - record.began_at:.0f} s, {exchange.kind} on {exchange.model} ({how})"
