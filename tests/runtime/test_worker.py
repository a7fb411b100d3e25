import asyncio
import gc
import math
import os
import signal
import threading
from contextlib import closing

import psutil
import pytest

from ollama_native.errors import (
    ClosedError,
    Error,
    InvalidRequestError,
    ModelFileError,
    NotEnoughMemoryError,
    WorkerError,
)
from ollama_native.events import Failed, Text
from ollama_native.options import LoadOptions
from ollama_native.request import Request
from ollama_native.runtime import spawning
from ollama_native.runtime.durations import load_timeout_s
from ollama_native.runtime.worker import Worker
from tests.processes import PATIENCE_S, has_ended, python, wait_until
from tests.runtime import fakes
from tests.runtime.fakes import DONE
from tests.runtime.workers import PARENT, ask, finish, posix_only, start, submit


@pytest.fixture
def worker():
    with closing(start()) as worker:
        yield worker


@pytest.mark.parametrize("stream", [True, False])
def test_events_arrive_in_order_whatever_the_model_prints(worker, stream):
    assert ask(worker, "a b c", stream=stream) == [Text("a"), Text("b"), Text("c"), DONE]


def test_gathered_events_arrive_though_none_follows_them(worker):
    events, _ = submit(worker, "burst")
    assert [events.get(timeout=PATIENCE_S).text for _ in range(3)] == ["a", "b", "c"]


def test_an_unstreamed_request_does_not_send_each_event(worker):
    events, cancel = submit(worker, "endless", stream=False)
    ask(worker, "a")
    cancel()
    ask(worker, "a")
    assert events.empty()


def test_a_long_unstreamed_reply_is_sent_in_parts(worker, monkeypatch):
    sizes, deliver = [], worker._process._deliver
    monkeypatch.setattr(
        worker._process, "_deliver", lambda job, events: (sizes.append(len(events)), deliver(job, events))
    )
    assert len(ask(worker, "a " * 1000, stream=False)) == 1001
    assert max(sizes) == 256


def test_messages_larger_than_a_pipe_cross_both_ways_at_once(worker):
    words = [letter * 1_000_000 for letter in "abcdefgh"]
    replies = [submit(worker, word)[0] for word in words]
    assert [finish(events) for events in replies] == [[Text(word), DONE] for word in words]


def test_a_cancel_reaches_the_model_and_ends_the_events(worker):
    events, cancel = submit(worker, "endless")
    assert events.get(timeout=PATIENCE_S) == Text("started")
    cancel()
    cancel()
    assert ask(worker, "await cancel") == [DONE]
    worker.close()
    assert events.empty()


def test_slow_preparation_holds_up_nothing_and_can_be_cancelled(worker):
    _, cancel = submit(worker, "slow")
    assert ask(worker, "await slow") == [DONE]
    cancel()
    assert ask(worker, "release") == [DONE]
    assert ask(worker, "await cancel") == [DONE]


def test_a_load_error_keeps_its_type():
    with pytest.raises(ModelFileError, match="the file is incomplete"):
        start("damaged")


def test_a_crash_while_loading_reports_the_last_words():
    with pytest.raises(Error, match=r"exit status 134.*assertion failed: n_tokens > 0"):
        start("fatal")


def fault_in_dry_run(spec, options, make_room):
    signal.raise_signal(signal.SIGFPE)


def fault_after_dry_run(spec, options, make_room):
    make_room(fakes.estimate(spec.name, {}, {}))
    signal.raise_signal(signal.SIGFPE)


@posix_only
@pytest.mark.parametrize(("load", "kind"), [(fault_in_dry_run, ModelFileError), (fault_after_dry_run, WorkerError)])
def test_only_a_fault_in_the_dry_run_is_blamed_on_the_files(load, kind):
    with pytest.raises(kind, match=f"signal {signal.SIGFPE:d}"):
        Worker(fakes.spec(), LoadOptions(), load=load)


def children():
    return {child.pid for child in psutil.Process().children()}


def test_a_model_that_is_refused_room_leaves_no_process():
    before = children()
    with pytest.raises(NotEnoughMemoryError, match="vast needs"):
        start("vast")
    assert children() <= before


def test_a_load_that_stands_still_is_ended(monkeypatch):
    monkeypatch.setenv("OLLAMA_LOAD_TIMEOUT", "200ms")
    before = children()
    with pytest.raises(Error, match=r"stalled to load: it made no progress for 0.2 s.*OLLAMA_LOAD_TIMEOUT"):
        start("stalled")
    assert children() <= before


