"""Hashes several files at once."""

import hashlib
import os
import threading
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import TypeAlias, TypeVar

from ollama_native.errors import ModelFileError
from ollama_native.events import Progress, Report
from ollama_native.formats.stream import read_range
from ollama_native.store.reporting import REPORT_INTERVAL_S

_MOST_THREADS = 8  # More would only make a disk seek.
_T = TypeVar("_T")
_GoOn: TypeAlias = Callable[[int], bool]
"""Is told the size of each chunk, and says whether more are wanted."""


def digests(paths: Collection[Path], report: Report) -> dict[Path, str]:
    """Each file's `sha256:HEX`. `report` is called on this thread only, and an exception from it stops the work."""
    return _hash_all(paths, "gathering model components", report, _digest)


def digests_or_errors(paths: Collection[Path], status: str, report: Report) -> dict[Path, str | ModelFileError]:
    """As `digests`, but a file that cannot be read does not stop the others."""

    def attempt(path: Path, go_on: _GoOn) -> str | ModelFileError:
        try:
            return _digest(path, go_on)
        except ModelFileError as error:
            return error

    return _hash_all(paths, status, report, attempt)


def _digest(path: Path, go_on: _GoOn) -> str:
    state = hashlib.sha256()
    try:
        for chunk in read_range(path, 0, path.stat().st_size):
            if not go_on(len(chunk)):
                break
            state.update(chunk)  # Reading and hashing both release the GIL.
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror}") from None
    return f"sha256:{state.hexdigest()}"


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _hash_all(
    paths: Collection[Path], status: str, report: Report, hash_one: Callable[[Path, _GoOn], _T]
) -> dict[Path, _T]:
    sizes = {path: _size(path) for path in paths}
    done, stopped = dict.fromkeys(sizes, 0), threading.Event()

    def digest(path: Path) -> _T:
        def go_on(size: int) -> bool:
            done[path] += size
            return not stopped.is_set()

        return hash_one(path, go_on)

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        try:
            futures = {path: pool.submit(digest, path) for path in sorted(sizes, key=lambda path: -sizes[path])}
            pending = set(futures.values())
            while pending:
                finished, pending = wait(pending, REPORT_INTERVAL_S, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                report(Progress(status, "", sum(sizes.values()), sum(done.values())))
            return {path: future.result() for path, future in futures.items()}
        finally:
            stopped.set()
