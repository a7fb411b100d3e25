"""Writes to the store. A model is assembled out of sight and appears whole, or not at all."""

import errno
import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from ollama_native.errors import Error
from ollama_native.events import Progress
from ollama_native.formats.stream import Chunks, Stream
from ollama_native.request import ModelSpec
from ollama_native.store import manifest as media
from ollama_native.store.manifest import Layer, Manifest
from ollama_native.store.names import Name
from ollama_native.store.store import Store

Report: TypeAlias = Callable[[Progress], None]

_REPORT_INTERVAL_S = 0.06
_LOCK_POLL_S = 0.5
_ABANDONED_AFTER_S = 60


class Draft:
    """The blobs of one model, in a private folder until `commit`."""

    def __init__(self, store: Store, folder: Path, report: Report) -> None:
        self.store = store
        self.report = report
        self._folder = folder
        self._staged: dict[str, Path] = {}

    def new_path(self, name: str = "blob") -> Path:
        """A place for a file that goes away with the draft. The name is for messages."""
        path = self._folder / uuid.uuid4().hex[:8] / name
        path.parent.mkdir()
        return path

    def path_of(self, layer: Layer) -> Path:
        return self._staged.get(layer.digest) or self.store.blob_path(layer)

    def need_room(self, size: int) -> None:
        free = shutil.disk_usage(self._folder).free
        if size > free:
            raise _no_room(self.store, f": {size / 1e6:,.0f} MB are needed and {free / 1e6:,.0f} MB are free")

    def save(self, stream: Stream, path: Path, step: Progress | None) -> Path:
        self.need_room(stream.size)
        with path.open("wb") as file, closing(self._reported(stream, step)) as chunks:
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
        """Make a layer of a file at one of the draft's own paths."""
        if sha256 is None:
            digest = hashlib.sha256()
            for chunk in self._reported(Stream.of_file(path), Progress("verifying sha256 digest")):
                digest.update(chunk)
            sha256 = digest.hexdigest()
        layer = Layer(media_type, f"sha256:{sha256}", path.stat().st_size)
        self._staged[layer.digest] = path
        return layer

    def commit(self, name: Name, layers: Sequence[Layer], config: Mapping[str, Any]) -> ModelSpec:
        """Publish the model. Blobs that an older model of this name used stay, as a server may have it open."""
        rootfs = {"type": "layers", "diff_ids": [layer.digest for layer in layers]}
        manifest = Manifest(self.add_bytes(media.CONFIG, media.compact({**config, "rootfs": rootfs})), tuple(layers))
        self.report(Progress("writing manifest"))
        new = {layer.digest: layer for layer in (manifest.config, *layers) if not self.store.has(layer)}
        # Ollama reads manifests four levels down, so it does not see this one until it is moved there.
        pending = self.store.manifests / f".{self._folder.name}"
        try:
            self.store.manifests.mkdir(exist_ok=True)
            pending.write_bytes(manifest.encode())
            for path in pending, *map(self.path_of, new.values()):
                _flush(path)
            # The lock keeps two spellings of one new name from becoming two models.
            with _lock(self.store, "manifests"):
                target = self.store.manifest_path(self.store.spelling(name))
                target.parent.mkdir(parents=True, exist_ok=True)
                for layer in new.values():
                    os.replace(self.path_of(layer), self.store.blob_path(layer))
                os.replace(pending, target)
        finally:
            with suppress(OSError):
                pending.unlink()
        return self.store.resolve(str(name))

    def _reported(self, stream: Stream, step: Progress | None) -> Chunks:
        def report(completed: int) -> float:
            if step:
                self.report(Progress(step.status, step.digest, stream.size, completed))
            return time.monotonic() + _REPORT_INTERVAL_S

        completed, due = 0, report(0)
        with closing(stream.chunks):
            for chunk in stream.chunks:
                yield chunk
                completed += len(chunk)
                if time.monotonic() >= due and completed < stream.size:
                    due = report(completed)
        report(completed)


@contextmanager
def drafting(store: Store, name: Name, report: Report) -> Iterator[Draft]:
    """Open a draft. Drafts of one name take turns, so that the second can find the first one's work."""
    import filelock

    # Inside `blobs`, so that a move never crosses file systems. Ollama's pruning leaves folders alone.
    folder = store.blobs / f"draft-{uuid.uuid4().hex}"
    with _explained(store), ExitStack() as stack:
        turn = _lock(store, hashlib.sha256(str(name).lower().encode()).hexdigest()[:16])
        while True:
            try:
                stack.enter_context(turn.acquire(timeout=_LOCK_POLL_S))
                break
            except filelock.Timeout:
                report(Progress(f"waiting for another process to store {name}"))
        _sweep(store)
        folder.mkdir(parents=True)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.enter_context(filelock.FileLock(folder / "alive"))
        yield Draft(store, folder, report)


def silent(progress: Progress) -> None:
    """The `Report` of a caller that wants none."""


def _lock(store: Store, key: str) -> Any:
    import filelock

    folder = store.root / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(folder / key)


def _sweep(store: Store) -> None:
    """Remove the drafts of processes that were killed. A young one may not have taken its lock yet."""
    import filelock

    for folder in store.blobs.glob("draft-*"):
        with suppress(OSError):  # Which includes the timeout of a lock that is held.
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_S:
                with filelock.FileLock(folder / "alive", timeout=0):
                    pass
                shutil.rmtree(folder)


def _flush(path: Path) -> None:
    """Without this, a power cut could leave a manifest that names blobs which never reached the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def _explained(store: Store) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise _no_room(store, "") from None
        if error.filename is None and error.errno != errno.EIO:  # Not ours: a progress callback's closed pipe, say.
            raise
        raise Error(f"cannot store the model in {store.root}: {error.strerror}: {error.filename}") from None


def _no_room(store: Store, detail: str) -> Error:
    return Error(f"not enough disk space in {store.root}{detail}; free some, or set OLLAMA_MODELS to another disk")
