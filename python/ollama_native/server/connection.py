"""One client's connection: uvicorn's, with bounds on what comes before a body, and no protocol but HTTP/1.1."""

import asyncio
import math
import socket
from collections import deque
from contextlib import suppress
from http import HTTPStatus

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from ollama_native import limits
from ollama_native.runtime.durations import client_timeout_s
from ollama_native.server.stalls import unsent_bytes


class Connection(HttpToolsProtocol):
    _held_bytes = 0
    """Received since the parser last handed something on. It keeps a head, or trailers, until they are complete."""
    _in_head = False
    _silence: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._socket = transport.get_extra_info("socket")
        self._unanswered: deque[RequestResponseCycle] = deque()
        self._await_client()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        # It tells only the latest of pipelined requests. An earlier one would go on writing, which raises with TLS.
        for cycle in self._unanswered:
            cycle.disconnected = True
            cycle.message_event.set()
        # Told of an error, it would leave its idle timer running, which holds all this in memory for an hour.
        super().connection_lost(None)

    def data_received(self, data: bytes) -> None:
        self._stop_waiting()
        super().data_received(b"")  # That stops its timer for idle connections.
        self._held_bytes += len(data)
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self._refuse(HTTPStatus.BAD_REQUEST, "this is not a valid HTTP/1.1 request")
            return
        if self._held_bytes and self._held_bytes > (most := limits.HEADERS.value()):
            message = f"the request's headers have over {most:,} bytes; {limits.HEADERS.advice}"
            self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, message)
        elif self.cycle is None or self.cycle.response_complete:
            self._await_client()

    def on_message_begin(self) -> None:
        self._in_head = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._held_bytes, self._in_head = 0, False
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self._unanswered.append(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._held_bytes = 0
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._unanswered.popleft()
        super().on_response_complete()
        if self._in_head and self.cycle.response_complete:
            self._await_client()
        self._skip_farewell()

    def shutdown(self) -> None:
        if not self.transport.is_closing():  # A second close would cut a TLS transport off from its socket.
            super().shutdown()
        self._skip_farewell()

    def _skip_farewell(self) -> None:
        """TLS waits for the client to close too, which an idle one does not, and a drain would last its full time."""
        if self.scheme == "https" and self.transport.is_closing() and not unsent_bytes(self.transport):
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RD)

    def _parse(self, data: bytes) -> None:
        """Java's client offers HTTP/2 with each request. The parser would skip its body, so it reads the head again."""
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as offer:
                if self.parser.get_method() == b"CONNECT":
                    raise httptools.HttpParserError from None
                data = self._head_without_offer() + data[offer.args[0] :]
                self.parser = httptools.HttpRequestParser(self)

    def _head_without_offer(self) -> bytes:
        line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        headers = (b"%b: %b" % (name, value) for name, value in self.headers if name.strip() != b"upgrade")
        return b"\r\n".join([line, *headers, b"", b""])

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: text/plain\r\nconnection: close\r\n"
        self.transport.write(f"{head}content-length: {len(message)}\r\n\r\n{message}".encode())
        self.transport.close()

    def _await_client(self) -> None:
        if (timeout_s := client_timeout_s()) < math.inf:
            self._silence = self.loop.call_later(timeout_s, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._silence:
            self._silence.cancel()
