"""What a worker's death or hang costs, and how it is replaced."""

import os
import signal
import sys
from contextlib import closing
from functools import partial
from queue import Queue
from threading import Thread

import psutil
import pytest

from ollama_native.errors import ClosedError, ModelFileError, WorkerError
from ollama_native.events import Text, joined
from ollama_native.options import LoadOptions
from ollama_native.request import Request
from ollama_native.runtime.crashes import Crashes
from ollama_native.runtime.process import UnstartedError
from ollama_native.runtime.reviving import Reviving
from ollama_native.runtime.worker import Worker
from tests.models import COUNT, TEXT_MODEL, pulled
from tests.processes import PATIENCE_S, has_ended, python, wait_until
from tests.runtime.fakes import DONE, spec
from tests.runtime.machines import SMALL, host_of
from tests.runtime.workers import PARENT, ask, finish, posix_only, start, submit

IN_TURN = [Text("in"), Text("turn"), DONE]


@pytest.fixture
def host():
    with closing(Reviving("model", start)) as host:
        yield host


def occupy(host):
    events, _ = submit(host, "endless")
    events.get(timeout=PATIENCE_S)
    return events


def await_running(worker, count):
    """A request counts as running while it is being prepared, and nothing that a caller sees marks the end of that."""
    wait_until(lambda: len(worker._process._running) == count)


def test_a_crash_fails_the_running_requests_and_a_new_worker_serves_the_queued(host):
    first, running = host.worker, occupy(host)
    queued, _ = submit(host, "in turn")
    ask(host, "await queued")
    await_running(first, 1)
    for (failed,) in (ask(host, "crash"), finish(running)):
        assert type(failed.error) is WorkerError
        assert "assertion failed: n_tokens > 0" in str(failed.error)
    assert finish(queued) == IN_TURN
    assert (first.alive, first.private_bytes()) == (False, 0)
    assert host.worker.alive
    assert host.worker.private_bytes() > 1e6


def test_the_engine_tells_which_requests_of_a_real_model_have_begun(text_gguf, monkeypatch):
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "1")
    endless = Request("Once", raw=True, options={"logit_bias": {0: -100, 2: -100}, "temperature": 2, "seed": 1})
    counting = Request(COUNT, raw=True, options={"temperature": 0, "num_predict": 4})
    with closing(Reviving("model", partial(Worker, pulled(TEXT_MODEL), LoadOptions()))) as host:
        first, second, third = Queue(), Queue(), Queue()
        cancel = host.submit(endless, first.put)
        first.get(timeout=PATIENCE_S)
        host.submit(endless, second.put)
        for _ in range(8):
            first.get(timeout=PATIENCE_S)
        await_running(host.worker, 1)
        cancel()
        second.get(timeout=PATIENCE_S)
        host.submit(counting, third.put)
        for _ in range(second.qsize() + 8):
            second.get(timeout=PATIENCE_S)
        await_running(host.worker, 1)
        psutil.Process(host.worker.pid).kill()
        assert isinstance(finish(second)[-1].error, WorkerError)
        assert joined(finish(third)).text == " 13,"


def test_long_requests_wait_their_turn_as_queued_ones(host):
    padding = " " * 600_000
    first, _ = submit(host, "slow" + padding)
    others = [submit(host, "crash" + padding) for _ in range(40)]
    last, _ = submit(host, "a" + padding)
    assert ask(host, "await slow") == [DONE]
    assert len(host.worker._process._running) == 1
    for _, cancel in others:
        cancel()
    ask(host, "release")
    assert finish(last) == [Text("a"), DONE]
    assert first.empty()


def test_a_request_that_crashes_its_preparation_is_not_tried_again():
    started = []
    with closing(Reviving("model", lambda: started.append(start()) or started[-1])) as host:
        assert isinstance(ask(host, "crash")[0].error, WorkerError)
        assert len(started) == 1


def test_a_dead_worker_gives_every_later_request_back():
    with closing(start()) as worker:
        ask(worker, "crash")
        assert isinstance(ask(worker, "a")[0].error, UnstartedError)


def test_a_request_that_no_worker_lives_to_begin_gets_the_last_words(monkeypatch):
    monkeypatch.setattr("ollama_native.runtime.crashes._PAUSES_S", (0,))
    with closing(start()) as dead:
        ask(dead, "crash")
        with closing(Reviving("model", lambda: dead)) as host:
            (failed,) = ask(host, "a")
    assert type(failed.error) is WorkerError
    assert "assertion failed" in str(failed.error)


def test_a_restart_that_cannot_load_fails_its_requests_and_is_tried_again(tmp_path):
    weights = tmp_path / "weights"
    weights.touch()
    with closing(Reviving("marked", partial(start, "marked", weights))) as host:
        weights.unlink()
        ask(host, "crash")
        assert isinstance(ask(host, "a")[0].error, ModelFileError)
        weights.touch()
        assert ask(host, "a") == [Text("a"), DONE]


def test_closing_ends_the_wait_for_a_restart(host, monkeypatch):
    monkeypatch.setattr("ollama_native.runtime.crashes._PAUSES_S", (3600,))
    ask(host, "crash")
    (cancelled, cancel), (waiting, _) = submit(host, "a"), submit(host, "a")
    cancel()
    host.close()
    assert isinstance(finish(waiting)[0].error, ClosedError)
    assert cancelled.empty()


