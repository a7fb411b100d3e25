"""Workers that are loaded and replaced, and clients that leave."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.models import COUNT, TEXT_MODEL
from tests.processes import wait_until
from tests.server.prompts import ENDLESS, count_on

pytestmark = pytest.mark.usefixtures("text_gguf")


def cpu_s(process):
    return sum(process.cpu_times()[:2])


def test_an_empty_request_loads_and_keep_alive_zero_unloads(start_server):
    server = start_server()
    loaded = server.post("/api/chat", model=TEXT_MODEL)
    assert loaded.headers["content-type"].startswith("application/json")
    assert (loaded.json()["done_reason"], loaded.json()["message"]) == ("load", {"role": "assistant", "content": ""})
    (worker,) = server.workers()
    count_on(server, num_ctx=4096)
    assert server.workers() == [worker]
    assert server.ollama.generate(TEXT_MODEL, keep_alive=0).done_reason == "unload"
    assert server.workers() == []


def test_requests_that_force_reloads_all_finish_and_leave_nothing_loaded(start_server):
    server = start_server()
    with ThreadPoolExecutor(12) as threads:
        replies = threads.map(lambda num_ctx: count_on(server, keep_alive=0, num_ctx=num_ctx), [256, 512] * 6)
        assert [reply["response"] for reply in replies] == [" 13,"] * 12
    wait_until(lambda: not server.workers())


@pytest.mark.skipif(not hasattr(psutil.Process, "memory_maps"), reason="the system does not list mapped files")
def test_only_the_worker_loads_native_code(server):
    def has_core(process):
        return any("ollama_native/_core" in mapping.path.replace("\\", "/") for mapping in process.memory_maps())

    count_on(server)
    assert [has_core(process) for process in (psutil.Process(server.process.pid), *server.workers())] == [False, True]


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_stops_the_reading_of_its_prompt(start_server, stream):
    server = start_server(OLLAMA_NUM_PARALLEL="1")
    options = {"num_batch": 64}
    count_on(server, **options)
    (worker,) = server.workers()
    prompt, before_s = "x" + COUNT * 27, cpu_s(worker)
    with server.send("/api/generate", model=TEXT_MODEL, prompt=prompt, raw=True, stream=stream, options=options):
        wait_until(lambda: cpu_s(worker) > before_s + 0.1)
    # What was read is cached, and with one slot this request could not have passed the first.
    reply = count_on(server, prompt, **options)
    assert reply.get("prompt_eval_cached_count", 0) < 1000 < reply["prompt_eval_count"]


def test_a_queued_request_whose_client_has_left_never_runs(start_server):
    server = start_server(OLLAMA_NUM_PARALLEL="1")
    with server.send("/api/generate", **ENDLESS) as running:
        running.recv(1)
        with server.send("/api/generate", model=TEXT_MODEL, prompt=COUNT, raw=True):
            server.ollama.generate(TEXT_MODEL)
        server.ollama.generate(TEXT_MODEL)
    assert "prompt_eval_cached_count" not in count_on(server)


def test_abandoned_streams_leave_the_server_ready(server):
    connections = [server.send("/api/generate", **ENDLESS) for _ in range(32)]
    connections[0].recv(1)
    for connection in connections:
        connection.close()
    # A reload waits for every request on the model to end.
    assert count_on(server, num_ctx=256)["response"] == " 13,"
