"""Generated requests against each route of the real server. `python -m tests.fuzz routes` sends more."""

import json
from functools import partial

import httpx
import pytest

from ollama_native.server.app import create_app
from tests.fuzz.search import Search
from tests.fuzz.targets.routes import checking, replies
from tests.fuzz.targets.routes.requests import BODILESS, ROUTES, SHAPES, Asked, for_route
from tests.fuzz.targets.routes.serving import fenced, names_another_host
from tests.processes import python
from tests.store.mock_registry import MockRegistry, running


@pytest.fixture(scope="module")
def check():
    with checking() as check:
        yield check


def test_no_route_is_left_out():
    served = {route.path: route.methods for route in create_app(None).routes}
    assert set(served) == set(ROUTES)
    assert all(method in served[route] for route, method in BODILESS.items())


@pytest.mark.parametrize("route", ROUTES)
def test_every_request_gets_an_answer_or_a_refusal_in_its_dialect(check, route, tmp_path):
    search = Search(partial(for_route, route=route), check, tmp_path, "routes")
    search.run(seed=0, inputs=1 + (SHAPES[route].weight if route in SHAPES else 1))
    search.close()
    assert not search.failures, search.report()
    assert route not in SHAPES or SHAPES[route].weight < 4 or "200" in search.outcomes, search.report()


def test_a_servers_children_reach_only_their_own_mock(tmp_path):
    with running(MockRegistry()) as own, running(MockRegistry()) as other:
        addresses = [("127.0.0.1", own.server_port), ("127.0.0.1", other.server_port), ("localhost", own.server_port)]
        script = f"""
            import functools, socket
            from ollama_native.runtime.process import ChildProcess

            for address in {addresses}:
                child = ChildProcess(functools.partial(socket.create_connection, address))
                print(child.ready.exception())
                child.stop()
        """
        with python(script, fenced(tmp_path, own)) as process:
            said, complaint = process.communicate()
    assert [line.split(" (")[0] for line in said.splitlines()] == [
        "None",
        "PermissionError: fenced off: socket.connect",
        "PermissionError: fenced off: socket.getaddrinfo",
    ], complaint


@pytest.mark.parametrize(
    ("body", "is_foreign"),
    [
        ({"model": "a/b:c"}, False),
        ({"model": "http://own:1/a/b", "from": "hf.co/a/b"}, False),
        ({"MODEL": "own:2/a/b"}, True),
        ({"model": "a", "from": "https://other/a/b:c"}, True),
    ],
)
def test_a_name_with_another_host_is_never_sent(body, is_foreign):
    assert names_another_host(json.dumps(body).encode() + b"trailing", "own:1") == is_foreign


@pytest.mark.parametrize(
    ("path", "status", "kind", "text"),
    [
        ("/api/chat", 500, "application/json", '{"error": "KeyError"}'),
        ("/api/chat", 400, "application/json", '{"error": {"message": "no"}}'),
        ("/v1/messages", 400, "application/json", '{"error": {"type": "x", "message": "no", "param": 0, "code": 0}}'),
        ("/api/embed", 200, "application/json", '{"embeddings": [[NaN]]}'),
        ("/api/chat", 200, "application/x-ndjson", '{"done": false}\n'),
        ("/v1/completions", 200, "text/event-stream", 'data: {"choices": [{"index": 0, "finish_reason": "stop"}]}\n\n'),
        ("/v1/messages", 200, "text/event-stream", 'event: message_start\ndata: {"type": "message_start"}\n\n'),
    ],
)
def test_an_improper_reply_is_noticed(path, status, kind, text):
    with pytest.raises(AssertionError, match="the server"):
        replies.check(Asked("POST", path), httpx.Response(status, headers={"content-type": kind}, text=text))
