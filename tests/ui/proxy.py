"""A reverse proxy on loopback that serves the server under a prefix, and can hold back or cut the end of a reply."""

import http.client
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.processes import PATIENCE_S

PREFIX = "/team/llm"


class Proxy(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port = port
        self.keeps_host = True
        self.released = threading.Event()
        """While it is clear, the last line of a chat waits."""
        self.released.set()
        self.cuts = False
        """Whether the last line of a chat is lost."""

    def handle_error(self, request, client_address):
        """A tab that is closed hangs up."""


@contextmanager
def proxying(port):
    with Proxy(port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.released.set()
            proxy.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy = self.server
        if not self.path.startswith(f"{PREFIX}/"):
            self.send_error(404)
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: value for name, value in self.headers.items() if proxy.keeps_host or name != "Host"}
        with closing(http.client.HTTPConnection("127.0.0.1", proxy.upstream_port, PATIENCE_S)) as upstream:
            upstream.request(self.command, self.path.removeprefix(PREFIX), body, headers)
            response = upstream.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            for line in response if self.path.endswith("/api/chat") else [response.read()]:
                if b'"done":true' in line and not (proxy.released.wait(PATIENCE_S) and not proxy.cuts):
                    return
                self.wfile.write(line)

    do_POST = do_GET

    def log_message(self, *arguments):
        """Keep the test output clean."""
