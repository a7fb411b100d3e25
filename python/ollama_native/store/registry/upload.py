"""Sends one blob to a registry: by a mount if it can, and otherwise in parts."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx

from ollama_native.errors import Error, NetworkError
from ollama_native.events import Progress, Report
from ollama_native.formats.stream import read_range
from ollama_native.store.manifest import Layer
from ollama_native.store.names import Name
from ollama_native.store.registry.client import Registry
from ollama_native.store.registry.crew import Crew, streams
from ollama_native.store.registry.session import Reply, TransientError, origin, parse_url

# Ollama's sizes. The storage behind a registry has limits on both the size and the number of parts.
MIN_PART_BYTES = 100_000_000
_MAX_PART_BYTES = 1_000_000_000
_USUAL_PARTS = 16
# A registry may read a part, or the whole blob, again before it accepts it.
_PART_TIMEOUT_S = 120
_COMMIT_TIMEOUT_S = 600
_BINARY = {"Content-Type": "application/octet-stream"}


@dataclass
class _Part:
    offset: int
    size: int
    sent: int = 0
    md5: bytes = b""


class Upload:
    def __init__(self, registry: Registry, layer: Layer, path: Path) -> None:
        self._registry = registry
        self._layer = layer
        self._path = path
        self._blob = registry.blob(layer)
        self._crew = Crew(registry.session)
        step = min(max(layer.size // _USUAL_PARTS, MIN_PART_BYTES), _MAX_PART_BYTES)
        self._parts = [_Part(offset, min(step, layer.size - offset)) for offset in range(0, layer.size, step)]
        self._free_streams = threading.Semaphore(streams())
        self._location = registry.url("blobs/uploads/")
        """Where the next request goes. Each reply names it anew."""

    def run(self, report: Report) -> None:
        def tell(completed: int) -> None:
            report(Progress(f"pushing {self._blob.name}", self._blob.digest, self._blob.size, completed))

        try:
            self._crew.start(self._send)
            self._crew.watch(lambda: tell(sum(part.sent for part in self._parts)))
        except TransientError as error:
            raise NetworkError(f"the upload of {self._blob.name} broke off ({error}); push again") from None
        tell(self._blob.size)

    def _send(self) -> None:
        known = self._registry.ask("HEAD", f"blobs/{self._blob.digest}")
        if known.status != 404:
            self._registry.checked(known)
        elif self._crew.persist(self._begin):
            redirected = [self._send_part(part) for part in self._parts]
            for done in filter(None, redirected):
                self._wait(done.wait)
            self._crew.persist(self._commit)

    def _begin(self) -> bool:
        """False if the registry took the blob from the model that ours was made from."""
        url = self._location
        if parent := Name.match(self._layer.parent):
            url = url.copy_merge_params({"mount": self._blob.digest, "from": f"{parent.namespace}/{parent.model}"})
        reply = self._registry.checked(self._registry.session.request("POST", url))
        if reply.status == 201:
            return False
        self._location = _address(reply, "Docker-Upload-Location", "Location")
        return True

    def _send_part(self, part: _Part) -> threading.Event | None:
        """A part that the registry redirects to its storage goes there beside the next ones, and sets the event."""
        self._wait(lambda timeout_s: self._free_streams.acquire(timeout=timeout_s))
        storage = self._crew.persist(partial(self._offer, part))
        if storage is None:
            self._free_streams.release()
            return None
        done = threading.Event()

        def store() -> None:
            self._crew.persist(lambda: self._registry.checked(self._transmit("PUT", storage, part, {})))
            self._free_streams.release()
            done.set()

        self._crew.start(store)
        return done

    def _offer(self, part: _Part) -> httpx.URL | None:
        headers = {"Content-Range": f"{part.offset}-{part.offset + part.size - 1}", "X-Redirect-Uploads": "1"}
        reply = self._transmit("PATCH", self._location, part, headers)
        if reply.status != 307:
            self._location = _address(self._registry.checked(reply), "Docker-Upload-Location", "Location")
            return None
        part.sent = 0
        if "Docker-Upload-Location" in reply.head.headers:
            self._location = _address(reply, "Docker-Upload-Location")
        return _address(reply, "Location")

    def _transmit(self, method: str, url: httpx.URL, part: _Part, headers: dict[str, str]) -> Reply:
        headers = {**_BINARY, "Content-Length": str(part.size), **headers}
        if method == "PUT":
            # The address of storage is signed, and a second kind of authorization would be refused.
            headers["Authorization"] = ""
        return self._registry.session.request(method, url, headers, partial(self._content, part), _PART_TIMEOUT_S)

    def _content(self, part: _Part) -> Iterator[bytes]:
        md5, part.sent = hashlib.md5(usedforsecurity=False), 0
        try:
            for chunk in read_range(self._path, part.offset, part.size):
                self._crew.pause()
                md5.update(chunk)
                yield chunk
                part.sent += len(chunk)
        except OSError as error:
            raise Error(f"cannot read {self._path}: {error.strerror}") from None
        part.md5 = md5.digest()

    def _commit(self) -> None:
        etag = hashlib.md5(b"".join(part.md5 for part in self._parts), usedforsecurity=False).hexdigest()
        url = self._location.copy_merge_params({"digest": self._blob.digest, "etag": f"{etag}-{len(self._parts)}"})
        self._registry.checked(self._registry.session.request("PUT", url, _BINARY, timeout_s=_COMMIT_TIMEOUT_S))

    def _wait(self, happened: Callable[[float], bool]) -> None:
        while not happened(0.05):
            self._crew.pause()


def _address(reply: Reply, *headers: str) -> httpx.URL:
    """From the first of these headers that the reply has."""
    asked = reply.head.url
    try:
        url = parse_url(str(asked.join(next(filter(None, map(reply.head.headers.get, headers))))))
    except (StopIteration, ValueError, httpx.InvalidURL):
        raise NetworkError(f"{origin(asked)} did not say where to upload to") from None
    if url.scheme not in ("https", asked.scheme):
        raise NetworkError(f"{origin(asked)} sends uploads to {origin(url)}, which is not secure")
    return url
