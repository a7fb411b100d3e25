"""One client of the server, with one connection at a time."""

import http.client
import json
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from benchmarks.soak import answers
from benchmarks.soak.dialects import DIALECTS, Dialect
from benchmarks.soak.record import Case, Exchange, Manner, Reply

_STALLED_BUFFER_BYTES = 2048
"""So that a client that stops reading is felt after a few chunks."""


@dataclass(frozen=True)
class Habit:
    """How a client treats its reply. By default it reads all of it at once."""

    manner: Manner = "reads"
    chunks: int = 0
    """How many it reads of a stream first."""
    pause: Callable[[], object] = lambda: None
    """Called after those, before it reads on or leaves."""
    sent_share: float = 1.0
    """Of the body, by one that leaves."""


READING = Habit()


class Client:
    def __init__(self, port: int, patience_s: float, alone: Mapping[Case, Reply]) -> None:
        """A request that has not ended after `patience_s` hangs."""
        self.exchanges: list[Exchange] = []
        self._address = ("127.0.0.1", port)
        self._patience_s = patience_s
        self._alone = alone
        self._socket: socket.socket | None = None

    def ask(self, case: Case, name: str, *, stream: bool, habit: Habit = READING) -> Reply:
        """In the dialect of that name. The outcome joins `exchanges`."""
        dialect, reply = DIALECTS[name], Reply()
        exchange = Exchange(case.kind, case.model, name, stream and dialect.streams, habit.manner, time.monotonic())
        try:
            self._converse(dialect, dialect.request(case, stream=exchange.stream), habit, exchange, reply)
            left = habit.manner == "leaves"
            exchange.flaw = answers.flaw(case, exchange.status, reply, self._alone.get(case), left=left)
        except TimeoutError:
            exchange.flaw = f"hung: it had not ended after {self._patience_s:g} s"
        except (OSError, http.client.HTTPException) as error:
            exchange.flaw = f"the connection broke: {error!r}"
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            exchange.flaw = f"not in the dialect's shape: {error!r}"
        if exchange.flaw or habit.manner != "reads":
            self.hang_up()
        exchange.ended_at, exchange.error = time.monotonic(), reply.error
        self.exchanges.append(exchange)
        return reply

    def hang_up(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    def _converse(self, dialect: Dialect, body: bytes, habit: Habit, exchange: Exchange, reply: Reply) -> None:
        connection = self._connection(stalling=habit.manner == "stalls")
        head = f"POST {dialect.path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body[: int(len(body) * habit.sent_share)])
        if not (exchange.stream and habit.chunks):
            habit.pause()
            if habit.manner == "leaves":
                return
        with http.client.HTTPResponse(connection) as response:
            response.begin()
            exchange.status = response.status
            if response.status != 200:
                reply.error = dialect.error(json.loads(response.read()))
            elif not exchange.stream:
                dialect.read_whole(json.loads(response.read()), reply)
            else:
                _read_stream(dialect, self._lines(response, exchange.sent_at + self._patience_s), habit, reply)
            if response.will_close:
                self.hang_up()

    def _connection(self, *, stalling: bool) -> socket.socket:
        if stalling:
            self.hang_up()
        if not self._socket:
            self._socket = socket.socket()
            self._socket.settimeout(self._patience_s)
            if stalling:
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _STALLED_BUFFER_BYTES)
            self._socket.connect(self._address)
        return self._socket

    @staticmethod
    def _lines(response: http.client.HTTPResponse, deadline: float) -> Iterator[bytes]:
        for line in response:
            if time.monotonic() > deadline:
                raise TimeoutError
            yield line


def _read_stream(dialect: Dialect, lines: Iterator[bytes], habit: Habit, reply: Reply) -> None:
    chunks = dialect.chunks(lines)

    def read(most: int | None) -> None:
        for chunk in islice(chunks, most):
            if reply.finished or reply.error:
                raise ValueError(f"a chunk after the last: {chunk!r:.200}")
            dialect.read_chunk(chunk, reply)

    if habit.chunks:
        read(habit.chunks)
        habit.pause()
    if habit.manner != "leaves":
        read(None)
