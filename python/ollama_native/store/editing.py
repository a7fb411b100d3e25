"""Gives names to models and takes them away."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ollama_native import settings
from ollama_native.errors import InvalidRequestError, NotFoundError
from ollama_native.store.manifest import Layer, Manifest
from ollama_native.store.names import Name
from ollama_native.store.pruning import foresee, prune
from ollama_native.store.store import Store
from ollama_native.store.workspace import NO_ROOM, PENDING, explained, flush, flush_folder, lock

_WINDOWS_PAUSES_S = (0.01, 0.05, 0.2, 0.5)


def copy(store: Store, source: str, destination: str) -> None:
    """Give the model a second name, replacing any model of that name. No blob is copied."""
    _check("source", source)
    _check("destination", destination)
    target = Name.parse(destination)
    try:
        with _changing(store, source, "copy the model in") as origin:
            data, _ = store.read_manifest(origin)
            if store.spelling(target) != origin:
                prune(store, put_manifest(store, target, data))
    except NotFoundError:
        raise NotFoundError(f'model "{source}" not found') from None


def delete(store: Store, name: str) -> None:
    """Remove the model, even a damaged one, and those of its blobs that nothing else needs."""
    _check("name", name.removesuffix(":local"))
    with _changing(store, name, "delete the model from", frees_room=True) as spelling:
        path = store.manifest_path(spelling)
        blobs = _blobs_of(path)
        foresee(store, blobs)
        _patiently(path.unlink)
        flush_folder(path.parent)
        _remove_empty_folders(path)
        prune(store, blobs)


def put_manifest(store: Store, name: Name, data: bytes) -> tuple[Layer, ...]:
    """Write a manifest in one step, and return what to prune of the model that it replaces. Needs the lock."""
    path = store.manifest_path(store.spelling(name))
    replaced = () if settings.flag("OLLAMA_NOPRUNE") else _blobs_of(path)
    foresee(store, replaced)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _write(path, data)
    except BaseException:
        _remove_empty_folders(path)
        raise
    return replaced


def _write(path: Path, data: bytes) -> None:
    # Ollama takes every file beside a manifest for another one, so we write a level up, unless that is another disk.
    above = path.parent.parent
    pending = (above if above.stat().st_dev == path.parent.stat().st_dev else path.parent) / PENDING
    try:
        pending.write_bytes(data)
        flush(pending)
        _patiently(lambda: os.replace(pending, path))
    finally:
        with suppress(OSError):
            pending.unlink()
    flush_folder(path.parent)


@contextmanager
def _changing(store: Store, name: str, action: str, *, frees_room: bool = False) -> Iterator[Name]:
    store.find(name)  # Before the lock, which would create the store.
    with explained(store, action), ExitStack() as stack:
        try:
            stack.enter_context(lock(store))
        except OSError as error:
            # Nobody holds a lock whose file there is no room for, and a delete is the way out of a full disk.
            if not (frees_room and error.errno in NO_ROOM):
                raise
        yield store.find(name)


def _check(field: str, name: str) -> None:
    if Name.match(name) is None:
        raise InvalidRequestError(f'{field} "{name:.120}" is invalid')


def _blobs_of(path: Path) -> tuple[Layer, ...]:
    try:
        return Manifest.decode(path.read_bytes()).blobs
    except (OSError, ValueError):
        return ()


def _remove_empty_folders(manifest: Path) -> None:
    """An empty folder would go on deciding the letter case of new names."""
    for folder in manifest.parents[:3]:
        if folder.is_symlink():
            break
        with suppress(OSError):
            folder.rmdir()


def _patiently(change: Callable[[], None]) -> None:
    """Windows refuses to replace or remove a file while another process is reading it."""
    for pause_s in _WINDOWS_PAUSES_S if sys.platform == "win32" else ():
        with suppress(PermissionError):
            return change()
        time.sleep(pause_s)
    return change()
