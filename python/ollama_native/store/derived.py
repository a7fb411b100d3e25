"""Remembers what was slow to learn from a blob. It is learnt again if the file changes, as when it is mended."""

from __future__ import annotations

import json
import os
import sys
import uuid
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ollama_native import __version__
from ollama_native.store.manifest import Layer

if TYPE_CHECKING:
    from ollama_native.store.store import Store

FOLDER = "derived"


def remembered(store: Store, layer: Layer, kind: str, learn: Callable[..., Any], *arguments: Hashable) -> Any:
    """`learn(*arguments)` as JSON, kept for as long as the blob. `kind` must change whenever the answer would."""
    path = store.own / FOLDER / f"{layer.file_name}.{kind}-{__version__}.json"
    return json.loads(_text(path, stamp(store.blob_path(layer)), store.blobs, learn, arguments))["answer"]


def stamp(blob: Path) -> str:
    """Differs after the file was written or replaced."""
    try:
        stat = blob.stat()
    except OSError:
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns}"


def forget_removed(store: Store) -> None:
    """Ollama may have removed blobs too, so every entry is checked."""
    for path in store.own.glob(f"{FOLDER}/sha256-*"):
        if not (store.blobs / path.name.partition(".")[0]).exists():
            path.unlink(missing_ok=True)


def may_create(folder: Path, blobs: Path) -> bool:
    """A mere `sudo ... list` must not leave folders that the store's owner cannot write."""
    if sys.platform == "win32":
        return True
    return folder.parent.exists() or not blobs.exists() or os.geteuid() == blobs.stat().st_uid


@lru_cache(maxsize=512)  # All that a server has when the store is read-only.
def _text(path: Path, version: str, blobs: Path, learn: Callable[..., Any], arguments: tuple[Hashable, ...]) -> bytes:
    with suppress(KeyError, OSError, TypeError, ValueError):
        text = path.read_bytes()
        if json.loads(text)["stamp"] == version:
            return text
    text = json.dumps({"stamp": version, "answer": learn(*arguments)}).encode()
    with suppress(OSError):
        _save(path, text, blobs)
    return text


def _save(path: Path, text: bytes, blobs: Path) -> None:
    if not may_create(path.parent, blobs):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    pending = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        pending.write_bytes(text)
        os.replace(pending, path)
    finally:
        pending.unlink(missing_ok=True)
