"""How long a step takes, by the number of its tokens."""

import itertools
import math
from typing import NamedTuple

KNOTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
"""Between two of these numbers of tokens, time is taken to grow as a power of the number."""
FREE_TOKENS = 8
"""Until steps have been timed, one pass over the weights is taken to cost as much as computing so many tokens."""
FIRST_CHANGE = 0.05
LARGEST_SURPRISE = 0.4
"""As a logarithm. A step that is further from its estimate was probably held up by something else."""
SLOWEST_LEARNING = 0.05
FORGETTING_STEPS, FORGETTING = 128, 0.03
"""Estimates drift back to the first guess, so that a size that once seemed dear is tried again."""

_SEGMENTS = list(itertools.pairwise(KNOTS))
_FIRST_POWERS = [(low + high) / (low + high + 2 * FREE_TOKENS) for low, high in _SEGMENTS]


class _Step(NamedTuple):
    sequences: int
    tokens: int
    changed: bool
    """Its size was not that of the step before it."""
    unit_s: float


_NO_STEP = _Step(0, 0, False, 0.0)


class StepCost:
    """Learns from the ratio of one step's time to the next one's.

    Times drift with the depth of the context and the load on the machine, so steps far apart cannot be compared.
    """

    def __init__(self) -> None:
        self._powers = _FIRST_POWERS.copy()
        self._lessons = [0.0] * len(_SEGMENTS)
        self._relative = self._tabulate()
        self._unit_s = 0.0
        self._change = FIRST_CHANGE
        self._last = _NO_STEP
        self._steps = 0

    def relative(self, tokens: int) -> float:
        """The time of a step, if that of a step of one token is 1."""
        return self._relative[tokens] if tokens <= KNOTS[-1] else self._relative[-1] * tokens / KNOTS[-1]

    def change(self, sequences: int) -> float:
        """What drafting adds to that, because llama.cpp builds its graph anew whenever the size of a step changes."""
        return self._change * (2 if self._last.tokens == sequences else 1)

    @property
    def unit_s(self) -> float:
        """What a step of one token takes just now, or 0 before any was timed."""
        return self._unit_s

    def record(self, sequences: int, tokens: int, elapsed_s: float) -> None:
        last, changed = self._last, tokens != self._last.tokens
        unit_s = max(elapsed_s, 1e-9) / (self.relative(tokens) + self._change * changed)
        if sequences == last.sequences and (changed or last.changed):
            surprise = max(-LARGEST_SURPRISE, min(LARGEST_SURPRISE, math.log(unit_s / last.unit_s)))
            if changed:
                self._learn(last.tokens, tokens, surprise)
            else:
                self._change = max(0, self._change - SLOWEST_LEARNING * surprise)
            unit_s = max(elapsed_s, 1e-9) / (self.relative(tokens) + self._change * changed)
        self._last = _Step(sequences, tokens, changed, unit_s)
        self._unit_s += 0.25 * (min(unit_s, 2 * self._unit_s) - self._unit_s) if self._unit_s else unit_s
        self._steps += 1
        if self._steps % FORGETTING_STEPS == 0:
            self._powers = [
                old + FORGETTING * (new - old) for old, new in zip(self._powers, _FIRST_POWERS, strict=True)
            ]
            self._relative = self._tabulate()

    def interrupt(self) -> None:
        """Other work came between the last step and the next."""
        self._last = _NO_STEP

    def _learn(self, before: int, after: int, surprise: float) -> None:
        """Normalised least mean squares, on the logarithms."""
        low, high = sorted((before, after))
        spans = [max(0.0, math.log(min(high, stop) / max(low, start))) for start, stop in _SEGMENTS]
        # The constant keeps the noise of two nearly equal steps from being taken for a steep slope.
        step = (surprise if after > before else -surprise) / (0.05 + sum(span**2 for span in spans))
        for index, span in enumerate(spans):
            if span:
                rate = max(SLOWEST_LEARNING, 1 / (2 + self._lessons[index]))
                self._lessons[index] += span / sum(spans)
                # More tokens never take less time, but without a tile for each size can take more than their share.
                self._powers[index] = max(0.02, min(1.5, self._powers[index] + rate * step * span))
        self._relative = self._tabulate()

    def _tabulate(self) -> list[float]:
        table = [0.0, 1.0]
        for (start, stop), power in zip(_SEGMENTS, self._powers, strict=True):
            table += [table[start] * (tokens / start) ** power for tokens in range(start + 1, stop + 1)]
        return table
