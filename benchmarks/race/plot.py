"""Draws a race's ratios: `python -m benchmarks.race.plot RESULTS.json PLOT.svg`. Needs the `bench` extra."""

import argparse
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from benchmarks.race.results import BASELINE, OURS, Results

# The background is left to the page, so every colour has a contrast of at least 3:1 with both white and near-black.
INK = "#78818c"
OUR_COLOUR = "#1f7ae0"
PEER_COLOURS = ("#c9730a", "#b455c8", "#1a9470")
STYLE: dict[Any, object] = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], INK),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "axes.spines.left"], False),
    "font.size": 10,
    # The same samples then give the same file.
    "svg.hashsalt": "race",
}


def ratios(results: Results) -> dict[str, dict[str, tuple[float, float, float]]]:
    """For each row of speeds, each contestant's lowest, median and highest sample over the baseline's median."""
    found = {}
    for row, field in results.standings().items():
        if row.higher_is_better and BASELINE in field:
            divisor = field[BASELINE][0].median
            found[f"{row.work}\n{row.model}"] = {
                name: (min(best.values) / divisor, best.median / divisor, max(best.values) / divisor)
                for name, (best, *_) in field.items()
                if name != BASELINE
            }
    return found


def draw(results: Results, target: Path) -> None:
    rows = ratios(results)
    names = [name for name in results.versions if any(name in field for field in rows.values())]
    peer_colours = iter(PEER_COLOURS)
    thickness = 0.8 / max(len(names), 1)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 1.3 + len(rows) * max(0.45, 0.2 * len(names))), layout="constrained")
        axes = figure.subplots()
        for index, name in enumerate(names):
            colour = OUR_COLOUR if name == OURS else next(peer_colours)
            offset = (index - (len(names) - 1) / 2) * thickness
            bars = {place + offset: field[name] for place, field in enumerate(rows.values()) if name in field}
            axes.barh(list(bars), [middle for _, middle, _ in bars.values()], 0.9 * thickness, color=colour, label=name)
            for place, (low, middle, high) in bars.items():
                axes.plot([low, high], [place, place], color=INK, linewidth=1.2, marker="|" if low < high else "")
                if name == OURS:
                    axes.text(high, place, f"  {middle:.2f}×", color=colour, va="center", fontweight="bold")
        axes.axvline(1, color=INK, linewidth=1, linestyle="--", label=BASELINE)
        axes.set_yticks(range(len(rows)), list(rows))
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0)
        axes.margins(x=0.12)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}×"))
        axes.set_xlabel(f"Speed relative to {BASELINE}: median and range of the rounds")
        figure.legend(loc="outside upper right", ncols=len(names) + 1, frameon=False)
        figure.savefig(target, transparent=True, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race.plot", description="Draw a race's ratios.")
    parser.add_argument("results", type=Path, help="the raw samples of a race, as JSON")
    parser.add_argument("plot", type=Path, help="the file to write, such as docs/performance.svg")
    arguments = parser.parse_args()
    try:
        results = Results.load(arguments.results)
    except (OSError, KeyError, TypeError, ValueError) as error:
        parser.error(f"cannot read a race's samples from {arguments.results}: {error}")
    if not any(ratios(results).values()):
        parser.error(f"{arguments.results} has no speed of both {BASELINE} and another contestant")
    draw(results, arguments.plot)


if __name__ == "__main__":
    main()
