"""A registry on loopback for pulls and pushes, ours or Ollama's. It shares no code with the client.

    with running(MockRegistry()) as registry:
        registry.add("library/tiny:latest", model=b"GGUF...")
        pull(f"{registry.host}/library/tiny", store, insecure=True)

Blobs are served by a second server, `storage`, under the host name `localhost`: Ollama downloads only after a
redirect to another host. The faults of `FileServer` are set on `registry.storage`.
"""

import base64
import hashlib
import json
import re
import threading
import uuid
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from tests.store.mock_files import FileHandler, FileServer
from tests.store.stores import CONFIG, digest_of

LARGE_BYTES = 10_000
"""Faults spare the blobs under this size."""


class MockRegistry(FileServer):
    def __init__(self):
        super().__init__(_RegistryHandler)
        self.blobs = {}
        self.manifests = {}
        """By `namespace/model:tag`."""
        self.links = set()
        """Each repository with each digest that it may serve."""
        self.uploads = {}
        self.storage = FileServer(_StorageHandler)
        self.storage.registry = self
        self.storage.url = f"http://localhost:{self.storage.server_port}"
        self.signature = uuid.uuid4().hex
        """Part of each address in storage. A change makes the old ones expire."""
        self.redirects = True
        self.redirects_uploads = False
        self.withholds_manifests = False
        self.private = False
        self.realm = f"{self.url}/token"
        self.token_location = None
        """Where requests for a token are redirected, if anywhere."""
        self.allowed_keys = None
        """In base64. `None` admits every key that signs correctly."""
        self.keys_seen = []
        self.token_uses = float("inf")
        self.tokens = {}

    def add(self, name, config=CONFIG, **layers):
        """Publish a model whose layers are given by the last word of their type. Returns its manifest."""

        def blob(media_type, content):
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.keep(name.partition(":")[0], data)
            return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}

        manifest = {
            "schemaVersion": 2,
            "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
            "config": blob("application/vnd.docker.container.image.v1+json", config),
            "layers": [blob(f"application/vnd.ollama.image.{kind}", content) for kind, content in layers.items()],
        }
        self.manifests[name] = json.dumps(manifest, indent=3).encode()
        return self.manifests[name]

    def keep(self, repository, data):
        self.blobs[digest_of(data)] = data
        self.links.add((repository, digest_of(data)))


@contextmanager
def running(registry):
    with _serving(registry), _serving(registry.storage):
        yield registry


