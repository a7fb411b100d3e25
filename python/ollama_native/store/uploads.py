"""Blobs that a client sends ahead of a create. Each is reserved, so that no delete removes it in between."""

import hashlib
import os
from contextlib import ExitStack, suppress

from ollama_native.errors import InvalidRequestError
from ollama_native.store import damage
from ollama_native.store.manifest import DIGEST, Layer
from ollama_native.store.pruning import reserve
from ollama_native.store.store import Store
from ollama_native.store.workspace import explained, flush, lock, move, workspace

_ACTION = "store the blob in"


def has_blob(store: Store, digest: str) -> bool:
    """A client that hears yes will not send the blob, so it is reserved as if it had been sent."""
    layer = _layer(digest)
    path = store.blob_path(layer)
    try:
        if not damage.is_sound(store, Layer.of_blob(path)):
            return False
    except OSError:
        return False
    with suppress(OSError), lock(store):  # Nothing is removed from a store that cannot be written.
        if os.path.isfile(path):
            reserve(store, layer)
    return os.path.isfile(path)


class Upload:
    """Receives one blob. Unless `finish` succeeds, leaving the context leaves nothing in the store."""

    def __init__(self, store: Store, digest: str) -> None:
        self._store = store
        self._layer = _layer(digest)
        self._hash = hashlib.sha256()
        self._stack = ExitStack()

    def __enter__(self) -> "Upload":
        with explained(self._store, _ACTION), ExitStack() as stack:
            self._path = stack.enter_context(workspace(self._store)) / "upload"
            self._file = self._path.open("wb")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._stack, suppress(OSError):  # On a full disk, closing fails as the write did.
            self._file.close()

    def write(self, chunk: bytes) -> None:
        with explained(self._store, _ACTION):
            self._file.write(chunk)
        self._hash.update(chunk)

    def finish(self) -> None:
        """Raises `InvalidRequestError` if the bytes are not those that the digest promised."""
        digest = f"sha256:{self._hash.hexdigest()}"
        if digest != self._layer.digest:
            raise InvalidRequestError(f'digest mismatch, expected "{self._layer.digest}", got "{digest}"')
        with explained(self._store, _ACTION):
            layer = Layer("", digest, self._file.tell())
            self._file.close()
            flush(self._path)
            with lock(self._store):
                reserve(self._store, layer)  # First, or a kill could leave a blob that nothing ever removes.
                if not damage.is_sound(self._store, layer):
                    move(self._path, self._store.blob_path(layer))
                    damage.forget(self._store, self._store.blob_path(layer))


def _layer(digest: str) -> Layer:
    if not DIGEST.fullmatch(digest):
        raise InvalidRequestError("invalid digest format")
    return Layer("", f"sha256:{digest[-64:].lower()}", 0)
