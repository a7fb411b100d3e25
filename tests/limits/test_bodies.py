"""Clients that stall while they send, and the memory of all bodies together."""

import http.client
import json
import socket
from contextlib import closing

import pytest

from ollama_native import limits
from tests.processes import PATIENCE_S, wait_until
from tests.server.running import Server

MIB = 2**20


def begin(server, path, length, sent):
    connection = socket.create_connection(("127.0.0.1", server.port), PATIENCE_S)
    connection.sendall(b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (path.encode(), length))
    connection.sendall(sent)
    return connection


def test_a_client_that_stalls_in_its_body_is_told_and_dropped(tmp_path):
    paths = ["/api/chat", "/v1/messages", f"/api/blobs/sha256:{'0' * 64}"]
    with Server(OLLAMA_NATIVE_CLIENT_TIMEOUT="300ms", OLLAMA_MODELS=str(tmp_path)) as server:
        for connection in [begin(server, path, 100, b"{") for path in paths]:
            with connection, closing(http.client.HTTPResponse(connection)) as reply:
                reply.begin()
                assert reply.status == 408
                assert "OLLAMA_NATIVE_CLIENT_TIMEOUT" in str(json.load(reply)["error"])
                assert connection.recv(1) == b""
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]


@pytest.fixture
def server():
    with Server(**{limits.BODY.variable: "2MiB", limits.BODIES.variable: "2MiB"}) as server:
        yield server


def test_large_bodies_share_a_budget_that_small_ones_do_not_need(server):
    def send(size):
        return server.http.post("/api/show", content=b'{"model": "absent"}'.ljust(size))

    for _ in range(3):
        assert send(2 * MIB).status_code == 404
    # Of each body, a quarter of a MiB is free.
    with begin(server, "/api/chat", 2 * MIB, bytes(5 * MIB // 4)):
        wait_until(lambda: send(5 * MIB // 4 + 1).status_code == 503)
        assert limits.BODIES.advice in send(2 * MIB).text
        assert send(5 * MIB // 4).status_code == 404
        with begin(server, "/api/chat", 2 * MIB, bytes(5 * MIB // 4)):
            assert send(MIB // 4).status_code == 404
    wait_until(lambda: send(2 * MIB).status_code == 404)
