"""Lays a step out so that attention visits few cells, in few passes over the weights."""

from collections.abc import Callable
from itertools import groupby, pairwise

from ollama_native.engine.cache import Slot
from ollama_native.engine.scheduler import Run

PASS_TOKENS = 32
"""One more pass takes about as long as computing so many more tokens,"""
PASS_CELLS = 2**15
"""or as reading so many cells,"""
PASS_PAIRS = 2**20
"""or as attention over so many pairs of a token and a cell."""


def least_copied_tokens(num_ctx: int) -> int:
    """A split cache copies a slot's whole window and then plans its graph anew, which takes as long as so many."""
    return PASS_TOKENS + num_ctx // 512


def group_by_length(runs: list[Run], pool_cells: int) -> list[list[Run]]:
    """The passes for a cache whose cells are listed, shortest runs first.

    Each run attends to its own cells only if all in its pass have one length. Otherwise each attends to those of all.
    """

    def pairs(group: list[Run]) -> int:
        depths = [run.position + run.length for run in group]
        cells = max(depths) if group[0].length == group[-1].length else min(sum(depths), pool_cells)
        return cells * sum(run.length for run in group)

    passes: list[list[Run]] = []
    for _, equals in groupby(sorted(runs, key=lambda run: run.length), lambda run: run.length):
        group = list(equals)
        if passes and pairs(passes[-1] + group) <= pairs(passes[-1]) + pairs(group) + PASS_PAIRS:
            passes[-1] += group
        else:
            passes.append(group)
    return passes


def fillers(runs: list[Run], slot_of: Callable[[int], Slot], num_ctx: int, room_tokens: int) -> list[Slot]:
    """The slots that should get padding as long as the shortest of these runs, which are in order of their slots.

    In a split cache only consecutive slots share a pass, so this closes each gap that costs less than one.
    """
    length = min(run.length for run in runs)
    filled: list[Slot] = []
    for before, after in pairwise(runs):
        gap = [slot_of(index) for index in range(before.slot.id + 1, after.slot.id)]
        cost = sum(length / PASS_TOKENS + len(slot.tokens) / PASS_CELLS for slot in gap)
        has_room = (len(filled) + len(gap)) * length <= room_tokens
        if cost <= 1 and has_room and all(_can_take(slot, length, num_ctx) for slot in gap):
            filled += gap
    return filled


def _can_take(slot: Slot, length: int, num_ctx: int) -> bool:
    # There is no position for a token among the rows of an image.
    return len(slot.tokens) + length <= num_ctx and not (slot.tokens and slot.tokens[-1] < 0)
