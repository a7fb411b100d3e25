"""Clients with a host, and the probe, against servers that misbehave."""

import asyncio
import json
import socket
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from ollama_native import AsyncClient, Client, InvalidRequestError, ResponseError
from ollama_native.client import probe
from ollama_native.client.remote import RemoteTransport


@pytest.fixture
def nobody():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def replying():
    """Starts a server that answers any request with some content, of which it may promise more than it sends."""

    def start(content, status=200, missing=0):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                head = b"HTTP/1.0 %d -\r\nContent-Length: %d\r\n\r\n" % (status, len(content) + missing)
                self.wfile.write(head + content)

            do_POST = do_GET

        server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}"

    with ExitStack() as stack:
        yield start


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


class Bytewise(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, content):
        self._content = content

    def __iter__(self):
        return (bytes([byte]) for byte in self._content)

    async def __aiter__(self):
        for piece in self:
            yield piece


def test_a_server_that_is_away_is_a_connection_error(connect, nobody):
    client = connect(nobody)
    for call in (client.list, lambda: next(client.chat("m", stream=True)), lambda: client.create_blob(__file__)):
        with pytest.raises(ConnectionError, match=f"cannot connect to http://{nobody}") as raised:
            call()
        assert isinstance(raised.value, httpx.ConnectError)


def test_a_reply_that_breaks_off_is_a_connection_error(connect, replying):
    stream = connect(replying(b'{"response": "a"}\n{"resp', missing=9)).generate("m", "hi", stream=True)
    assert next(stream).response == "a"
    with pytest.raises(ConnectionError, match="broke off") as raised:
        next(stream)
    assert isinstance(raised.value, httpx.RemoteProtocolError)


def test_an_error_in_mid_stream_follows_the_parts_before_it(connect, replying):
    stream = connect(replying(b'{"response": "a"}\n{"error": "it died"}\n')).generate("m", "hi", stream=True)
    assert next(stream).response == "a"
    with pytest.raises(ResponseError, match=r"^it died \(status code: -1\)$"):
        next(stream)


def test_only_a_newline_ends_a_part(connect):
    texts = ["🦙", "\x85\u2028"]
    content = "\n\n".join(json.dumps({"response": text}, ensure_ascii=False) for text in texts).encode()
    client = connect(
        "mock.test", transport=httpx.MockTransport(lambda _: httpx.Response(200, stream=Bytewise(content)))
    )
    assert [part.response for part in client.generate("m", "hi", stream=True)] == texts


@pytest.mark.parametrize(
    ("content", "status", "reason"),
    [
        (b"<html>", 200, "not a JSON object"),
        (b"Bad Gateway", 502, "^Bad Gateway .*502"),
        (b"[1]", 500, r"^\[1\]"),
        pytest.param(b"[" * 100_000, 200, "not a JSON object", id="deep reply"),
        pytest.param(b"[" * 100_000, 500, "status code: 500", id="deep refusal"),
    ],
)
def test_another_kind_of_server_is_a_response_error(connect, replying, content, status, reason):
    host = replying(content, status)
    client = connect(host)
    for call in (client.list, lambda: next(client.chat("m", stream=True)), lambda: probe.ask(host, "tags")):
        with pytest.raises(ResponseError, match=reason):
            call()


def test_a_silent_server_meets_the_timeout(connect):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(httpx.ReadTimeout):
        connect(f"127.0.0.1:{silent.getsockname()[1]}", timeout=httpx.Timeout(60, read=0.01)).list()


@pytest.mark.parametrize(("given", "sent"), [({}, "Bearer key"), ({"Authorization": "Basic me"}, "Basic me")])
def test_headers_and_the_api_key_are_sent(connect, monkeypatch, given, sent):
    def echo(request):
        return httpx.Response(200, json={"model_info": dict(request.headers)})

    monkeypatch.setenv("OLLAMA_API_KEY", "key")
    client = connect("mock.test", headers={"X-Team": "a", **given}, transport=httpx.MockTransport(echo))
    headers = client.show("m").modelinfo
    assert (headers["x-team"], headers["authorization"]) == ("a", sent)
    assert headers["user-agent"].startswith("ollama-native/")


def test_a_blob_is_sent_once_with_progress(tmp_path):
    sent, steps = [], []

    def answer(request):
        if request.method == "POST":
            sent.append(request.content)
        return httpx.Response(200 if sent else 404)

    (tmp_path / "file").write_bytes(bytes(2**20 + 1))
    transport = RemoteTransport("mock.test", transport=httpx.MockTransport(answer))
    for _ in range(2):
        transport.send_blob(tmp_path / "file", "sha256:ab", steps.append)
    assert sent == [bytes(2**20 + 1)]
    assert [(step.completed, step.total) for step in steps] == [(2**20, 2**20 + 1), (2**20 + 1, 2**20 + 1)]


def test_leaving_the_context_closes_the_connections(nobody):
    async def use():
        async with AsyncClient(nobody) as client:
            pass
        await client.list()

    with Client(nobody) as client:
        pass
    for call in (client.list, lambda: asyncio.run(use())):
        with pytest.raises(RuntimeError, match="closed"):
            call()


@pytest.mark.parametrize("host", ["ftp://a", "a:port", "a:70000", "[::1", "a..b"])
def test_a_wrong_host_is_named(host):
    with pytest.raises(InvalidRequestError, match="is not an address"):
        Client(host)


def test_the_probe_tells_a_server_from_none(nobody, replying):
    assert probe.ask(nobody, "tags") is None
    assert probe.ask(replying(b'{"models": []}'), "tags") == {"models": []}
    with pytest.raises(ConnectionError, match="broke off"):
        probe.ask(replying(b"{", missing=1), "tags")
