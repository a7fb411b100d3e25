"""Gives all runs of a decoding step one of a few lengths, and keeps it for as long as that pays.

llama.cpp builds its graph anew whenever the shape of a step changes, and CUDA replays one only after two alike.
"""

from ollama_native.engine.drafting.cost import StepCost
from ollama_native.engine.drafting.drafter import LEAST_GAIN, Drafter
from ollama_native.engine.generation import Generation

WIDTHS = (1, 2, 4, 8, 16)
CHANGE_STEPS = 2.0
"""What it costs to go to another shape and back, in steps. The width changes once staying has lost as much."""
WARMING_STEPS = 2


class _SteadyCost(StepCost):
    """Leaves out the first steps of a shape, whose time is mostly that of the change."""

    def __init__(self) -> None:
        super().__init__()
        self._shape, self._repeats = (0, 0), 0

    def record(self, sequences: int, tokens: int, elapsed_s: float) -> None:
        self._repeats = self._repeats + 1 if (sequences, tokens) == self._shape else 0
        self._shape = sequences, tokens
        if self._repeats >= WARMING_STEPS:
            super().record(sequences, tokens, elapsed_s)

    def interrupt(self) -> None:
        super().interrupt()
        self._shape = 0, 0


class EvenDrafter(Drafter):
    _cost_kind = _SteadyCost
    _missed: dict[int, float] | None = None
    """For each width, the steps that it would lately have saved."""

    def propose(self, jobs: list[Generation]) -> dict[Generation, list[int]]:
        room = self._num_ctx - max(len(job.task.sequence.tokens) for job in jobs)
        widths = [width for width in WIDTHS if width - 1 <= room and width * len(jobs) <= self._most_rows]
        guesses, spent = self._guess(jobs) if len(widths) > 1 else ({}, 0.0)
        if not guesses:
            self.width, self._missed = 1, None
            return {}
        rates = {}
        for width in widths:
            tokens = len(jobs) + sum(sum(guess.chances[: width - 1]) for guess in guesses.values())
            rates[width] = tokens / (self.cost.relative(width * len(jobs)) + spent) / (LEAST_GAIN if width > 1 else 1)
        self._choose_width(rates)
        return {job: draft for job, guess in guesses.items() if (draft := guess.tokens[: self.width - 1])}

    def _choose_width(self, rates: dict[int, float]) -> None:
        """From the tokens that each promises for a unit of time."""
        if self.width not in rates:
            self.width, self._missed = max(rates, key=rates.__getitem__), None
            return
        before, now = self._missed or {}, rates[self.width]
        self._missed = missed = {width: max(0, before.get(width, 0) + rate / now - 1) for width, rate in rates.items()}
        if missed[best := max(missed, key=missed.__getitem__)] >= CHANGE_STEPS:
            self.width, self._missed = best, None