def test_a_load_that_moves_outlasts_the_timeout(monkeypatch):
    monkeypatch.setenv("OLLAMA_LOAD_TIMEOUT", "1ms")
    monkeypatch.setattr("ollama_native.machine.progress_mark", lambda pid: object())
    with closing(start()) as worker:
        assert worker.alive


@pytest.mark.parametrize(
    ("text", "seconds"), [("", 300), ("soon", 300), ("90", 90), ("1m30s", 90), ("0", math.inf), ("-1m", math.inf)]
)
def test_the_load_timeout_is_read_as_ollama_reads_it(monkeypatch, text, seconds):
    monkeypatch.setenv("OLLAMA_LOAD_TIMEOUT", text)
    assert load_timeout_s() == seconds


def test_the_first_model_takes_the_spare_process(monkeypatch):
    monkeypatch.setattr(spawning, "_KEPT_S", PATIENCE_S)
    before = children()
    spawning.start_spare()
    (spare,) = children() - before
    with closing(start()) as worker:
        assert worker.pid == spare
        assert "ollama_native.model" in ask(worker, "modules")[0].text.split()


def test_a_spare_process_that_no_model_takes_ends(monkeypatch):
    monkeypatch.setattr(spawning, "_KEPT_S", 0)
    before = children()
    spawning.start_spare()
    wait_until(lambda: children() <= before)
    assert spawning.take_spare() is None


def test_an_error_of_a_private_class_arrives_as_its_public_one(worker):
    (failed,) = ask(worker, "refuse")
    assert type(failed.error) is InvalidRequestError
    assert (str(failed.error), failed.error.status_code) == ("cannot embed", 501)


def test_a_bug_fails_only_its_own_request(worker):
    pid = worker.pid
    (failed,) = ask(worker, "bug")
    assert str(failed.error) == "KeyError: 'oops'"
    assert ask(worker, "a") == [Text("a"), DONE]
    assert worker.pid == pid


def test_closing_fails_present_and_future_requests_and_ends_the_process(worker):
    running, _ = submit(worker, "endless")
    running.get(timeout=PATIENCE_S)
    worker.close()
    assert has_ended(worker.pid)
    for (failed,) in (finish(running), ask(worker, "a")):
        assert isinstance(failed.error, ClosedError)


def test_a_forgotten_worker_ends_its_process():
    pid = start().pid
    gc.collect()
    assert has_ended(pid)


@posix_only
def test_with_a_loop_events_arrive_on_its_thread_and_a_crash_is_still_reported():
    async def main():
        loop, events = asyncio.get_running_loop(), asyncio.Queue()
        with closing(await asyncio.to_thread(start, loop=loop)) as worker:
            worker.submit(Request("a"), lambda event: events.put_nowait((event, threading.current_thread())))
            assert await events.get() == (Text("a"), threading.current_thread())
            assert isinstance((await asyncio.to_thread(ask, worker, "crash"))[0], Failed)

    asyncio.run(main())


def test_the_child_loads_no_server_library(worker):
    modules = ask(worker, "modules")[0].text.split()
    assert not {"pydantic", "starlette", "asyncio"} & set(modules)


def test_a_script_that_ends_leaves_no_child_and_says_nothing():
    with python(PARENT + "print(worker.pid)") as parent:
        output, errors = parent.communicate()
    assert (parent.returncode, errors) == (0, "")
    assert has_ended(int(output))


def test_a_killed_parent_leaves_no_child():
    with python(PARENT + "print(worker.pid, flush=True); sys.stdin.read()") as parent:
        pid = int(parent.stdout.readline())
        parent.kill()
        wait_until(lambda: has_ended(pid))


@posix_only
def test_a_fork_of_a_killed_parent_does_not_keep_the_child_alive():
    script = PARENT + "if os.fork(): print(worker.pid, flush=True)\nsys.stdin.read(); os._exit(0)"
    with python(script) as parent:
        pid = int(parent.stdout.readline())
        parent.kill()
        wait_until(lambda: has_ended(pid))


@posix_only
def test_ctrl_c_reaches_the_parent_alone():
    script = PARENT + (
        "import queue, signal\n"
        "from ollama_native.request import Request\n"
        "signal.signal(signal.SIGINT, lambda *_: None)\n"
        "print(worker.pid, flush=True); sys.stdin.read()\n"
        "events = queue.Queue(); worker.submit(Request('a'), events.put); print(events.get().text, worker.pid)"
    )
    with python(script, start_new_session=True) as parent:
        pid = parent.stdout.readline().strip()
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.communicate() == (f"a {pid}\n", "")
