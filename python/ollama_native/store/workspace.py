"""What every writer needs: locks, a private folder that a killed process cannot leave behind, and plain errors."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ollama_native.errors import Error
from ollama_native.store.store import Store

if TYPE_CHECKING:
    from filelock import BaseFileLock

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
PENDING = ".pending"
"""A manifest that is being written."""

_ALIVE = "alive"
_ARRIVING = ".ollama-native-arriving"
_LOCK_POLL_S = 0.25


def lock(store: Store, key: str = "store") -> "BaseFileLock":
    """The default lock covers every change to manifests and blobs. It is held for renames, never for copying."""
    folder = store.own / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return file_lock(folder / key)


def acquired(contested: "BaseFileLock", remind: Callable[[], None]) -> AbstractContextManager[object]:
    """Wait for a lock that may be held for long. `remind` is called meanwhile, and may raise to cancel."""
    import filelock

    while True:
        try:
            return contested.acquire(timeout=_LOCK_POLL_S)
        except filelock.Timeout:
            remind()


@contextmanager
def workspace(store: Store) -> Iterator[Path]:
    """An empty folder from which files can be moved into `blobs`."""
    folder = store.own / "work" / uuid.uuid4().hex
    with ExitStack() as stack:
        # Otherwise a sweep could come between the folder and its sign of life.
        with lock(store):
            sweep(store)
            store.blobs.mkdir(exist_ok=True)
            folder.mkdir(parents=True)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            stack.enter_context(file_lock(folder / _ALIVE))
        yield folder


def sweep(store: Store) -> list[Path]:
    """Remove what killed processes have left, and return the workspaces of the others. Needs the lock."""
    pending = [path for folders in ("*/*", "*/*/*") for path in store.manifests.glob(f"{folders}/{PENDING}")]
    for path in store.blobs / _ARRIVING, *pending:
        with suppress(OSError):
            path.unlink()
    alive = []
    for folder in list(store.own.glob("work/*")):
        try:
            with file_lock(folder / _ALIVE).acquire(timeout=0):
                pass
            shutil.rmtree(folder, ignore_errors=True)
        except OSError:  # Which includes the timeout of a lock that is held.
            alive.append(folder)
    return alive


def flush(path: Path) -> None:
    """Without this, a power cut could leave a manifest that names blobs which never reached the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def flush_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def move(source: Path, target: Path) -> None:
    """Needs the lock."""
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # A bind mount looks like the file system around it, but no rename can enter it.
        copy = target.with_name(_ARRIVING)
        try:
            shutil.copyfile(source, copy)
            flush(copy)
            os.replace(copy, target)
        finally:
            copy.unlink(missing_ok=True)
        source.unlink()


@contextmanager
def explained(store: Store, action: str = "store the model in") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            raise no_room(store) from None
        if error.filename is None and error.errno != errno.EIO:  # Not ours: a progress callback's closed pipe, say.
            raise
        refused = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
        advice = "; run as the store's owner, or set OLLAMA_MODELS to a folder that you can write" if refused else ""
        raise Error(f"cannot {action} {store.root}: {error.strerror}: {error.filename}{advice}") from None


def no_room(store: Store, detail: str = "") -> Error:
    return Error(f"not enough disk space in {store.root}{detail}; free some, or set OLLAMA_MODELS to another disk")


def file_lock(path: Path) -> "BaseFileLock":
    import filelock

    # A server starts an upload on one thread and ends it on another.
    return filelock.FileLock(path, thread_local=False)
