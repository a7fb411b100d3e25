"""A run's outcome, for a reader and for a program."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from statistics import median

from benchmarks.soak.judge import Check
from benchmarks.soak.record import Record

_SHOWN_FAILURES = 5


def lines(record: Record, checks: list[Check]) -> Iterator[str]:
    yield "| Model | Requests | Median, s | Longest, s | Loads | Evictions | Faults |\n|---|--:|--:|--:|--:|--:|--:|"
    waits = defaultdict(list)
    for each in record.exchanges:
        if each.manner == "reads" and each.status == 200:
            waits[each.model].append(each.ended_at - each.sent_at)
    loads = [life for life in record.workers if record.began_at < life.began_at < record.ended_at]
    for model, seconds in sorted(waits.items()):
        requests = sum(each.model == model for each in record.exchanges)
        counts = ([each.model for each in group].count(model) for group in (loads, record.evicted, record.faults))
        cells = [model, f"{requests:,}", f"{median(seconds):.1f}", f"{max(seconds):.1f}", *map(str, counts)]
        yield f"| {' | '.join(cells)} |"
    yield "\n| Check | Result | Figures |\n|---|---|---|"
    for check in checks:
        yield f"| {check.title} | {'FAILED' if check.failures else 'passed'} | {check.figures} |"
    for check in checks:
        if check.failures:
            yield f"\n{check.title}: {len(check.failures)} failures"
            yield from (f"- {failure}" for failure in check.failures[:_SHOWN_FAILURES])


def write(path: Path, settings: Mapping[str, object], record: Record, checks: list[Check]) -> None:
    content = {"settings": settings, "checks": list(map(asdict, checks)), "record": asdict(record)}
    path.write_text(json.dumps(content, default=str), encoding="utf-8")
