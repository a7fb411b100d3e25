"""Clients that stall while they send, and the memory of all bodies together."""

import asyncio
import http.client
import json
import socket
from contextlib import closing

import pytest
from starlette.requests import Request

from ollama_native import limits
from ollama_native.errors import BusyError
from ollama_native.server.receiving import Bodies
from tests.processes import PATIENCE_S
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


def request(size):
    pieces = [
        {"type": "http.request", "body": bytes(part), "more_body": True} for part in (size // 2, size - size // 2)
    ]
    messages = iter([*pieces, {"type": "http.request"}])
    return Request({"type": "http", "headers": []}, lambda: asyncio.sleep(0, next(messages)))


def test_large_bodies_share_a_budget_that_small_ones_do_not_need(monkeypatch):
    for limit in (limits.BODY, limits.BODIES):
        monkeypatch.setenv(limit.variable, "2MiB")
    bodies, free = Bodies(), MIB // 4

    async def send(size):
        async with bodies.holding(request(size)) as body:
            assert len(body) == size

    async def crowd():
        async with bodies.holding(request(MIB + free)):
            with pytest.raises(BusyError, match=limits.BODIES.advice):
                await send(MIB + free + 1)
            async with bodies.holding(request(MIB + free)):
                await send(free)
        await send(2 * MIB)

    asyncio.run(crowd())
