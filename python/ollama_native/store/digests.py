"""Hashes several files at once."""

import hashlib
import os
import threading
from collections.abc import Collection
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

from ollama_native.errors import ModelFileError
from ollama_native.events import Progress
from ollama_native.formats.stream import read_range
from ollama_native.store.draft import Report

_REPORT_INTERVAL_S = 0.06
_MOST_THREADS = 8  # More would only make a disk seek.


def digests(paths: Collection[Path], report: Report) -> dict[Path, str]:
    """Each file's `sha256:HEX`. `report` is called on this thread only, and an exception from it stops the work."""
    if not paths:
        return {}
    try:
        sizes = {path: path.stat().st_size for path in paths}
        return _hash_all(sizes, report)
    except OSError as error:
        if error.filename is None:  # Not ours: a progress callback's closed pipe, say.
            raise
        raise ModelFileError(f"cannot read {error.filename}: {error.strerror}") from None


def _hash_all(sizes: dict[Path, int], report: Report) -> dict[Path, str]:
    done, stopped = dict.fromkeys(sizes, 0), threading.Event()

    def digest(path: Path) -> str:
        state = hashlib.sha256()
        for chunk in read_range(path, 0, sizes[path]):
            if stopped.is_set():
                break
            state.update(chunk)  # Reading and hashing both release the GIL.
            done[path] += len(chunk)
        return f"sha256:{state.hexdigest()}"

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        try:
            futures = {path: pool.submit(digest, path) for path in sorted(sizes, key=lambda path: -sizes[path])}
            pending = set(futures.values())
            while pending:
                finished, pending = wait(pending, _REPORT_INTERVAL_S, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                report(Progress("gathering model components", "", sum(sizes.values()), sum(done.values())))
            return {path: future.result() for path, future in futures.items()}
        finally:
            stopped.set()
