"""A server whose worker dies or hangs, that is told to stop, or whose clients stop reading."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse, IncompleteRead

import anthropic
import httpx
import ollama
import openai
import psutil
import pytest

from tests.models import COUNT, EMBEDDING_MODEL, TEXT_MODEL
from tests.processes import PATIENCE_S, has_ended, wait_until
from tests.server.prompts import BANNED, ENDLESS, count_on
from tests.server.running import SERVE, Server

pytestmark = pytest.mark.usefixtures("text_gguf")

COUNTING = {"model": TEXT_MODEL, "prompt": COUNT, "raw": True, "stream": False}
# The system would take megabytes before the server noticed that nobody reads them.
SMALL_BUFFERS = f"""
import socket
from ollama_native.server import address

def listen(*where, listen=address.listen):
    listener = listen(*where)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    return listener

address.listen = listen
{SERVE}
"""


def reply(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response


def resident(server):
    return [model["name"] for model in server.http.get("/api/ps").json()["models"]]


def endless_streams(server):
    """One for each dialect, begun, with the error that its official client raises."""
    question = [{"role": "user", "content": "Count from 1 to 1000: " + COUNT}]
    answer = [*question, {"role": "assistant", "content": COUNT}]
    client = anthropic.Anthropic(
        base_url=server.url, api_key="none", max_retries=0, http_client=anthropic.DefaultHttpxClient(trust_env=False)
    )
    streams = {
        ollama.ResponseError: server.ollama.generate(**ENDLESS, stream=True),
        openai.APIError: server.openai.chat.completions.create(
            model=TEXT_MODEL, messages=question, logit_bias=BANNED, temperature=2, seed=1, stream=True
        ),
        anthropic.APIError: client.messages.create(
            model=TEXT_MODEL, messages=answer, max_tokens=4000, extra_body={"temperature": 0}, stream=True
        ),
    }
    for stream in streams.values():
        next(stream)
    return streams


def test_a_killed_worker_ends_each_stream_with_an_error_and_is_replaced(start_server):
    server = start_server()
    streams = endless_streams(server)
    (worker,) = server.workers()
    worker.kill()
    for error, stream in streams.items():
        with pytest.raises(error, match="stopped unexpectedly"):
            list(stream)
    assert resident(server) == []
    assert count_on(server)["response"] == " 13,"
    assert len(resident(server)) == 1


def test_a_frozen_worker_fails_its_stream_and_the_queued_are_served(start_server):
    server = start_server(OLLAMA_NATIVE_HANG_TIMEOUT="3")
    with server.send("/api/generate", **ENDLESS) as running, reply(running) as stream:
        (worker,) = server.workers()
        worker.suspend()
        with ThreadPoolExecutor(4) as threads:
            assert [each["response"] for each in threads.map(count_on, [server] * 4)] == [" 13,"] * 4
        assert "hung" in json.loads(stream.readlines()[-1])["error"]
    assert has_ended(worker.pid)
    assert len(resident(server)) == len(server.workers()) == 1


def test_sigterm_lets_running_and_queued_requests_finish_and_takes_no_more(start_server):
    server = start_server(OLLAMA_NUM_PARALLEL="1", OLLAMA_NATIVE_DRAIN_TIMEOUT="-1")
    with server.send("/api/generate", **ENDLESS) as running, reply(running) as stream:
        queued = server.send("/api/generate", **COUNTING, options={"temperature": 0, "num_predict": 4})
        server.ollama.generate(TEXT_MODEL)  # By now it has read the request before this one.
        (worker,) = server.workers()
        for process in (server.process, worker):  # as a service manager does
            process.send_signal(signal.SIGTERM)
        wait_until(server.refuses_connections)
        assert all("response" in json.loads(stream.readline()) for _ in range(32))
    with queued, reply(queued) as response:
        assert json.load(response)["response"] == " 13,"
    assert (server.log(), server.process.returncode, has_ended(worker.pid)) == ("", 0, True)


@pytest.mark.parametrize(
    ("drain", "signals"),
    [("-1", [signal.SIGINT]), ("-1", [signal.SIGTERM] * 2), ("100ms", [signal.SIGTERM])],
    ids=["interrupted", "told twice", "out of time"],
)
def test_a_server_that_must_stop_ends_a_stream_with_an_error(start_server, drain, signals):
    server = start_server(OLLAMA_NATIVE_DRAIN_TIMEOUT=drain)
    with server.send("/api/generate", **ENDLESS) as running, reply(running) as stream:
        (worker,) = server.workers()
        for number in signals:
            server.process.send_signal(number)
            wait_until(server.refuses_connections)
        assert json.loads(stream.readlines()[-1]).keys() == {"error"}
    assert (server.log(), server.process.returncode, has_ended(worker.pid)) == ("", 0, True)


def test_a_killed_server_leaves_no_process(start_server):
    server = start_server()
    with server.send("/api/generate", **ENDLESS) as connection:
        connection.recv(1)
        (worker,) = server.workers()
        server.process.kill()
        wait_until(lambda: has_ended(worker.pid))


def unread(server, path, **body):
    data = json.dumps(body).encode()
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(PATIENCE_S)
    connection.connect(("127.0.0.1", server.port))
    connection.sendall(b"POST %b HTTP/1.1\r\nHost: localhost\r\n" % path.encode())
    connection.sendall(b"Content-Length: %d\r\n\r\n%b" % (len(data), data))
    connection.recv(1, socket.MSG_PEEK)
    return connection


def test_a_client_that_stops_reading_is_stopped_and_gets_what_it_was_owed():
    wordy = {"logprobs": True, "top_logprobs": 20}
    chat = {"messages": [{"role": "user", "content": "Once"}], "stream": True, **ENDLESS["options"]}
    with Server(SMALL_BUFFERS, OLLAMA_NUM_PARALLEL="2", OLLAMA_NATIVE_MAX_BACKLOG="100KB") as server:
        native = unread(server, "/api/generate", **ENDLESS, **wordy)
        other = unread(server, "/v1/chat/completions", model=TEXT_MODEL, **chat, **wordy)
        # A reload waits for every request on the model to end.
        assert count_on(server, num_ctx=256)["response"] == " 13,"
        for connection in (native, other):
            with connection, reply(connection) as stream:
                *chunks, last = (json.loads(line.removeprefix(b"data:")) for line in stream if line.strip())
            assert 15 < len(chunks) < 200
            assert "OLLAMA_NATIVE_MAX_BACKLOG" in str(last["error"])


def test_the_connection_of_a_client_that_never_reads_is_closed(embedding_gguf):
    with Server(SMALL_BUFFERS, OLLAMA_NATIVE_CLIENT_TIMEOUT="200ms") as server:
        process = psutil.Process(server.process.pid)
        with unread(server, "/api/embed", model=EMBEDDING_MODEL, input=["a"] * 32) as connection:
            wait_until(lambda: not any(each.status == psutil.CONN_ESTABLISHED for each in process.net_connections()))
            with pytest.raises((IncompleteRead, ConnectionError)), reply(connection) as response:
                response.read()
        assert httpx.get(server.url, trust_env=False).status_code == 200
