"""Brings a model to a node. It is a job, so it runs in a child process, which does not import Ray."""

import zlib

from ollama_native.errors import ModelFileError, NotFoundError
from ollama_native.events import Report
from ollama_native.store.pulling import pull
from ollama_native.store.store import Store
from ollama_native.store.workspace import explained, lock


def is_here(name: str, store: Store) -> bool:
    """A pull also mends a damaged model."""
    try:
        store.read(name)
    except (ModelFileError, NotFoundError):
        return False
    return True


def fetch(name: str, insecure: bool, store: Store, report: Report) -> None:
    """Replicas that share a store take turns, and those after the first find the model there."""
    with explained(store), lock(store, f"fetch-{zlib.crc32(name.lower().encode()):x}"):
        if not is_here(name, store):
            pull(name, store, report, insecure=insecure)
