"""The two routes of the Hugging Face Hub that a pull uses, on loopback, serving folders."""

import hashlib
import json
from urllib.parse import unquote

from tests.store.mock_files import FileHandler, FileServer

PAGE_SIZE = 3


def oid(path):
    data = path.read_bytes()
    if path.suffix in (".gguf", ".safetensors"):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class MockHub(FileServer):
    def __init__(self, root):
        super().__init__(_Handler)
        self.root = root
        self.downloads = []
        self.redirect = None
        """Another server to send downloads to."""
        self.gate = None
        """The only token that may download. Anyone may list."""


class _Handler(FileHandler):
    def do_GET(self):
        if self.refused():
            return
        hub = self.server
        path, _, query = unquote(self.path).partition("?")
        if path.startswith("/api/models/"):
            self._list(hub.root / path.removeprefix("/api/models/").removesuffix("/tree/main"), query)
        elif hub.gate and self.headers["Authorization"] != f"Bearer {hub.gate}":
            self.answer(403 if self.headers["Authorization"] else 401, {"X-Error-Code": "GatedRepo"})
        elif hub.redirect:
            self.answer(302, {"Location": hub.redirect.url + self.path})
        else:
            repository, _, name = path[1:].partition("/resolve/main/")
            hub.downloads.append(name)
            self.send_file((hub.root / repository / name).read_bytes(), large=name.endswith((".gguf", ".safetensors")))

    def _list(self, folder, query):
        if not folder.is_dir():
            self.answer(401)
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
        self.answer(200, {"Link": link} if start + PAGE_SIZE < len(paths) else {}, json.dumps(entries).encode())
