"""Which models give way to a new one, and when."""

import math
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from types import SimpleNamespace

import pytest

from ollama_native.errors import ClosedError, NotEnoughMemoryError
from ollama_native.estimate import CPU
from ollama_native.runtime.leases import Runtime
from tests.processes import PATIENCE_S, wait_until
from tests.runtime.fakes import estimate, spec
from tests.runtime.machines import LARGE, SIZE, SMALL, host_of


def held_back(machine, name):
    """A request for a busy model, from when that has been told to make way."""
    leases = []

    def waits():
        leases.append(machine.lease(name))
        if admitted := leases[-1].ready.done():
            leases.pop().close()
        return not admitted

    wait_until(waits)
    return leases[0]


@pytest.fixture(params=["memory", "OLLAMA_MAX_LOADED_MODELS"])
def room_for(request, machine, monkeypatch):
    def limit(models):
        if request.param == "memory":
            machine.memory[CPU] = models * SIZE
        else:
            monkeypatch.setenv(request.param, str(models))

    return limit


def test_idle_models_go_by_shortest_keep_alive_and_then_by_name(machine, room_for):
    room_for(3)
    for name, keep_alive_s in ("c", 600), ("a", 601), ("b", 600):
        machine.use(name, keep_alive_s=keep_alive_s)
    for name, left in ("x", "acx"), ("y", "axy"), ("z", "xyz"):
        machine.use(name, keep_alive_s=math.inf)
        assert machine.names() == list(left)


def test_an_idle_model_goes_before_a_busy_one(machine, room_for):
    room_for(2)
    machine.use("idle", keep_alive_s=math.inf)
    host_of(machine.lease("busy", keep_alive_s=1))
    machine.use("new")
    assert machine.names() == ["busy", "new"]


@pytest.mark.parametrize(("gpus", "most"), [(0, 3), (2, 6)])
def test_three_models_stay_for_each_gpu_or_for_the_cpu(machine, gpus, most):
    machine.memory |= {f"GPU{index}": SIZE for index in range(gpus)}
    for name in "abcdefg":
        machine.use(name)
    assert len(machine.names()) == most


def test_a_busy_model_finishes_first_and_its_later_requests_do_not_starve_the_new_one(machine, room_for):
    room_for(1)
    running = machine.lease("busy")
    first = host_of(running)
    new = machine.lease("new")
    later = held_back(machine, "busy")
    assert not any([first.closed.is_set(), new.ready.done()])
    running.close()
    assert host_of(new).name == "new"
    assert not later.ready.done()
    new.close()
    assert host_of(later) is not first


def test_whichever_busy_model_finishes_first_makes_the_room(machine, room_for):
    room_for(2)
    first, second = machine.lease("a"), machine.lease("b")
    host, _ = host_of(first), host_of(second)
    new = machine.lease("new")
    later = held_back(machine, "a")
    second.close()
    host_of(new)
    assert host_of(later) is host


def test_a_request_that_leaves_while_it_waits_for_room_evicts_nothing(machine):
    machine.memory[CPU], machine.needs["new"] = 2 * SIZE, {CPU: 2 * SIZE}
    machine.use("idle")
    host = host_of(machine.lease("busy"))
    new = machine.lease("new")
    later = held_back(machine, "busy")
    new.close()
    assert host_of(later) is host
    assert machine.names() == ["busy", "idle"]


def test_a_load_waits_until_a_model_that_was_stopped_is_free(machine):
    machine.memory[CPU] = 2 * SIZE
    machine.needs["large"] = {CPU: 2 * SIZE}
    stopped, running = machine.use("stopped"), machine.lease("busy")
    busy = host_of(running)
    large = machine.lease("large")
    held_back(machine, "busy").close()

    def close_slowly():
        running.close()
        assert busy.closed.wait(PATIENCE_S)
        assert not wait([large.ready], timeout=0.05).done
        stopped.closed.set()

    stopped.close = close_slowly
    machine.runtime.unload("stopped")
    assert host_of(large).name == "large"


def test_closing_ends_a_wait_for_room(machine, room_for):
    room_for(1)
    host_of(machine.lease("busy"))
    new = machine.lease("new")
    held_back(machine, "busy")
    machine.runtime.close()
    machine.runtime.join()
    assert isinstance(new.ready.exception(0), ClosedError)
    assert len(machine.hosts) == 1


def test_a_model_that_could_never_fit_evicts_nothing_and_says_what_it_lacks(machine, monkeypatch):
    monkeypatch.setenv("OLLAMA_MAX_LOADED_MODELS", "2")
    machine.memory[CPU], machine.needs["vast"] = 2 * SIZE, {CPU: 3 * SIZE}
    machine.use("idle")
    host_of(machine.lease("busy"))
    with pytest.raises(NotEnoughMemoryError, match=r"vast needs 3.0 GB of CPU memory .* but 2.0 GB is available"):
        machine.use("vast")
    assert machine.names() == ["busy", "idle"]


def test_no_more_models_go_than_must(machine):
    machine.memory[CPU], machine.needs["double"] = 3 * SIZE, {CPU: 2 * SIZE}
    for name in ("a", "b", "c", "double"):
        machine.use(name)
    assert machine.names() == ["c", "double"]


