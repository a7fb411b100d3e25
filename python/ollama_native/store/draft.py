"""Writes to the store. A model is assembled out of sight and appears whole, or not at all."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ollama_native.errors import Error, ModelFileError
from ollama_native.events import Progress, Report
from ollama_native.formats.stream import Chunks, Stream
from ollama_native.store import damage, pruning
from ollama_native.store import manifest as media
from ollama_native.store.editing import put_manifest
from ollama_native.store.manifest import Layer, Manifest
from ollama_native.store.names import Name
from ollama_native.store.reporting import reported
from ollama_native.store.store import Store
from ollama_native.store.workspace import acquired, explained, flush, flush_folder, lock, move, no_room, workspace


class Draft:
    """The blobs of one model, in a private folder until `commit`."""

    def __init__(self, store: Store, folder: Path, report: Report) -> None:
        self.store = store
        self.report = report
        self._folder = folder
        self._staged: dict[str, Path] = {}
        self._claims = folder / pruning.CLAIMS
        self._started = folder.stat().st_mtime  # By the file system's clock, as reservations are.

    def new_path(self, name: str = "blob") -> Path:
        """A place for a file that goes away with the draft. The name is for messages."""
        path = self._folder / uuid.uuid4().hex[:8] / name
        path.parent.mkdir()
        return path

    def keep(self, layer: Layer) -> bool:
        """Whether the store has this blob, undamaged. If so, it is safe from pruning until the draft ends."""
        with lock(self.store):
            if not damage.is_sound(self.store, layer):
                return False
            self._claims.mkdir(exist_ok=True)
            claim = self._claims / layer.file_name
            try:
                # Ollama knows nothing of claims. If it removes the blob, a second link can bring it back.
                os.link(self.store.blob_path(layer).resolve(), claim)
            except FileExistsError:
                pass
            except OSError:
                claim.touch()
        return True

    def path_of(self, layer: Layer) -> Path:
        return self._staged.get(layer.sha256) or self.store.blob_path(layer)

    def need_room(self, size: int) -> None:
        free = shutil.disk_usage(self._folder).free
        if size > free:
            raise no_room(self.store, f": {size / 1e6:,.0f} MB are needed and {free / 1e6:,.0f} MB are free")

    def save(self, stream: Stream, path: Path, step: Progress | None) -> Path:
        self.need_room(stream.size)
        with path.open("wb") as file, closing(reported(stream, step, self.report)) as chunks:
            file.writelines(chunks)
        return path

    def add(self, media_type: str, stream: Stream, step: Progress) -> Layer:
        digest = hashlib.sha256()

        def hashed() -> Chunks:
            with closing(stream.chunks):
                for chunk in stream.chunks:
                    digest.update(chunk)
                    yield chunk

        path = self.save(Stream(stream.size, hashed()), self.new_path(), step)
        return self.adopt(media_type, path, digest.hexdigest())

    def add_bytes(self, media_type: str, data: bytes) -> Layer:
        path = self.new_path()
        path.write_bytes(data)
        return self.adopt(media_type, path, hashlib.sha256(data).hexdigest())

    def adopt(self, media_type: str, path: Path, sha256: str | None = None) -> Layer:
        """Make a layer of a file at one of the draft's own paths, or elsewhere in `Store.own`."""
        if sha256 is None:
            digest = hashlib.sha256()
            for chunk in reported(Stream.of_file(path), Progress("verifying sha256 digest"), self.report):
                digest.update(chunk)
            sha256 = digest.hexdigest()
        layer = Layer(media_type, f"sha256:{sha256}", path.stat().st_size)
        self._staged[layer.sha256] = path
        return layer

    def manifest(self, layers: Sequence[Layer], config: Mapping[str, Any]) -> Manifest:
        """Of a model that is made here. Its config becomes one of the draft's blobs."""
        rootfs = {"type": "layers", "diff_ids": [layer.digest for layer in layers]}
        return Manifest(self.add_bytes(media.CONFIG, media.compact({**config, "rootfs": rootfs})), tuple(layers))

    def commit(self, name: Name, layers: Sequence[Layer], config: Mapping[str, Any]) -> None:
        """Publish a model that is made here."""
        manifest = self.manifest(layers, config)
        sent = [layer for layer in layers if not layer.parent and (self._claims / layer.file_name).exists()]
        self.publish(name, manifest.encode())
        with suppress(OSError), lock(self.store):
            pruning.redeem(self.store, sent, self._started)

    def publish(self, name: Name, manifest: bytes) -> None:
        """Store the manifest byte for byte with its adopted and kept blobs, and prune the model that it replaces."""
        try:
            blobs = Manifest.decode(manifest).blobs
        except ValueError:
            raise ModelFileError(f"the manifest of '{name}' is not that of a model") from None
        self.report(Progress("writing manifest"))
        self._flush(blobs)
        with lock(self.store):
            replaced = self._install(name, manifest, blobs)
            shutil.rmtree(self._claims, ignore_errors=True)
            pruning.prune(self.store, replaced)

    def mend(self, name: Name, blobs: Sequence[Layer]) -> None:
        """Store those of a model's blobs that the draft has made or fetched, and leave its manifest alone."""
        blobs = [layer for layer in blobs if layer.sha256 in self._staged]
        self._flush(blobs)
        with lock(self.store):
            for layer in blobs:
                if not damage.is_sound(self.store, layer):
                    self._put(name, layer)
            flush_folder(self.store.blobs)

    def _flush(self, blobs: Sequence[Layer]) -> None:
        for layer in blobs:
            if layer.sha256 in self._staged and not self.keep(layer):
                flush(self._staged[layer.sha256])
                os.utime(self._staged[layer.sha256])  # Ollama spares an unnamed blob only while it is young.

    def _put(self, name: Name, layer: Layer) -> Path:
        """Returns where the blob was."""
        source, target = self._source(name, layer), self.store.blob_path(layer)
        pruning.foresee(self.store, [layer])
        move(source, target)
        damage.forget(self.store, target)
        return source

    def _install(self, name: Name, manifest: bytes, blobs: Sequence[Layer]) -> Sequence[Layer]:
        moved: dict[Path, Path] = {}
        try:
            for layer in blobs:
                target = self.store.blob_path(layer)
                if not os.path.lexists(target):
                    moved[target] = self._put(name, layer)
                elif not self.store.has(layer) or (
                    layer.sha256 in self._staged and not damage.is_sound(self.store, layer)
                ):
                    self._put(name, layer)  # Never taken back: other models may need what it replaces.
            flush_folder(self.store.blobs)
            return put_manifest(self.store, name, manifest)
        except BaseException:
            # Ctrl-C can come just after the manifest has appeared, and the model then needs its blobs.
            if not self._is_stored(name, manifest):
                for target, source in moved.items():
                    _take_back(target, source)
            raise

    def _is_stored(self, name: Name, manifest: bytes) -> bool:
        try:
            return self.store.manifest_path(self.store.spelling(name)).read_bytes() == manifest
        except OSError:
            return False

    def _source(self, name: Name, layer: Layer) -> Path:
        for path in self._staged.get(layer.sha256), self._claims / layer.file_name:
            if path and path.is_file() and path.stat().st_size == layer.size:
                return path
        raise Error(f"cannot store '{name}': its blob {layer.digest} has gone or has the wrong size; try again")


def _take_back(blob: Path, source: Path) -> None:
    try:
        move(blob, source)
    except OSError:  # On a full disk even a rename can fail.
        with suppress(OSError):
            blob.unlink()


@contextmanager
def drafting(store: Store, name: Name | None, report: Report) -> Iterator[Draft]:
    """Open a draft. Drafts of one name take turns, so that the second can find the first one's work."""
    with explained(store), ExitStack() as stack:
        if name:
            turn = lock(store, hashlib.sha256(str(name).lower().encode()).hexdigest()[:16])
            waiting = Progress(f"waiting for another process to store {name}")
            stack.enter_context(acquired(turn, lambda: report(waiting)))
        yield Draft(store, stack.enter_context(workspace(store)), report)
