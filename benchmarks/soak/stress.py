"""One model under two bursts: streams that are all read, and streams that are all abandoned."""

import random
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import psutil

from benchmarks.soak.cases import chat, wordy
from benchmarks.soak.client import Habit
from benchmarks.soak.judge import Check
from benchmarks.soak.models import STEADY
from benchmarks.soak.record import Case, Record
from benchmarks.soak.stage import Plan, Stage, note, side_by_side, staged
from ollama_native.settings import DEFAULT_PARALLEL

ABANDONED_STREAMS = 32
_VARIANTS = 32
_IDLE_WATCH_S = 2.0
_MOST_IDLE_CPU_S = 0.1
"""A single reply that went on would take all of a core."""


def stress(plan: Plan, streams: int) -> tuple[Record, list[Check]]:
    dice = random.Random(plan.seed)
    cases = [replace(chat(dice, STEADY), limit=16) for _ in range(_VARIANTS)]
    with staged(plan, [STEADY], {}) as stage:
        stage.rehearse(cases)
        checks = [_burst(stage, dice.choices(cases, k=streams), dice), _abandon(stage, cases[0], dice)]
        return stage.record(time.monotonic(), cases[:1]), checks


def _burst(stage: Stage, cases: list[Case], dice: random.Random) -> Check:
    """Each client reads only once all have sent, so the server has every stream open at one time."""
    note(f"sending {len(cases)} streams")
    clients, habit = [stage.client() for _ in cases], Habit(pause=partial(_meet, threading.Barrier(len(cases))))
    started_at = time.monotonic()
    side_by_side(
        partial(client.ask, case, dice.choice(case.dialects), stream=True, habit=habit)
        for client, case in zip(clients, cases, strict=True)
    )
    right = sum(not (each.flaw or each.error) for client in clients for each in client.exchanges)
    figures = f"{right} of {len(cases)} streams finished in {time.monotonic() - started_at:.1f} s"
    return Check("Burst", figures, [] if right == len(cases) else ["not all of them finished"])


def _abandon(stage: Stage, probe: Case, dice: random.Random) -> Check:
    """Those that can run at once leave after their first token, and with them those that are still queued."""
    note(f"abandoning {ABANDONED_STREAMS} streams")
    # With the end of a turn banned, each would go on for thousands of tokens.
    options = {"temperature": 1.0, "num_predict": -1, "logit_bias": {"0": -100, "2": -100}}
    endless = [
        replace(wordy(dice, STEADY), kind="endless", extra={"options": options}) for _ in range(ABANDONED_STREAMS)
    ]
    running, leaving = threading.Barrier(DEFAULT_PARALLEL + 1), threading.Barrier(ABANDONED_STREAMS)

    def run(case: Case) -> None:
        stage.client().ask(case, "generate", stream=True, habit=Habit("leaves", 1, partial(_meet, running, leaving)))

    def queue(cases: list[Case]) -> None:
        _meet(running)
        habit = Habit("leaves", pause=partial(_meet, leaving))
        side_by_side(partial(stage.client().ask, case, "generate", stream=True, habit=habit) for case in cases)

    first, rest = endless[:DEFAULT_PARALLEL], endless[DEFAULT_PARALLEL:]
    side_by_side([*(partial(run, case) for case in first), partial(queue, rest)])
    left_at = time.monotonic()
    stage.client().ask(replace(probe, limit=1), probe.dialects[0], stream=False)
    ready_s, workers = time.monotonic() - left_at, stage.server.children()
    before_s = _cpu_s(workers)
    time.sleep(_IDLE_WATCH_S)
    busy_s = _cpu_s(workers) - before_s
    figures = (
        f"{ABANDONED_STREAMS} streams; the next request took {ready_s:.2f} s, "
        f"and then the worker used {busy_s:.2f} s of CPU in {_IDLE_WATCH_S:g} s"
    )
    failures = ["the streams did not all start"] * (running.broken or leaving.broken)
    return Check("Abandoned", figures, failures + ["their work went on"] * (busy_s > _MOST_IDLE_CPU_S))


def _meet(*barriers: threading.Barrier) -> None:
    """A client that has failed never comes, and the others go on without it."""
    for barrier in barriers:
        with suppress(threading.BrokenBarrierError):
            barrier.wait(120)


def _cpu_s(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)
