"""The soak's client notices a server that misbehaves on the wire."""

import socket
import threading

import pytest

from benchmarks.soak.client import Client
from benchmarks.soak.record import Case
from tests.processes import PATIENCE_S

CASE = Case("chat", "a", ())
PIECE = b'{"message": {"content": "Hi"}, "done": false}\n'
LAST = b'{"message": {"content": ""}, "done": true, "done_reason": "stop", "prompt_eval_count": 1, "eval_count": 1}\n'


def reply(status, body):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


def exchange(dialect, sent):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer():
            with listener.accept()[0] as connection:
                connection.sendall(sent)
                connection.shutdown(socket.SHUT_WR)
                while connection.recv(65536):
                    pass

        (server := threading.Thread(target=answer)).start()
        client = Client(listener.getsockname()[1], PATIENCE_S, {})
        client.ask(CASE, dialect, stream=True)
        client.hang_up()
        server.join()
    return client.exchanges[0]


def test_an_answer_and_a_clear_error_are_no_flaws():
    assert exchange("chat", reply(200, PIECE + LAST)).flaw is None
    failed = exchange("chat", reply(200, PIECE + b'{"error": "the worker died"}\n'))
    assert (failed.flaw, failed.error) == (None, "the worker died")


@pytest.mark.parametrize(
    ("dialect", "sent", "flaw"),
    [
        ("chat", b"", "the connection broke"),
        ("chat", reply(200, PIECE), "broke off without an error"),
        ("chat", reply(200, LAST + PIECE), "a chunk after the last"),
        ("chat", reply(500, b"Internal Server Error"), "shape"),
        ("chat", reply(500, b'{"error": ""}'), "shape"),
        ("openai", reply(500, b'{"error": "the worker died"}'), "shape"),
        ("openai", reply(200, b'{"error": "the worker died"}\n'), "shape"),
        ("anthropic", reply(200, b'data: {"error": {"message": "the worker died"}}\n\n'), "shape"),
        ("responses", reply(200, b'data: {"type": "response.created"}\n\n'), "broke off without an error"),
    ],
)
def test_a_reply_that_is_neither_is_a_flaw(dialect, sent, flaw):
    assert flaw in exchange(dialect, sent).flaw


def test_a_server_that_never_answers_hangs():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = Client(listener.getsockname()[1], 0.05, {})
        client.ask(CASE, "chat", stream=True)
    assert client.exchanges[0].flaw.startswith("hung")
