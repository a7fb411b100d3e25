"""Draws a sweep: `python -m benchmarks.gpu.plot RESULTS.json [PLOT]`. Needs the `bench` extra."""

import argparse
from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import StrMethodFormatter

from benchmarks.gpu import points
from benchmarks.gpu.points import Figure, Point
from benchmarks.race.plot import OUR_COLOUR, PEER_COLOURS, STYLE
from benchmarks.race.results import BASELINE, OURS, Results, Standing

_COLOURS = {OURS: OUR_COLOUR, BASELINE: PEER_COLOURS[0]}


def curves(results: Results, figure: Figure, *, by_clients: bool) -> dict[str, dict[int, Standing]]:
    """For each contestant, its best at each number of clients or at each length of one client's prompt."""
    found: dict[str, dict[int, Standing]] = {}
    for row, field in results.standings().items():
        point, title = Point.of(row)
        belongs = point.prompt_tokens == points.SHORT_PROMPT_TOKENS if by_clients else point.clients == 1
        if title == figure.title and belongs:
            for name, (best, *_) in field.items():
                found.setdefault(name, {})[point.clients if by_clients else point.prompt_tokens] = best
    return {name: dict(sorted(curve.items())) for name, curve in found.items()}


def draw(results: Results, target: Path) -> None:
    memories = [
        each
        for each in (points.GPU_MEMORY, points.HOST_MEMORY)
        if curves(results, each, by_clients=True) or curves(results, each, by_clients=False)
    ]
    with matplotlib.rc_context(STYLE):
        canvas = Canvas(figsize=(4 * (2 + len(memories)), 7), layout="constrained")
        for row, by_clients in zip(canvas.subplots(2, 2 + len(memories)), (True, False), strict=True):
            speed = points.THROUGHPUT if by_clients else points.DECODING
            for axes, figure in zip(row, (speed, points.FIRST_TOKEN, *memories), strict=True):
                _panel(axes, figure, curves(results, figure, by_clients=by_clients))
                axes.set_xlabel(
                    f"Clients, with prompts of {points.SHORT_PROMPT_TOKENS} tokens"
                    if by_clients
                    else "Tokens in one client's prompt"
                )
        model = results.samples[0].row.model
        canvas.suptitle(f"{model} on {results.gpu or results.cpu}: medians, ranges, and ours over {BASELINE}'s best")
        for name, colour in _COLOURS.items():
            canvas.axes[0].plot([], [], color=colour, marker="o", label=name)
        canvas.legend(loc="outside lower center", ncols=2, frameon=False)
        canvas.savefig(target, dpi=110)


def _panel(axes: Axes, figure: Figure, found: Mapping[str, Mapping[int, Standing]]) -> None:
    for name, curve in found.items():
        places, standings = list(curve), curve.values()
        axes.plot(places, [each.median for each in standings], color=_COLOURS[name], marker="o", markersize=4)
        lowest, highest = ([pick(each.values) for each in standings] for pick in (min, max))
        axes.fill_between(places, lowest, highest, color=_COLOURS[name], alpha=0.15, linewidth=0)
    for place, ours in found.get(OURS, {}).items():
        if peer := found.get(BASELINE, {}).get(place):
            axes.annotate(
                f"{ours.median / peer.median:.2f}×",
                (place, max(ours.median, peer.median)),
                xytext=(0, 6),
                textcoords="offset points",
                ha="center",
                color=OUR_COLOUR,
                fontsize=8,
            )
    better = "higher" if figure.higher_is_better else "lower"
    axes.set_title(f"{figure.title[0].upper()}{figure.title[1:]}, {figure.unit} ({better} is better)", fontsize=10)
    if found:
        axes.set_xscale("log", base=2)
        ticks = sorted({place for curve in found.values() for place in curve})
        axes.set_xticks(ticks, [str(tick) for tick in ticks])
        axes.minorticks_off()
        axes.margins(x=0.08)
        axes.set_ylim(0, 1.15 * max(max(each.values) for curve in found.values() for each in curve.values()))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.grid(axis="y", alpha=0.3)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.plot", description="Draw a sweep.")
    parser.add_argument("results", type=Path, help="the samples of a sweep, as JSON")
    parser.add_argument("plot", type=Path, nargs="?", help="the file to write (default: a PNG beside them)")
    arguments = parser.parse_args()
    try:
        draw(Results.load(arguments.results), arguments.plot or arguments.results.with_suffix(".png"))
    except (OSError, LookupError, TypeError, ValueError) as error:
        parser.error(f"cannot draw a sweep from {arguments.results}: {error}")


if __name__ == "__main__":
    main()