@contextmanager
def _serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _Handler(FileHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        self.query = {name: values[0] for name, values in parse_qs(address.query).items()}
        self.unread = int(self.headers.get("Content-Length", 0))
        if not self.refused():
            self.route(address.path)
        # After an early answer. To close with a body unread could destroy that answer on its way.
        while self.unread and (rest := self.rfile.read(min(self.unread, 1 << 20))):
            self.unread -= len(rest)

    do_HEAD = do_POST = do_PATCH = do_PUT = do_GET

    def answer(self, status, headers=None, body=b""):
        super().answer(status, {**(headers or {}), **({"Connection": "close"} if self.unread else {})}, body)

    def body(self):
        size, self.unread = self.unread, 0
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(size)
        data = b""
        while size := int(self.rfile.readline(), 16):
            data += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return data

    def take_part(self, parts, offset):
        """Whether it was taken. If not, the failure has been answered."""
        data = self.body()
        if self.server.hold:
            self.server.released.wait()
        if self.server.failures:
            self.answer(self.server.failures.pop(0), {}, b"not now")
            return False
        parts[offset] = data
        return True

    def send_blob(self, data):
        self.send_file(data, large=len(data) >= LARGE_BYTES)


class _StorageHandler(_Handler):
    def route(self, path):
        registry = self.server.registry
        if self.query.get("signature") != registry.signature or "Authorization" in self.headers:
            self.answer(403, {}, b"storage says no")
        elif self.command != "PUT":
            self.send_blob(registry.blobs[path[1:]])
        elif self.take_part(registry.uploads[path[1:]], int(self.query["offset"])):
            self.answer(200)


class _RegistryHandler(_Handler):
    def route(self, path):
        found = re.fullmatch(r"/v2/([^/]+/[^/]+)/(manifests|blobs/uploads|blobs)/(.*)", path)
        if path == "/token" and self.server.token_location:
            self.answer(307, {"Location": self.server.token_location})
        elif path == "/token":
            self._issue_token()
        elif not found:
            self.answer(404)
        elif self._admitted(found[1]):
            {"manifests": self._manifest, "blobs": self._blob, "blobs/uploads": self._upload}[found[2]](
                *found.group(1, 3)
            )

    def _admitted(self, repository):
        registry, token = self.server, self.headers.get("Authorization", "").removeprefix("Bearer ")
        if not registry.private:
            return True
        if registry.tokens.get(token, 0) > 0:
            registry.tokens[token] -= 1
            return True
        scope = f"repository:{repository}:pull repository:{repository}:push"
        challenge = f'Bearer realm="{registry.realm}",service="{registry.host}",scope="{scope}"'
        self.answer(401, {"WWW-Authenticate": challenge})
        return False

    def _issue_token(self):
        registry = self.server
        key, _, signature = self.headers.get("Authorization", "").partition(":")
        nothing = base64.b64encode(hashlib.sha256(b"").hexdigest().encode()).decode()
        try:
            signed = f"GET,{registry.url}{self.path},{nothing}".encode()
            load_ssh_public_key(f"ssh-ed25519 {key}".encode()).verify(base64.b64decode(signature), signed)
        except (InvalidSignature, ValueError):
            self.answer(401, {}, b"bad signature")
            return
        registry.keys_seen.append(key)
        if registry.allowed_keys is not None and key not in registry.allowed_keys:
            self.answer(401, {}, b"unknown key")
            return
        token = uuid.uuid4().hex
        registry.tokens[token] = registry.token_uses
        self.answer(200, {}, json.dumps({"token": token}).encode())

    def _manifest(self, repository, tag):
        registry, name = self.server, f"{repository}:{tag}"
        if self.command == "PUT":
            data = self.body()
            manifest = json.loads(data)
            if any(
                (repository, blob["digest"]) not in registry.links for blob in [manifest["config"], *manifest["layers"]]
            ):
                self.answer(400, {}, b"blob unknown")
                return
            registry.manifests[name] = data
            self.answer(201)
        elif name in registry.manifests:
            if registry.withholds_manifests:
                registry.released.wait()
            self.answer(200, {}, registry.manifests[name])
        else:
            self.answer(404)

    def _blob(self, repository, digest):
        registry = self.server
        if (repository, digest) not in registry.links:
            self.answer(404)
        elif self.command == "HEAD":
            self.answer(200, {"Content-Length": len(registry.blobs[digest])})
        elif registry.redirects:
            location = f"{registry.storage.url}/{digest}?signature={registry.signature}"
            self.answer(307, {"Location": location, "Set-Cookie": "session=secret; Path=/"})
        else:
            self.send_blob(registry.blobs[digest])

    def _upload(self, repository, upload):
        registry = self.server
        if self.command == "POST":
            self._begin(repository)
        elif self.query.get("state") != str(len(registry.uploads[upload]["offered"])):
            self.answer(400, {}, b"stale upload address")
        elif self.command == "PATCH":
            self._part(repository, upload)
        else:
            self._finish(repository, upload)

    def _begin(self, repository):
        registry = self.server
        if (self.query.get("from"), self.query.get("mount")) in registry.links:
            registry.links.add((repository, self.query["mount"]))
            self.answer(201)
            return
        upload = uuid.uuid4().hex
        registry.uploads[upload] = {"offered": set()}
        self.answer(202, {"Location": self._next_address(repository, upload)})

    def _part(self, repository, upload):
        registry, parts = self.server, self.server.uploads[upload]
        first, last = map(int, self.headers["Content-Range"].split("-"))
        if last - first + 1 != self.unread:
            self.answer(416)
        elif registry.redirects_uploads and self.headers["X-Redirect-Uploads"]:
            parts["offered"].add(first)
            location = f"{registry.storage.url}/{upload}?signature={registry.signature}&offset={first}"
            self.answer(307, {"Location": location, "Docker-Upload-Location": self._next_address(repository, upload)})
        elif self.take_part(parts, first):
            parts["offered"].add(first)
            self.answer(202, {"Location": self._next_address(repository, upload)})

    def _finish(self, repository, upload):
        received = self.server.uploads[upload]
        parts = [received.get(offset, b"") for offset in sorted(received["offered"])]
        etag = hashlib.md5(b"".join(hashlib.md5(part).digest() for part in parts)).hexdigest()
        if (self.query["digest"], self.query["etag"]) != (digest_of(b"".join(parts)), f"{etag}-{len(parts)}"):
            self.answer(400, {}, b"digest invalid")
            return
        self.server.keep(repository, b"".join(parts))
        self.answer(201)

    def _next_address(self, repository, upload):
        state = len(self.server.uploads[upload]["offered"])
        return f"{self.server.url}/v2/{repository}/blobs/uploads/{upload}?state={state}"
