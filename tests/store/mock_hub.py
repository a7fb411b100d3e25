"""The two routes of the Hugging Face Hub that a pull uses, on loopback, serving folders."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

PAGE_SIZE = 3


def oid(path):
    data = path.read_bytes()
    if path.suffix in (".gguf", ".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class MockHub(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.downloads = []
        self.authorizations = []
        self.refusal = None
        """A status and headers for every request."""
        self.spoil = None
        """Changes the bytes of weights on their way."""
        self.redirect = None
        """Another server to send downloads to."""

    def handle_error(self, request, client_address):
        """A cancelled pull hangs up."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.authorizations.append(self.headers["Authorization"])
        path, _, query = unquote(self.path).partition("?")
        if hub.refusal:
            self._answer(*hub.refusal, b"<html>")
        elif path.startswith("/api/models/"):
            self._list(hub.root / path.removeprefix("/api/models/").removesuffix("/tree/main"), query)
        elif hub.redirect:
            self._answer(302, {"Location": hub.redirect.url + self.path}, b"")
        else:
            repository, _, name = path[1:].partition("/resolve/main/")
            hub.downloads.append(name)
            data = (hub.root / repository / name).read_bytes()
            spoil = hub.spoil if name.endswith((".gguf", ".safetensors")) else None
            self._answer(200, {"Content-Length": len(data)}, spoil(data) if spoil else data)

    def _list(self, folder, query):
        if not folder.is_dir():
            self._answer(401, {}, b"")
            return
        start, paths = int(query.partition("cursor=")[2] or 0), sorted(folder.rglob("*"))
        entries = []
        for path in paths[start : start + PAGE_SIZE]:
            entry = {"type": "directory", "path": path.relative_to(folder).as_posix(), "size": 0, "oid": "0" * 40}
            if path.is_file():
                digest = oid(path)
                entry |= {"type": "file", "size": path.stat().st_size}
                entry |= {"lfs": {"oid": digest}} if len(digest) == 64 else {"oid": digest}
            entries.append(entry)
        link = f'<{self.server.url}{self.path.partition("?")[0]}?recursive=true&cursor={start + PAGE_SIZE}>; rel="next"'
        self._answer(200, {"Link": link} if start + PAGE_SIZE < len(paths) else {}, json.dumps(entries).encode())

    def _answer(self, status, headers, body):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        """Keep the test output clean."""
