"""Keeps GGUF files that are made from a model's files, for as long as those exist unchanged.

A file is named OWNER.KIND.STAMP.SEAL.gguf. In a blob's own store, the owner is the blob's name. Elsewhere it is a
digest of the source's path, and the note OWNER.source holds that path. The stamp tells if the sources have changed, and
the seal if the file itself has.
"""

import errno
import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from ollama_native import __version__, settings
from ollama_native.errors import Error, ModelFileError
from ollama_native.formats.gguf_file import read_header
from ollama_native.formats.stream import Stream
from ollama_native.store import derived
from ollama_native.store.manifest import DIGEST
from ollama_native.store.store import Store
from ollama_native.store.workspace import file_lock, flush

_LOCK_S = 600
"""Longer than any writer takes, unless it is suspended."""
_NOTED = "file-"


def derived_file(sources: Sequence[Path], kind: str, make: Callable[[], Stream], revision: int = 0) -> Path:
    """What `make` gives, written once for all processes. Raise `revision` whenever that would change.

    `kind` is a word that tells a source's files apart. The file goes into the store or, failing that, the user's cache.
    Raises `ModelFileError` if neither takes it.
    """
    source = Path(os.path.realpath(sources[0]))
    store, owner = _home(sources[0])
    places = [(store.own / derived.FOLDER, owner), (_fallback(), _noted_owner(source))]
    stamp = _stamp(sources, revision)
    stems = [folder / f"{name}.{kind}.{stamp}" for folder, name in places]
    if found := next(filter(None, map(_intact, stems)), None):
        return found
    failures = []
    size = make().size  # What cannot be made is refused before anything is created.
    for stem in stems:
        try:
            if stem is stems[0] and not derived.may_create(stem.parent, store.blobs):
                raise OSError(errno.EPERM, "it is another user's")
            stem.parent.mkdir(parents=True, exist_ok=True)
            with file_lock(stem.parent / "files.lock").acquire(timeout=_LOCK_S):
                if found := _intact(stem):
                    return found
                _clear(store, stem)
                return _write(stem, source, make(), lambda: _stamp(sources, revision) == stamp)
        except (OSError, NotImplementedError) as error:  # The second, where a file system has no locks.
            failures.append(f"{stem.parent} ({getattr(error, 'strerror', None) or error})")
    raise ModelFileError(
        f"a file of {size:,} bytes must be made from {sources[0]}, but it cannot be written to "
        f"{' or '.join(failures)}; set XDG_CACHE_HOME to a folder that you can write and that has the room"
    )


def forget_removed(store: Store) -> None:
    """Remove the files whose noted source is gone."""
    for folder in (store.own / derived.FOLDER, _fallback()):
        for note in folder.glob(f"{_NOTED}*.source"):
            with suppress(OSError, ValueError):
                if not Path(os.fsdecode(note.read_bytes())).exists():
                    for path in folder.glob(f"{note.stem}.*.*"):
                        path.unlink(missing_ok=True)
                    note.unlink()


def _fallback() -> Path:
    return settings.cache_dir() / derived.FOLDER


def _home(source: Path) -> tuple[Store, str]:
    """A blob need not be in the default store."""
    if source.parent.name == "blobs" and DIGEST.fullmatch(source.name):
        store = Store(source.parent.parent)
        if store.manifests.is_dir():
            return store, source.name
    return Store(), _noted_owner(Path(os.path.realpath(source)))


def _noted_owner(source: Path) -> str:
    return _NOTED + hashlib.sha256(os.fsencode(source)).hexdigest()[:32]


def _stamp(sources: Sequence[Path], revision: int) -> str:
    """A damaged blob changes too, when it is pulled again. Its stamp leaves out what a move of the store changes."""
    facts: list[object] = [__version__, revision]
    for path in sources:
        try:
            stat = path.stat()
        except OSError as error:
            raise ModelFileError(f"cannot read {path}: {error.strerror}") from None
        facts += [stat.st_size, stat.st_mtime_ns, 0 if DIGEST.fullmatch(path.name) else stat.st_ctime_ns]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _sealed(stem: Path, path: Path) -> Path:
    """Where the file at `path` belongs. Any write moves its time, so no load has to read all of it."""
    header, stat = read_header(path), path.stat()
    facts = header.metadata.encoded, header.tensors, stat.st_size, stat.st_mtime_ns
    return stem.with_name(f"{stem.name}.{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}.gguf")


def _intact(stem: Path) -> Path | None:
    with suppress(OSError):
        for path in stem.parent.glob(f"{stem.name}.*.gguf"):
            with suppress(Error):
                if path == _sealed(stem, path):
                    return path
    return None


def _clear(store: Store, stem: Path) -> None:
    """Make way for a new file. Under the lock, any pending one is what a killed process left."""
    owner, kind, _ = stem.name.split(".")
    for stale in [*stem.parent.glob("*.pending"), *stem.parent.glob(f"{owner}.{kind}.*.gguf")]:
        with suppress(OSError):  # Windows refuses while the file is being read.
            stale.unlink()
    forget_removed(store)
    with suppress(OSError):
        derived.forget_removed(store)


def _write(stem: Path, source: Path, stream: Stream, is_current: Callable[[], bool]) -> Path:
    if shutil.disk_usage(stem.parent).free < stream.size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if stem.name.startswith(_NOTED):
        stem.with_name(f"{stem.name.partition('.')[0]}.source").write_bytes(os.fsencode(source))
    pending = stem.with_suffix(".pending")
    try:
        with closing(stream.chunks), pending.open("xb") as file:
            file.writelines(stream.chunks)
        flush(pending)
        if not is_current():
            raise ModelFileError(f"{source} changed while it was being read; load the model again")
        os.replace(pending, path := _sealed(stem, pending))
        return path
    finally:
        pending.unlink(missing_ok=True)