@pytest.mark.parametrize("prompt", ["stuck step", "slow", pytest.param("hold the GIL", marks=posix_only)])
def test_a_worker_that_hangs_is_killed(monkeypatch, prompt):
    monkeypatch.setenv("OLLAMA_NATIVE_HANG_TIMEOUT", "1")
    with closing(start()) as worker:
        failed = ask(worker, prompt)[-1]
        assert "hung, and was ended after 1 s without progress (OLLAMA_NATIVE_HANG_TIMEOUT)" in str(failed.error)
        assert type(failed.error) is WorkerError
        assert has_ended(worker.pid)


def test_a_step_that_moves_outlasts_the_timeout(monkeypatch):
    """It takes thirty pulses, and the timeout is ten."""
    monkeypatch.setenv("OLLAMA_NATIVE_HANG_TIMEOUT", "2")
    with closing(start()) as worker:
        assert ask(worker, "long step") == [DONE]


def test_a_real_model_shows_progress_inside_one_step_and_none_at_rest(text_gguf):
    from ollama_native.model import LoadedModel

    with closing(LoadedModel(pulled(TEXT_MODEL), LoadOptions(num_ctx=256))) as model:
        marks, events = [], Queue()

        def note(event=None):
            marks.append(model.progress_mark())
            events.put(event)

        model.submit(Request(COUNT[:4], raw=True, options={"num_predict": 1}), note, note)
        events.get(timeout=PATIENCE_S)
        finish(events)
        wait_until(lambda: model.progress_mark() is None)
        (turn, nodes), (same_turn, more_nodes) = marks[:2]
        assert turn == same_turn
        assert more_nodes > nodes or "CPU" not in model._info.backend


@posix_only
def test_sigterm_leaves_a_worker_to_its_parent():
    with closing(start()) as worker:
        os.kill(worker.pid, signal.SIGTERM)
        assert ask(worker, "a") == [Text("a"), DONE]


def test_a_worker_outlives_the_thread_that_started_it():
    started = []
    thread = Thread(target=lambda: started.append(start()))
    thread.start()
    thread.join()
    with closing(started[0]) as worker:
        wait_until(lambda: thread.native_id not in [each.id for each in psutil.Process().threads()])
        assert ask(worker, "a") == [Text("a"), DONE]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux signals the children of a process that ends")
@pytest.mark.parametrize("stopped", [True, False])
def test_a_worker_that_hangs_does_not_outlive_a_killed_parent(stopped):
    script = PARENT + (
        "from ollama_native.request import Request\n"
        "worker.submit(Request('hold the GIL'), lambda _: print(worker.pid, flush=True)); sys.stdin.read()"
    )
    with python(script) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        if stopped:
            worker.suspend()
        parent.kill()
        wait_until(lambda: has_ended(worker.pid))


def test_the_pause_grows_with_each_crash_and_is_forgotten_after_a_quiet_minute(caplog):
    now = 0.0
    crashes, pauses = Crashes(lambda: now), []
    for _ in range(10):
        crashes.record("a", "model", WorkerError("its last words: oops"))
        pauses.append(crashes.pause_s("a"))
        now += pauses[-1] + 59
    assert pauses == [0, 0, 1, 2, 4, 8, 16, 30, 30, 30]
    assert caplog.messages[0] == "model has crashed 3 times in a row, and waits 1 s to load: its last words: oops"
    assert crashes.pause_s("another") == 0
    now += 1
    crashes.record("a", "model", None)
    assert crashes.pause_s("a") == 0


@pytest.mark.parametrize("name", ["model", "fatal"])
def test_a_model_that_keeps_crashing_waits_and_others_pass_it(machine, monkeypatch, name):
    monkeypatch.setattr("ollama_native.runtime.crashes._PAUSES_S", (0, 3600))
    for _ in range(2):
        with closing(machine.lease(name)) as lease:
            if not lease.ready.exception(PATIENCE_S):
                host_of(lease).alive = False
    paused = machine.lease(name)
    machine.settle()
    assert not paused.ready.done()


def test_the_model_loads_when_its_pause_ends(machine, monkeypatch):
    monkeypatch.setattr("ollama_native.runtime.crashes._PAUSES_S", (0.05,))
    machine.use().alive = False
    assert machine.use().alive


def test_a_request_that_is_given_back_keeps_its_place_in_a_full_queue(machine, monkeypatch):
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "1")
    monkeypatch.setenv("OLLAMA_MAX_QUEUE", "1")
    earlier = machine.lease()
    host_of(earlier).alive = False
    machine.open.clear()
    earlier.close()
    leases = {"second": machine.lease(), "third": machine.lease()}
    leases["first"] = machine.runtime.lease(spec(), SMALL, replacing=earlier)
    order = Queue()
    for name, lease in leases.items():
        lease.ready.add_done_callback(lambda _, name=name: order.put(name))
    machine.open.set()
    assert [order.get(timeout=PATIENCE_S) for _ in leases] == ["first", "second", "third"]
