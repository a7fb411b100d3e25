"""Compares two sides' losses on the same tokens."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

_RUN_TOKENS = 32


@dataclass(frozen=True)
class Comparison:
    tokens: int
    ours: float
    upstream: float
    standard_error: float
    """Of `change`."""

    @property
    def change(self) -> float:
        """Our perplexity against upstream's, as a share of it."""
        return self.ours / self.upstream - 1


def compare(ours: Sequence[float], upstream: Sequence[float]) -> Comparison:
    differences = [one - other for one, other in zip(ours, upstream, strict=True)]
    starts = range(0, len(differences) - _RUN_TOKENS + 1, _RUN_TOKENS)
    runs = [fmean(differences[start : start + _RUN_TOKENS]) for start in starts]
    # A small difference of mean losses, in nats, is the relative difference of the perplexities.
    error = stdev(runs) / math.sqrt(len(runs))
    return Comparison(len(differences), math.exp(fmean(ours)), math.exp(fmean(upstream)), error)
