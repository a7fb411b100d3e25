"""Queues, reloads and evictions on the real server, with real models."""

import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse

import pytest

from tests.models import COUNT, EMBEDDING_MODEL, TEXT_MODEL
from tests.processes import has_ended, wait_until
from tests.server.running import Server

pytestmark = pytest.mark.usefixtures("text_gguf", "embedding_gguf")


def counting(num_ctx=256, **fields):
    options = {"num_predict": 4, "temperature": 0, "num_ctx": num_ctx}
    return {"model": TEXT_MODEL, "prompt": COUNT, "raw": True, "stream": False, "options": options, **fields}


def outcome(connection):
    with connection, HTTPResponse(connection) as response:
        response.begin()
        body = json.load(response)
        return response.status, body.get("response") or body["error"]


def resident(server):
    return server.http.get("/api/ps").json()["models"]


@pytest.fixture(scope="module")
def room_for_one():
    with Server(OLLAMA_MAX_LOADED_MODELS="1") as server:
        yield server


def post_together(server, requests):
    with ThreadPoolExecutor(len(requests)) as threads:
        responses = list(threads.map(lambda request: server.post(request[0], **request[1]), requests))
    assert [response.status_code for response in responses] == [200] * len(requests)
    return [response.json() for response in responses]


def test_of_32_requests_the_excess_is_refused_whether_or_not_the_model_is_loaded():
    served = 200, " 13,"
    refused = 503, "server busy, please try again. maximum pending requests exceeded; OLLAMA_MAX_QUEUE sets that limit"
    with Server(OLLAMA_MAX_QUEUE="4", OLLAMA_NUM_PARALLEL="1") as server:
        outcomes = [outcome(each) for each in [server.send("/api/generate", **counting()) for _ in range(32)]]
        # How many the first load holds back depends on how long it takes.
        assert set(outcomes) == {served, refused}
        assert 5 <= outcomes.count(served) < 16

        endless = counting(stream=True)
        endless["options"] |= {"num_predict": 10**6, "temperature": 1, "logit_bias": {0: -100, 2: -100}}
        with ThreadPoolExecutor(31) as threads:
            with server.send("/api/generate", **endless) as running:
                running.recv(1)
                replies = [threads.submit(outcome, server.send("/api/generate", **counting())) for _ in range(31)]
                wait_until(lambda: sum(reply.done() for reply in replies) >= 27)
            assert sorted(reply.result() for reply in replies) == [served] * 4 + [refused] * 27


def test_two_models_take_turns(room_for_one):
    embedding = "/api/embed", {"model": EMBEDDING_MODEL, "input": "a pump"}
    replies = post_together(room_for_one, [("/api/generate", counting()), embedding] * 6)
    assert {reply["response"] for reply in replies[::2]} == {" 13,"}
    assert {len(reply["embeddings"][0]) for reply in replies[1::2]} == {384}
    assert len(resident(room_for_one)) == len(room_for_one.workers()) == 1


def test_two_windows_take_turns(room_for_one):
    replies = post_together(room_for_one, [("/api/generate", counting(num_ctx)) for num_ctx in (256, 512) * 6])
    assert {reply["response"] for reply in replies} == {" 13,"}
    (model,) = resident(room_for_one)
    assert model["context_length"] in (256, 512)


def test_a_killed_worker_is_not_listed_and_is_replaced(room_for_one):
    request = "/api/embed", {"model": EMBEDDING_MODEL, "input": "a pump"}
    (first,) = post_together(room_for_one, [request])
    (worker,) = room_for_one.workers()
    worker.kill()
    wait_until(lambda: has_ended(worker.pid) and not resident(room_for_one))
    assert post_together(room_for_one, [request])[0]["embeddings"] == first["embeddings"]
    assert len(resident(room_for_one)) == 1


def test_nothing_stays_after_twelve_requests_with_keep_alive_0(room_for_one):
    replies = post_together(room_for_one, [("/api/generate", counting(keep_alive=0))] * 12)
    assert {reply["response"] for reply in replies} == {" 13,"}
    assert resident(room_for_one) == []
    wait_until(lambda: not room_for_one.workers())
