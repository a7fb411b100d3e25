"""Removes blobs that nothing needs. The caller of each function holds the store's lock.

A blob stays while a manifest names it, a running draft has claimed it, or a client has reserved it for a create.
Only blobs that our own delete, replacement or upload left over are considered: any other unnamed blob may be part of
something that Ollama is writing, and Ollama takes no locks.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ollama_native import settings
from ollama_native.store import derived, derived_files, unfinished
from ollama_native.store.manifest import DIGEST, Layer, Manifest
from ollama_native.store.store import Store
from ollama_native.store.workspace import sweep

CLAIMS = "claims"
"""The folder of a workspace that has a file for each blob that its draft relies on."""

RESERVED_S = 3600
"""The same grace that Ollama gives a new blob."""

_RESERVED = "reserved"
_POSTPONED = "postponed"


def reserve(store: Store, layer: Layer) -> None:
    _note(store, _RESERVED, layer.file_name)


def redeem(store: Store, layers: Iterable[Layer], started: float) -> None:
    """End the reservations that were made for a create. One from after it `started` is another client's."""
    for layer in layers:
        note = store.own / _RESERVED / layer.file_name
        if _modified(note) <= started:
            note.unlink(missing_ok=True)


def foresee(store: Store, layers: Iterable[Layer]) -> None:
    """Call this before a change that may orphan these blobs, so that a kill cannot leave them for ever."""
    if not settings.flag("OLLAMA_NOPRUNE"):
        with suppress(OSError):  # A delete must work on a full disk.
            for layer in layers:
                _note(store, _POSTPONED, layer.file_name)


def prune(store: Store, layers: Iterable[Layer]) -> None:
    """Remove what nothing needs of these blobs and of earlier leftovers. What cannot go now is tried next time."""
    with suppress(OSError):  # The change that led here has been made, and must not be reported as failed.
        unfinished.sweep(store)  # First, as a second link would keep a removed blob's room.
        reserved = _notes(store, _RESERVED)
        expired = [note for note in reserved if time.time() - _modified(note) > RESERVED_S]
        due = [] if settings.flag("OLLAMA_NOPRUNE") else [*expired, *_notes(store, _POSTPONED)]
        # A blob that was written again since its note has found a new use.
        names = {note.name for note in due if _modified(store.blobs / note.name) <= _modified(note)}
        names |= {layer.file_name for layer in layers}
        held = {note.name.lower() for note in reserved if note not in expired}
        left = _remove(store, names, held | _claimed(store)) if names else []
        # In this order, so that a blob which is left has a note at every moment.
        for name in left:
            _note(store, _POSTPONED, name)
        for note in due:
            if note.parent.name != _POSTPONED or note.name not in left:
                note.unlink(missing_ok=True)
        derived.forget_removed(store)
        derived_files.forget_removed(store)


def _remove(store: Store, names: set[str], held: set[str]) -> list[str]:
    """Returns the blobs that no model is known to need, but that cannot go yet."""
    try:
        named = _named(store)
    except (OSError, ValueError):
        return list(names)
    return [name for name in names if name.lower() not in named and (name.lower() in held or not _unlink(store, name))]


def _unlink(store: Store, name: str) -> bool:
    try:
        (store.blobs / name).unlink(missing_ok=True)
    except OSError:  # Windows refuses while the model is loaded.
        return False
    return True


def _named(store: Store) -> set[str]:
    """Raises if any manifest cannot be read, since it might name anything."""
    # `blobs` may be a link into another store, and a later Ollama may keep a second folder of manifests.
    roots = {store.root.resolve(), store.blobs.resolve().parent}
    return {
        layer.file_name.lower()
        for root in roots
        for folder in root.glob("manifests*")
        for path in _files(folder, depth=4)
        for layer in Manifest.decode(path.read_bytes()).blobs
    }


def _files(path: Path, depth: int) -> Iterator[Path]:
    """Unlike a glob, this fails on a folder that cannot be listed or a link to a disk that is not mounted."""
    path.stat()
    if depth and path.is_dir():
        for entry in os.listdir(path):
            if not entry.startswith("."):
                yield from _files(path / entry, depth - 1)
    elif not depth and not path.is_dir():
        yield path


def _claimed(store: Store) -> set[str]:
    names = set()
    for folder in sweep(store):
        with suppress(FileNotFoundError, NotADirectoryError):
            names |= {name.lower() for name in os.listdir(folder / CLAIMS)}
    return names


def _note(store: Store, kind: str, name: str) -> None:
    (store.own / kind).mkdir(exist_ok=True)
    (store.own / kind / name).touch()


def _notes(store: Store, kind: str) -> list[Path]:
    return [note for note in store.own.glob(f"{kind}/*") if DIGEST.fullmatch(note.name)]


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0
