"""Where the large files of a pull lie until their model is stored, and when they are given up."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ollama_native.store import damage, workspace
from ollama_native.store.manifest import Layer
from ollama_native.store.store import Store

if TYPE_CHECKING:
    from filelock import BaseFileLock

KEPT_S = 7 * 24 * 3600


def home(store: Store) -> Path:
    """Has a folder for each hash."""
    return store.own / "partial"


def lock(store: Store, oid: str) -> "BaseFileLock":
    return workspace.lock(store, f"partial-{oid}")


def sweep(store: Store) -> None:
    """Remove what is old, and what a pull that was killed at its very end has stored already."""
    for folder in home(store).glob("*"):
        with suppress(OSError):  # Which includes the timeout of a lock that is held.
            if time.time() - folder.stat().st_mtime > KEPT_S or _is_stored(store, folder.name):
                with lock(store, folder.name).acquire(timeout=0):
                    shutil.rmtree(folder)


def _is_stored(store: Store, oid: str) -> bool:
    return damage.is_sound(store, Layer.of_blob(store.blobs / f"sha256-{oid}"))
