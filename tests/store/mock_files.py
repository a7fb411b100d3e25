"""What the mock registry and the mock Hub share: a loopback server that sends files in ranges, with faults."""

import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Seen:
    method: str
    path: str
    headers: dict


class FileServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.seen = []
        self.sent = []
        """The start and end of each range of a large file that was asked for."""
        self.refusal = None
        """A status and headers for every request."""
        self.failures = []
        """Statuses for the next transfers of large files, one each."""
        self.spoil = None
        """Changes the bytes of a large file on their way."""
        self.cut_at = None
        """An offset that no large file gets past: the connection drops there, or with `hold` goes silent."""
        self.cuts_left = float("inf")
        self.hold = False
        self.ranges = True
        self.released = threading.Event()
        """Ends every silence."""

    def __exit__(self, *error):
        self.released.set()
        super().__exit__(*error)

    def handle_error(self, request, client_address):
        """A cancelled transfer hangs up."""

    @property
    def authorizations(self):
        return [request.headers.get("Authorization") for request in self.seen]


class FileHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def refused(self):
        """Call this first for each request."""
        self.server.seen.append(Seen(self.command, self.path, dict(self.headers)))
        if self.server.refusal:
            self.answer(*self.server.refusal, b"<html>")
        return bool(self.server.refusal)

    def answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def send_file(self, data, *, large):
        server, status, headers = self.server, 200, {}
        start, end = 0, len(data)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if wanted and server.ranges:
            status, start, end = 206, int(wanted[1]), min(int(wanted[2] or end) + 1, end)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        headers["Content-Length"] = end - start
        if not large:
            self.answer(status, headers, data[start:end])
        elif server.failures:
            self.answer(server.failures.pop(0), {"Retry-After": 0}, b"not now")
        else:
            server.sent.append((start, end))
            self._send_with_faults(status, headers, server.spoil(data) if server.spoil else data, start, end)

    def _send_with_faults(self, status, headers, data, start, end):
        server = self.server
        if server.cut_at is None or server.cut_at >= end or server.cuts_left <= 0:
            self.answer(status, headers, data[start:end])
            return
        server.cuts_left -= 1
        self.answer(status, headers, data[start : server.cut_at])
        self.close_connection = True
        if server.hold:
            server.released.wait()

    def log_message(self, *arguments):
        """Keep the test output clean."""
