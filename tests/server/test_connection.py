"""What a client can do to a connection before its request reaches a route."""

import json
import signal
import socket
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import pytest

from tests.processes import PATIENCE_S
from tests.runtime.workers import posix_only
from tests.server.running import SERVE, Server

HEAD = b"POST /api/show HTTP/1.1\r\nHost: localhost\r\n"
BODY = b'{"model": "absent"}'
# As java.net.http.HttpClient sends by default.
OFFER = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAAAAIAAAAB\r\n"
FRAMINGS = {
    "sized": b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY),
    "chunked": b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY),
}


@pytest.fixture(scope="module")
def server():
    with Server(OLLAMA_NATIVE_MAX_HEADERS="2000") as server:
        yield server


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), PATIENCE_S)


def exchange(connection, data):
    connection.sendall(data)
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read().decode()


@pytest.mark.parametrize("framing", FRAMINGS)
def test_an_offer_of_another_protocol_is_ignored(server, framing):
    with connect(server) as connection:
        for _ in range(2):
            status, text = exchange(connection, HEAD + OFFER + FRAMINGS[framing])
            assert (status, json.loads(text)) == (404, {"error": "model 'absent' not found"})


@pytest.mark.parametrize("data", [b"\x16\x03\x01\x02\x00", b"CONNECT localhost:1 HTTP/1.1\r\n\r\n"])
def test_what_is_no_request_for_us_is_refused(server, data):
    with connect(server) as connection:
        assert exchange(connection, data) == (400, "this is not a valid HTTP/1.1 request")


@pytest.mark.parametrize("start", [b"GET /", HEAD + b"Cookie: "], ids=["line", "header"])
def test_a_head_without_end_is_refused(server, start):
    with connect(server) as connection:
        status, text = exchange(connection, start.ljust(2001, b"a"))
    assert status == 431
    assert "OLLAMA_NATIVE_MAX_HEADERS" in text


def test_neither_bodies_nor_earlier_requests_count_as_headers(server):
    body = BODY.ljust(500_000)
    with connect(server) as connection:
        for _ in range(3):
            head = HEAD + b"Cookie: %b\r\nContent-Length: %d\r\n\r\n" % (b"a" * 1500, len(body))
            assert exchange(connection, head + body)[0] == 404


def test_a_silent_client_is_dropped_but_not_between_requests():
    with Server(OLLAMA_NATIVE_CLIENT_TIMEOUT="500ms") as server, connect(server) as idle:
        assert exchange(idle, HEAD + FRAMINGS["sized"])[0] == 404
        with connect(server) as mute, connect(server) as halting, connect(server) as eager:
            halting.sendall(HEAD)
            assert exchange(eager, HEAD + FRAMINGS["sized"] + HEAD)[0] == 404
            for connection in (mute, halting, eager):
                with suppress(ConnectionResetError):
                    assert connection.recv(1) == b""
        assert exchange(idle, HEAD + FRAMINGS["sized"])[0] == 404


COUNTING = """
import gc, signal, sys
from ollama_native.server.connection import Connection

def count(*_):
    gc.collect()
    print("connections:", sum(isinstance(each, Connection) for each in gc.get_objects()), file=sys.stderr, flush=True)

signal.signal(signal.SIGUSR1, count)
"""


@posix_only
def test_a_connection_that_is_reset_is_forgotten():
    with Server(COUNTING + SERVE) as server:
        for _ in range(20):
            with connect(server) as connection:
                connection.sendall(HEAD + FRAMINGS["sized"])
                connection.recv(1)  # Closing with the rest unread resets it.
        server.http.get("/")
        server.process.send_signal(signal.SIGUSR1)
        server.http.get("/")
        server.process.terminate()
        assert int(server.log().split()[-1]) <= 3


@posix_only
def test_a_low_limit_on_open_files_does_not_limit_clients():
    lowering = "from resource import *; setrlimit(RLIMIT_NOFILE, (32, getrlimit(RLIMIT_NOFILE)[1]))\n"
    with Server(lowering + SERVE) as server, ExitStack() as connections:
        for _ in range(64):
            assert exchange(connections.enter_context(connect(server)), HEAD + FRAMINGS["sized"])[0] == 404
