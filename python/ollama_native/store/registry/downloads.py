"""Brings remote files into a draft. What arrived of the large ones outlives a failed pull, for the next to resume."""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ollama_native.errors import ModelFileError, NetworkError
from ollama_native.events import Progress
from ollama_native.store import manifest as media
from ollama_native.store import unfinished
from ollama_native.store.draft import Draft
from ollama_native.store.manifest import Layer
from ollama_native.store.registry.download import Download, RemoteFile, Source
from ollama_native.store.registry.partial import Partial, recorded
from ollama_native.store.workspace import acquired

# Smaller files take no lock, so that two models do not wait for each other over a licence that they share.
RESUMABLE_BYTES = 1 << 20


class Downloads:
    def __init__(self, source: Source, draft: Draft, locks: ExitStack) -> None:
        self._source = source
        self._draft = draft
        self._locks = locks
        self._claimed: set[str] = set()
        self._paths: dict[tuple[str, int], Path] = {}

    def fetch(self, files: Sequence[RemoteFile], *, spare: int = 0, quiet: bool = False) -> list[Path]:
        """Checked copies, in the draft or among the store's blobs. `spare` bytes of the disk must stay free."""
        # In one order for all, so that two pulls cannot each hold what the other waits for.
        for file in sorted(files, key=lambda file: file.oid):
            if file.size >= RESUMABLE_BYTES and not self._at_hand(file):
                self._claim(file)
        missing = {file.oid: file for file in files if not self._at_hand(file)}
        self._draft.need_room(spare + sum(map(self._bytes_to_come, missing.values())))
        return [self._fetch(file, quiet) for file in files]

    def layer(self, media_type: str, file: RemoteFile) -> Layer:
        """Make a layer of a fetched file that has a digest."""
        layer, path = Layer(media_type, f"sha256:{file.oid}", file.size), self._paths[file.oid, file.size]
        return layer if path == self._draft.store.blob_path(layer) else self._draft.adopt(media_type, path, file.oid)

    def discard(self) -> None:
        for oid in self._claimed:
            shutil.rmtree(unfinished.home(self._draft.store) / oid, ignore_errors=True)

    def _at_hand(self, file: RemoteFile) -> Path | None:
        key, layer = (file.oid, file.size), Layer(media.MODEL, file.digest or "", file.size)
        if key not in self._paths and file.digest and self._draft.keep(layer):
            self._paths[key] = self._draft.store.blob_path(layer)
        return self._paths.get(key)

    def _claim(self, file: RemoteFile) -> None:
        if file.oid not in self._claimed:
            lock = unfinished.lock(self._draft.store, file.oid)
            waiting = Progress(f"waiting for another process to pull {file.name}")
            self._locks.enter_context(acquired(lock, lambda: self._draft.report(waiting)))
            self._claimed.add(file.oid)

    def _bytes_to_come(self, file: RemoteFile) -> int:
        held = recorded(unfinished.home(self._draft.store) / file.oid, file.size)
        return file.size - sum(end - start for start, end in held)

    def _fetch(self, file: RemoteFile, quiet: bool) -> Path:
        def report(completed: int) -> None:
            if not quiet:
                self._draft.report(Progress(f"pulling {file.name}", file.digest, file.size, completed))
            elif time.monotonic() > impatient_at:
                self._draft.report(Progress("pulling manifest"))

        impatient_at = time.monotonic() + 1
        path = self._at_hand(file)
        if not path:
            folder = (
                unfinished.home(self._draft.store) / file.oid if file.oid in self._claimed else self._draft.new_path()
            )
            data = self._download(file, folder, report)
            path = self._paths[file.oid, file.size] = self._draft.new_path(_plain_name(file))
            try:
                # The first name stays until the model is stored, in case a later step fails.
                os.link(data, path)
            except OSError:
                shutil.move(data, path)
        report(file.size)
        return path

    def _download(self, file: RemoteFile, folder: Path, report: Callable[[int], None]) -> Path:
        while True:
            with closing(Partial(folder, file.size)) as partial:
                resumed = partial.received > 0
                oid = Download(self._source, file, partial).run(report)
            if oid == file.oid:
                return partial.path
            partial.discard()
            # If the fault may lie in what an earlier pull left, this one is not to blame.
            if not resumed:
                kind = "sha256" if file.digest else "sha1"
                raise NetworkError(
                    f"digest mismatch, file must be downloaded again: want {kind}:{file.oid}, got {kind}:{oid}"
                )


@contextmanager
def downloading(source: Source, draft: Draft) -> Iterator[Downloads]:
    """Publish the draft within this, so that a pull that waits for the same blob then finds it stored."""
    unfinished.sweep(draft.store)
    with ExitStack() as locks:
        downloads = Downloads(source, draft, locks)
        try:
            yield downloads
        except ModelFileError:  # Another try would get the same files.
            downloads.discard()
            raise
        downloads.discard()


def _plain_name(file: RemoteFile) -> str:
    """The server chose the name, so nothing of it may act as a path."""
    return re.sub(r"[^\w.+-]|^\.", "_", file.name.rpartition("/")[2])[-200:] or "blob"
