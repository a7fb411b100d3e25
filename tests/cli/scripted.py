"""A server that answers what a test tells it to, for what no real test model does and for faults."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Scripted(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.replies = {
            "show": {"capabilities": ["completion", "thinking", "vision"]},
            "generate": [{"response": "Fine", "done": True}],
            "chat": [{"message": {"content": "Fine"}, "done": True}],
            "create": [{"status": "success"}],
        }
        """By route: an object, a list of them to stream, or bytes."""
        self.bodies = {}
        """The latest request of each route."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        route = self.path.rpartition("/")[2]
        self.server.bodies[route] = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        reply = self.server.replies[route]
        self.send_response(200)
        self.end_headers()
        for part in reply if isinstance(reply, list) else [reply]:
            self.wfile.write(part if isinstance(part, bytes) else json.dumps(part).encode() + b"\n")

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        """The tests' output is no place for an access log."""