@pytest.mark.parametrize(("new_size", "left"), [(4, ["a", "b", "new"]), (5, ["b", "new"]), (6, ["new"])])
def test_small_models_stay_if_the_large_one_that_must_go_leaves_room(machine, new_size, left):
    machine.memory[CPU], machine.needs = 6 * SIZE, {"large": {CPU: 4 * SIZE}, "new": {CPU: new_size * SIZE}}
    for name in ("a", "b", "large", "new"):
        machine.use(name)
    assert machine.names() == left


def test_an_idle_model_that_need_not_go_answers_while_a_busy_one_makes_way(machine):
    machine.memory[CPU], machine.needs = 4 * SIZE, {"busy": {CPU: 3 * SIZE}, "new": {CPU: 3 * SIZE}}
    small, running = machine.use("small"), machine.lease("busy")
    host_of(running)
    new = machine.lease("new")
    held_back(machine, "busy").close()
    assert machine.use("small") is small
    running.close()
    host_of(new)
    assert machine.names() == ["new", "small"]


def test_only_models_on_the_device_that_is_short_go(machine):
    machine.memory["GPU"] = SIZE
    machine.needs = {"b": {"GPU": SIZE, CPU: 1}, "c": {"GPU": SIZE, CPU: 1}}
    for name in "abc":
        machine.use(name)
    assert machine.names() == ["a", "c"]


def test_what_a_gpu_takes_of_the_cpus_memory_counts_against_both():
    needs, free = {"GPU": 2 * SIZE, CPU: SIZE}, {"GPU": 2 * SIZE, CPU: 2 * SIZE}
    estimate("apart", needs, free).check()
    with pytest.raises(NotEnoughMemoryError, match=r"needs 3.0 GB of CPU memory"):
        estimate("unified", needs, free, shared=("GPU",)).check()


def loaded_in_turn(load):
    with closing(Runtime(load)) as runtime:
        for name in "first", "second":
            with closing(runtime.lease(spec(name), SMALL)) as lease:
                host_of(lease)
        return [(resident.spec.name, resident.vram_bytes) for resident in runtime.loaded()]


def test_a_driver_that_counts_only_its_own_process_is_not_overfilled():
    def load(spec, options, make_room):
        make_room(estimate(spec.name, {"GPU": 2 * SIZE}, {"GPU": 3 * SIZE, CPU: SIZE}, capacity={"GPU": 3 * SIZE}))
        return SimpleNamespace(close=lambda: None)

    assert loaded_in_turn(load) == [("second", 2 * SIZE)]


def test_a_gpu_that_is_too_full_to_answer_is_emptied_and_asked_again():
    on_gpu = []

    def load(spec, options, make_room):
        while True:
            found = estimate(spec.name, {"GPU": SIZE}, {"GPU": SIZE, CPU: SIZE})
            if make_room(estimate(spec.name, {CPU: 1}, {CPU: SIZE}, silent=("GPU",)) if on_gpu else found) is None:
                on_gpu.append(spec.name)
                return SimpleNamespace(close=on_gpu.clear)

    assert loaded_in_turn(load) == [("second", SIZE)]


@pytest.mark.parametrize("grown_by", ["model", "owner"])
def test_in_one_process_unloading_shows_whose_the_memory_was(monkeypatch, grown_by):
    held = {"model": 0, "owner": 0}
    monkeypatch.setattr("ollama_native.machine.private_memory", lambda: sum(held.values()))
    monkeypatch.setattr("ollama_native.machine.available_memory", lambda: 3 * SIZE - sum(held.values()))

    def load(spec, options, make_room):
        make_room(estimate(spec.name, {CPU: 2 * SIZE}, {CPU: 3 * SIZE - sum(held.values())}))
        return SimpleNamespace(close=lambda: held.update(model=0))

    with closing(Runtime(load)) as runtime:
        with closing(runtime.lease(spec("first"), SMALL)) as lease:
            host_of(lease)
            held[grown_by] = 2 * SIZE
        error = runtime.lease(spec("second"), SMALL).ready.exception(PATIENCE_S)
    assert isinstance(error, NotEnoughMemoryError) if grown_by == "owner" else error is None


def test_swap_lets_one_model_run_but_keeps_no_other(machine):
    machine.memory[CPU], machine.swap_bytes, machine.needs["large"] = SIZE, 10 * SIZE, {CPU: 2 * SIZE}
    for name in ("a", "b", "large"):
        machine.use(name)
        assert machine.names() == [name]


@pytest.mark.parametrize(
    "requests",
    [[("a", SMALL, 60), ("b", SMALL, 60)], [("a", SMALL, 60), ("a", LARGE, 60)], [("a", SMALL, 0)]],
    ids=["two models", "two windows", "keep_alive 0"],
)
def test_twelve_clients_with_room_for_one_model_all_finish(machine, room_for, requests):
    room_for(1)
    mix = requests * (12 // len(requests))
    with ThreadPoolExecutor(12) as threads:
        hosts = list(threads.map(lambda request: machine.use(*request), mix, timeout=PATIENCE_S))
    assert [(host.name, host.options) for host in hosts] == [request[:2] for request in mix]
    assert len(machine.names()) == bool(requests[0][2])
