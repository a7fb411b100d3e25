"""How often guesses of each kind come true."""

from typing import NamedTuple

PRIOR_WEIGHT = 6
"""A chance that was taken over counts as so many trials."""
REQUEST_TRIALS, MODEL_TRIALS = 48, 256
"""About how many trials are remembered."""


class Kind(NamedTuple):
    """Guesses that are about equally good."""

    source: str
    first_chance: float
    """That one is right if those before it were. It stands until there are measurements."""


class Acceptance:
    """That of a request starts from that of its model, and adds to it."""

    def __init__(self, model: "Acceptance | None" = None) -> None:
        self._model = model
        self._most_trials = REQUEST_TRIALS if model else MODEL_TRIALS
        self._chances: dict[Kind, float] = {}
        self._trials: dict[Kind, int] = {}

    def chance(self, kind: Kind) -> float:
        if (chance := self._chances.get(kind)) is not None:
            return chance
        return self._model.chance(kind) if self._model else kind.first_chance

    def record(self, kind: Kind, *, right: bool) -> None:
        chance = self.chance(kind)
        self._trials[kind] = trials = min(self._trials.get(kind, PRIOR_WEIGHT) + 1, self._most_trials)
        self._chances[kind] = chance + (right - chance) / trials
        if self._model:
            self._model.record(kind, right=right)
