"""Turns results into a Markdown table."""

from collections.abc import Mapping, Sequence
from statistics import median

from benchmarks.race.results import Results, Row

# The servers' threads wait for one another by spinning, so one that loses its core stalls them all.
_QUIET_CORES = 0.15


def markdown(results: Results) -> str:
    contestants = list(results.versions)
    values: dict[Row, dict[str, list[float]]] = {}
    for sample in results.samples:
        values.setdefault(sample.row, {}).setdefault(sample.contestant, []).append(sample.value)
    works = list(dict.fromkeys(row.work for row in values))

    table = [["Work", "Model", "Unit", *contestants], ["---"] * 3 + ["---:"] * len(contestants)]
    for row in sorted(values, key=lambda row: (not row.higher_is_better, works.index(row.work))):
        divisor = _baseline(row, values[row], results.baselines)
        cells = [_cell(values[row].get(contestant, ()), divisor) for contestant in contestants]
        table.append([row.work, row.model, row.unit, *cells])

    device = f"{results.gpu} and {results.cpu}" if results.gpu else results.cpu
    lines = [
        f"{device}, {results.cores} cores, {results.threads} threads, {results.date}.",
        f"Each cell: the median of {results.rounds} round(s), their range as a share of it, and its ratio to",
        "llama-server's better median. For memory, lower is better.",
        "",
        *(f"| {' | '.join(cells)} |" for cells in table),
        "",
        *(f"- {contestant}: {version}" for contestant, version in results.versions.items()),
    ]
    if disturbed := sum(sample.other_cores > _QUIET_CORES for sample in results.samples):
        lines += ["", f"**The machine was not quiet:** other work took CPU during {disturbed} sample(s)."]
    if results.failures:
        lines += ["", "Not counted:", ""]
        lines += [f"- {lost.contestant}, {lost.model}, round {lost.round}: {lost.reason}" for lost in results.failures]
    return "\n".join(lines) + "\n"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}"


def _baseline(row: Row, values: Mapping[str, Sequence[float]], baselines: Sequence[str]) -> float | None:
    medians = [median(values[name]) for name in baselines if name in values]
    return (max if row.higher_is_better else min)(medians) if medians else None


def _cell(values: Sequence[float], divisor: float | None) -> str:
    if not values:
        return ""
    middle = median(values)
    spread = f" ({(max(values) - min(values)) / middle:.0%})" if len(values) > 1 else ""
    return number(middle) + spread + (f" **{middle / divisor:.2f}x**" if divisor else "")
