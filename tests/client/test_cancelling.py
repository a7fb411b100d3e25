"""A request in this process can be given up at each of its steps. The model is a fake that a test holds at one."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest

import ollama_native
from ollama_native import AsyncClient, ResponseError
from ollama_native.client import exchanges
from ollama_native.client.shared import Shared
from ollama_native.errors import BusyError
from ollama_native.events import Failed, Progress, Text
from ollama_native.request import ModelSpec
from tests.processes import PATIENCE_S, wait_until


class Stage:
    """Stands in for the store, the runtime and the model. Each reply is one piece of text, and never ends."""

    def __init__(self):
        self.hold_at = None
        self.held, self.go_on = threading.Event(), threading.Event()
        self.sinks, self.cancelled, self.released, self.downloaded = [], [], [], []
        self.loader = ThreadPoolExecutor(1)

    def locate(self, name, store, report):
        self._pass("finding")
        report(Progress("pulling"))
        self.downloaded.append(name)
        return ModelSpec(name, ())

    def lease(self, spec, options, keep_alive_s, as_loaded):
        ready = self.loader.submit(self._pass, "loading")
        return SimpleNamespace(spec=spec, ready=ready, submit=self.submit, close=lambda: self.released.append(spec))

    def submit(self, request, sink):
        self._pass("submitting")
        self.sinks.append(sink)
        sink(Text("a"))
        return lambda: self.cancelled.append(request)

    def _pass(self, step):
        if step == self.hold_at:
            self.held.set()
            assert self.go_on.wait(PATIENCE_S)


@pytest.fixture
def stage(monkeypatch):
    stage = Stage()
    monkeypatch.setattr(exchanges, "locate", stage.locate)
    monkeypatch.setitem(Shared._of_process, os.getpid(), SimpleNamespace(runtime=stage))
    with stage.loader:
        yield stage
        stage.go_on.set()


@pytest.mark.parametrize(
    ("step", "downloads", "leases", "requests"), [("finding", 0, 0, 0), ("loading", 1, 1, 0), ("submitting", 1, 1, 1)]
)
def test_the_loop_runs_on_and_a_cancel_undoes_each_step(stage, step, downloads, leases, requests):
    async def cancel():
        task = asyncio.create_task(AsyncClient().generate("m", "hi"))
        assert await asyncio.to_thread(stage.held.wait, PATIENCE_S)
        task.cancel()
        await asyncio.wait([task])
        stage.go_on.set()
        return task

    stage.hold_at = step
    assert asyncio.run(cancel()).cancelled()
    assert (len(stage.downloaded), len(stage.released)) == (downloads, leases)
    assert len(stage.cancelled) == len(stage.sinks) == requests


def test_many_streams_need_one_thread_and_end_when_dropped(stage):
    async def run():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        before = threading.active_count()
        streams = [await AsyncClient().generate("m", "hi", stream=True) for _ in range(40)]
        await asyncio.gather(*map(anext, streams))
        waiting = asyncio.gather(*map(anext, streams))
        await asyncio.to_thread(lambda: [sink(Text("b")) for sink in stage.sinks])
        assert [part.response for part in await waiting] == ["b"] * 40
        assert threading.active_count() <= before + 2  # The loop's and the loader's.
        assert not stage.cancelled
        del streams, waiting
        await asyncio.to_thread(wait_until, lambda: len(stage.cancelled) == 40)

    asyncio.run(run())
    stage.sinks[0](Text("An event that comes after the loop has closed does no harm."))


def test_dropping_a_stream_cancels_it(stage):
    next(ollama_native.generate("m", "hi", stream=True))
    assert len(stage.cancelled) == len(stage.released) == 1


def test_unloading_downloads_nothing(stage):
    with pytest.raises(ResponseError, match="model 'm' not found"):
        ollama_native.generate("m", keep_alive=0)
    assert not stage.downloaded


def test_a_failure_in_mid_stream_has_its_status(stage, connect):
    stream = connect().generate("m", "hi", stream=True)
    next(stream)
    stage.sinks[0](Failed(BusyError("too many")))
    with pytest.raises(ResponseError, match=r"too many \(status code: 503\)") as raised:
        next(stream)
    assert isinstance(raised.value.__cause__, BusyError)


@pytest.mark.parametrize("step", ["loading", None])
def test_the_timeout_gives_up_the_request(stage, connect, step):
    stage.hold_at = step
    # On a busy machine the time may run out before the first step.
    while not stage.downloaded:
        with pytest.raises(httpx.ReadTimeout):
            connect(timeout=0.05).generate("m", "hi")
    assert (len(stage.released), len(stage.cancelled)) == (1, len(stage.sinks))
