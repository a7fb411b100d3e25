"""Tells writers which stored blobs not to rely on.

A small blob is hashed whenever it is asked about. A large one is trusted unless `verify` has left a note. The note
changes nothing for the models that name the blob, which may have been edited on purpose: it stays as it is until
bytes with the right digest take its place.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from ollama_native.errors import ModelFileError
from ollama_native.store import derived
from ollama_native.store.manifest import Layer
from ollama_native.store.store import Store

HASHED_BYTES = 1 << 20


def is_sound(store: Store, layer: Layer) -> bool:
    """Whether the store has the blob, with no sign of damage."""
    if not store.has(layer):
        return False
    path = store.blob_path(layer)
    if layer.size <= HASHED_BYTES:
        try:
            return hashlib.sha256(path.read_bytes()).hexdigest() == layer.sha256
        except OSError:
            return False
    try:
        return _note_path(store, path).read_bytes() != derived.stamp(path).encode()
    except OSError:
        return True


def note(store: Store, blob: Path, stamp: str) -> None:
    """`stamp` is from before the blob was read, so that the note says nothing of a file that has replaced it."""
    path = _note_path(store, blob)
    with suppress(OSError):  # Nothing can be mended in a store that cannot be written.
        if derived.may_create(path.parent, store.blobs):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(stamp.encode())


def forget(store: Store, blob: Path) -> None:
    with suppress(OSError):
        _note_path(store, blob).unlink()


def refusal(blob: Path) -> ModelFileError:
    return ModelFileError(
        f"{blob} is damaged: it does not match its digest; `ollama-native verify` says how to mend it"
    )


def _note_path(store: Store, blob: Path) -> Path:
    return store.own / derived.FOLDER / f"{blob.name}.damaged"
