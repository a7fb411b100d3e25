"""Many clients, five models and injured workers, all at once."""

import random
import time
from functools import partial
from itertools import chain, cycle, islice

from benchmarks.soak.cases import Catalogue
from benchmarks.soak.client import READING, Client, Habit
from benchmarks.soak.judge import SHORTEST_SOAK_S
from benchmarks.soak.models import ALL, EMBEDDER, GLANCES, NARROW, STEADY
from benchmarks.soak.record import Record
from benchmarks.soak.stage import Plan, note, side_by_side, staged
from benchmarks.soak.watch import Watch
from ollama_native import machine

HANG_TIMEOUT_S = 20
"""Well above the longest step on cores that five models share."""

_IMAGE_CACHE_SHARE = 0.6
"""Of the available memory. A vision model claims its whole cache of images but fills little of it, so two of them
are short of memory by the server's real accounts, while the machine's other users are not."""
_CROWD = (STEADY, NARROW, STEADY, EMBEDDER, STEADY, STEADY)
"""The models of the clients, in turn, after one client for each vision model."""
_PAUSE_S = {STEADY: 3.0, NARROW: 12.0, EMBEDDER: 4.0, **dict.fromkeys(GLANCES, 30.0)}
"""The mean between a client's requests. Each busy worker gets an equal share of the cores, so these divide them."""
_RESTLESS_CLIENTS = 5
"""They never pause, so the cores are busy however quick they are."""
_FAULT_EVERY_S = 45.0
_SPARED_FAULTS = {
    STEADY: ((0.03, False), (0.08, True), (0.93, True), (0.98, False)),
    EMBEDDER: ((0.02, False), (0.06, True), (0.91, True), (0.97, False)),
}
"""When in the run, and whether it is frozen. Between the second and the third, one worker lives."""
_SHORT_RUN_FAULTS = {STEADY: ((0.15, False), (0.6, True)), EMBEDDER: ((0.4, False),)}
"""A tenth of a short run is no longer than a freeze, so the others would overlap."""


def soak(plan: Plan, duration_s: float, clients: int) -> Record:
    catalogue = Catalogue(plan.seed, min(1.0, duration_s / (3 * SHORTEST_SOAK_S)))
    settings = {
        "OLLAMA_KEEP_ALIVE": "24h",
        "OLLAMA_MAX_LOADED_MODELS": str(len(ALL)),
        "OLLAMA_NATIVE_IMAGE_CACHE": str(int(machine.available_memory() * _IMAGE_CACHE_SHARE)),
        "OLLAMA_NATIVE_HANG_TIMEOUT": str(HANG_TIMEOUT_S),
        "OLLAMA_LOAD_TIMEOUT": str(HANG_TIMEOUT_S),
    }
    with staged(plan, ALL, settings) as stage:
        stage.rehearse(catalogue)
        note(f"soaking for {duration_s / 60:g} minutes")
        end = time.monotonic() + duration_s
        tasks = [partial(_injure, stage.watch, random.Random(plan.seed), end, duration_s)]
        models = list(islice(chain(GLANCES, cycle(_CROWD)), clients))
        for number, model in enumerate(models):
            restless = model == STEADY and models[:number].count(STEADY) < _RESTLESS_CLIENTS
            dice, pause_s = random.Random(f"{plan.seed} {number}"), 0 if restless else _PAUSE_S[model]
            tasks.append(partial(_visit, stage.client(), catalogue, model, dice, pause_s, end))
        side_by_side(tasks)
        return stage.record(end, map(catalogue.first, ALL))


def _visit(client: Client, catalogue: Catalogue, model: str, dice: random.Random, pause_s: float, end: float) -> None:
    while _sleep_until(time.monotonic() + dice.uniform(0, 2 * pause_s), end):
        case = catalogue.draw(dice, model)
        # A client that must keep its model busy cannot also stall.
        habit = _habit(dice, stalls=case.kind == "wordy") if pause_s else READING
        client.ask(case, dice.choice(case.dialects), stream=dice.random() < 0.6, habit=habit)
        if dice.random() < 0.5:
            client.hang_up()


def _habit(dice: random.Random, *, stalls: bool) -> Habit:
    chance = dice.random()
    if stalls or chance < 0.01:
        return Habit("stalls", dice.randint(0, 2), partial(time.sleep, dice.uniform(2, 30)))
    if chance < 0.02:
        return Habit("leaves", sent_share=dice.random())
    if chance < 0.06:
        # By then its request may be queued, loading, being read or being answered.
        return Habit("leaves", pause=partial(time.sleep, dice.expovariate(0.5)))
    return Habit("leaves", dice.randint(1, 5)) if chance < 0.1 else READING


def _injure(watch: Watch, dice: random.Random, end: float, duration_s: float) -> None:
    start, faults = end - duration_s, []
    for model, fixed in (_SPARED_FAULTS if duration_s >= SHORTEST_SOAK_S else _SHORT_RUN_FAULTS).items():
        faults += [(start + share * duration_s, model, freeze) for share, freeze in fixed]
    for number in range(int(duration_s / _FAULT_EVERY_S)):
        at = start + (number + dice.uniform(0.25, 0.75)) * _FAULT_EVERY_S
        faults.append((at, dice.choice([NARROW, NARROW, *GLANCES]), dice.random() < 0.3))
    for at, model, freeze in sorted(faults):
        # A model that is not loaded is waited for, so some faults strike a load.
        while _sleep_until(at, end) and not watch.harm(model, freeze=freeze):
            model = dice.choice(GLANCES) if model in GLANCES else model
            at = time.monotonic() + 0.1


def _sleep_until(moment: float, end: float) -> bool:
    """False, at once, if the run will be over by then."""
    if moment < end:
        time.sleep(max(0, moment - time.monotonic()))
    return time.monotonic() < end and moment < end
