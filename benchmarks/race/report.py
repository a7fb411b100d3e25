"""Turns results into Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from benchmarks.race.results import BASELINE, OURS, Results, Row, Standing

_Standings: TypeAlias = Mapping[Row, Mapping[str, Sequence[Standing]]]

# The servers' threads wait for one another by spinning, so one that loses its core stalls them all.
_QUIET_CORES = 0.15


def markdown(results: Results, *, losers: bool = True) -> str:
    standings = results.standings()
    device = f"{results.gpu} and {results.cpu}" if results.gpu else results.cpu
    disturbed = sum(sample.other_cores > _QUIET_CORES for sample in results.samples)
    failures = [f"{lost.contestant}, {lost.model}, round {lost.round}: {lost.reason}" for lost in results.failures]
    parts = [
        f"{device}, {results.cores} cores, {results.threads} threads, {results.date}.\n"
        f"Each cell: the median of the rounds, their range as a share of it, and its ratio to {BASELINE}'s median.\n"
        "For seconds and memory, lower is better.",
        _main_table(standings, list(results.versions)),
        _listed("", (f"{name}: {version}{_rounds(results, name)}" for name, version in results.versions.items())),
        _listed("Settings that did worse:", _losers(standings) if losers else ()),
        _shares(results, standings),
        f"**The machine was not quiet:** other work took CPU during {disturbed} sample(s)." if disturbed else "",
        _listed("Not counted:", failures),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"


def _main_table(standings: _Standings, contestants: Sequence[str]) -> str:
    rows = []
    for row, field in standings.items():
        divisor = field[BASELINE][0].median if BASELINE in field else None
        cells = [_cell(field[name][0], divisor) if name in field else "" for name in contestants]
        rows.append([row.work, row.model, row.unit, *cells])
    return _table(["Work", "Model", "Unit"], contestants, rows)


def _cell(standing: Standing, divisor: float | None) -> str:
    values, middle = standing.values, standing.median
    spread = f" ({(max(values) - min(values)) / middle:.0%})" if len(values) > 1 else ""
    ratio = f" **{middle / divisor:.2f}x**" if divisor else ""
    return number(middle) + spread + ratio + (f", {standing.variant}" if standing.variant else "")


def _rounds(results: Results, contestant: str) -> str:
    return f"; {len({sample.round for sample in results.samples if sample.contestant == contestant})} round(s)"


def _losers(standings: _Standings) -> Iterable[str]:
    for row, field in standings.items():
        for contestant, (_, *others) in field.items():
            for other in others:
                settings = other.variant or "usual settings"
                yield f"{row.work}, {row.model}: {contestant} with {settings}, {number(other.median)} {row.unit}"


def _shares(results: Results, standings: _Standings) -> str:
    if not results.ceilings:
        return ""
    # Whatever disturbs a measurement of a ceiling lowers it, so the highest is the truest.
    bandwidth = max(ceiling.bytes_per_s for ceiling in results.ceilings)
    peak = max(ceiling.operations_per_s for ceiling in results.ceilings)
    rows = []
    for row, field in standings.items():
        if row.operations and OURS in field:
            read, done = (field[OURS][0].median * cost for cost in (row.weight_bytes, row.operations))
            shares = [f"{number(used / 1e9)} ({used / most:.0%})" for used, most in ((read, bandwidth), (done, peak))]
            rows.append([row.work, row.model, *shares])
    lead = (
        f"The machine reads memory at up to {number(bandwidth / 1e9)} GB/s and does up to {number(peak / 1e9)} GOP/s "
        f"in int8 ({results.ceilings[0].instructions})."
    )
    table = _table(["Work", "Model"], ["Weights read, GB/s", "Weight products, GOP/s"], rows)
    return f"{lead} The shares of {OURS}:\n\n{table}" if rows else lead


def _table(labels: Sequence[str], figures: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [[*labels, *figures], ["---"] * len(labels) + ["---:"] * len(figures), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _listed(title: str, items: Iterable[str]) -> str:
    body = "\n".join(f"- {item}" for item in items)
    return body and f"{title}\n\n{body}".lstrip()
