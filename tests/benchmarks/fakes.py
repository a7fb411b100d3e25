"""A model's language without a model."""

import re
from pathlib import Path

from benchmarks.race import heats
from benchmarks.race.costs import Costs
from benchmarks.race.models import RaceModel
from benchmarks.race.workloads import WORKLOADS

WORK = {workload.key: workload for workload in WORKLOADS}


class Language:
    def count(self, text):
        """A start token, then up to three letters a token, so that most words take several."""
        return 1 + len(re.findall(r"\w{1,3}|\S", text))

    def chat(self, request, system=""):
        return f"<system>{system or 'You are a helpful assistant.'}<user>{request}<assistant>"


def plan(*keys, rounds=1, gguf=Path("model.gguf")):
    model = RaceModel("Tiny", "tiny", gguf, is_embedding=False)
    return heats.plan(model, Costs(), Language(), [WORK[key] for key in keys], rounds)
