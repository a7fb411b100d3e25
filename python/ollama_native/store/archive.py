"""One model as one tar file, in the OCI image layout. Both directions stream, so the file may be a pipe."""

import hashlib
import json
import os
import re
import tarfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any

from ollama_native.errors import Error, InvalidRequestError, ModelFileError, NotFoundError
from ollama_native.events import Progress, Report
from ollama_native.formats.stream import CHUNK_BYTES, Chunks, Stream, read_range
from ollama_native.store import manifest as media
from ollama_native.store.draft import Draft, drafting
from ollama_native.store.manifest import Layer, Manifest
from ollama_native.store.names import Name
from ollama_native.store.reporting import reported, silent
from ollama_native.store.store import Store, reading
from ollama_native.store.workspace import flush

VERSION = 1

_VERSION_KEY = "ollama-native.archive.version"
_NAME_KEY = "org.opencontainers.image.ref.name"
_INDEX = "index.json"
_BLOB = re.compile(r"blobs/sha256/([0-9a-f]{64})")
_MAX_JSON_BYTES = 16 << 20


def export_model(store: Store, name: str, path: str | os.PathLike[str], progress: Report | None = None) -> None:
    """Write the model to `path`. Every blob is checked on the way, and a failed export leaves `path` as it was."""
    report = progress or silent
    spelling, _ = store.read(name)
    data, manifest = store.read_manifest(spelling)
    entry = Layer(media.MANIFEST, f"sha256:{hashlib.sha256(data).hexdigest()}", len(data))
    index = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.index.v1+json",
        "manifests": [entry.to_json() | {"annotations": {_NAME_KEY: str(spelling)}}],
        "annotations": {_VERSION_KEY: str(VERSION)},
    }
    front = {"oci-layout": b'{"imageLayoutVersion":"1.0.0"}', _INDEX: media.compact(index), _member_name(entry): data}
    with _replacing(Path(os.path.expanduser(path))) as file:
        for member, content in front.items():
            _append(file, member, len(content), iter([content]))
        for member, layer in {_member_name(layer): layer for layer in manifest.blobs}.items():
            step = Progress(f"exporting {layer.sha256[:12]}", layer.digest)
            damaged = f"model '{name}' is damaged: {store.blob_path(layer)} has changed; `verify` says how to mend it"
            with closing(reported(Stream(layer.size, _stored(store, name, layer)), step, report)) as chunks:
                _append(file, member, layer.size, _verified(chunks, layer, damaged))
        file.write(bytes(2 * tarfile.BLOCKSIZE))
    report(Progress("success"))


def import_model(
    store: Store, path: str | os.PathLike[str], name: str | None = None, progress: Report | None = None
) -> str:
    """Store the archive's model as `name`, or as it was called, and return that name. A failure stores nothing."""
    path, report = Path(os.path.expanduser(path)), progress or silent
    chosen = Name.parse(name) if name else None
    with _opened(path) as archive, drafting(store, None, report) as draft:
        reader = _Import(path, draft)
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                reader.read(member.name.removeprefix("./"), member.size, content)
        chosen = chosen or reader.name()
        draft.publish(chosen, reader.manifest())
    report(Progress("success"))
    return str(store.spelling(chosen))


class _Import:
    """Takes the members in any order, since an archive may have been unpacked and packed again."""

    def __init__(self, path: Path, draft: Draft) -> None:
        self._path = path
        self._draft = draft
        self._index: tuple[Layer, str] | None = None
        self._sizes: dict[str, int] = {}

    def read(self, member: str, size: int, content: IO[bytes]) -> None:
        if member == _INDEX:
            self._index = self._read_index(content.read(_MAX_JSON_BYTES))
        elif blob := _BLOB.fullmatch(member):
            self._read_blob(Layer("", f"sha256:{blob[1]}", size), content)

    def name(self) -> Name:
        _, text = self._listed()
        name = Name.match(text)
        if name is None:
            raise InvalidRequestError(f"{self._path} gives its model the invalid name {text!r:.120}; give it another")
        return name

    def manifest(self) -> bytes:
        """Once all members are read."""
        entry, _ = self._listed()
        self._check_present(entry)
        try:
            with self._draft.path_of(entry).open("rb") as file:
                data = file.read(_MAX_JSON_BYTES)
            blobs = Manifest.decode(data).blobs
        except ValueError:
            raise _foreign(self._path) from None
        for layer in blobs:
            self._check_present(layer)
        return data

    def _read_index(self, data: bytes) -> tuple[Layer, str]:
        try:
            index: Any = json.loads(data)
            version = int(index["annotations"][_VERSION_KEY])
            if version > VERSION:
                raise ModelFileError(
                    f"{self._path} has archive format {version}, but this ollama-native reads only up to {VERSION}; "
                    "upgrade it"
                )
            (entry,) = index["manifests"]
            return Layer.from_json(entry), str(entry["annotations"][_NAME_KEY])
        except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
            raise _foreign(self._path) from None

    def _read_blob(self, layer: Layer, content: IO[bytes]) -> None:
        damaged = f"{self._path} is damaged: blob {layer.digest} does not match its digest; export or copy it again"
        stream = Stream(layer.size, _verified(iter(lambda: content.read(CHUNK_BYTES), b""), layer, damaged))
        is_manifest = self._index and self._index[0].digest == layer.digest
        step = None if is_manifest else Progress(f"importing {layer.sha256[:12]}", layer.digest)
        if self._draft.keep(layer):
            for _ in reported(stream, step, self._draft.report):
                pass
        else:
            self._draft.adopt("", self._draft.save(stream, self._draft.new_path(), step), layer.sha256)
        self._sizes[layer.sha256] = layer.size

    def _listed(self) -> tuple[Layer, str]:
        if self._index is None:
            raise _foreign(self._path)
        return self._index

    def _check_present(self, layer: Layer) -> None:
        if self._sizes.get(layer.sha256) != layer.size:
            raise ModelFileError(f"{self._path} is incomplete: it lacks blob {layer.digest}; export or copy it again")


def _member_name(layer: Layer) -> str:
    return f"blobs/sha256/{layer.sha256}"


def _stored(store: Store, name: str, layer: Layer) -> Chunks:
    with reading(name):
        yield from read_range(store.blob_path(layer), 0, layer.size)


def _append(file: IO[bytes], name: str, size: int, chunks: Iterator[bytes]) -> None:
    """With no owner and no time, so that one model always gives the same bytes."""
    member = tarfile.TarInfo(name)
    member.size = size
    file.write(member.tobuf(tarfile.PAX_FORMAT))
    file.writelines(chunks)
    file.write(bytes(-size % tarfile.BLOCKSIZE))


def _verified(chunks: Iterator[bytes], layer: Layer, complaint: str) -> Chunks:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != layer.sha256:
        raise ModelFileError(complaint)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    try:
        if path.exists() and not path.is_file():  # A pipe or a device, which a rename would destroy.
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        pending = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with pending.open("wb") as file:
                yield file
            flush(pending)
            os.replace(pending, target)
        finally:
            pending.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot export to {path}: {error.strerror}") from None


@contextmanager
def _opened(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        file = path.open("rb")
    except FileNotFoundError:
        raise NotFoundError(f"file not found: {path}") from None
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror}") from None
    with file:
        try:
            archive = tarfile.open(fileobj=file, mode="r|*", bufsize=1 << 16)  # noqa: SIM115
        except tarfile.TarError:
            raise _foreign(path) from None
        try:
            with archive:
                yield archive
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise ModelFileError(f"{path} is incomplete or damaged: {error}; export or copy it again") from None


def _foreign(path: Path) -> ModelFileError:
    return ModelFileError(f"{path} is not an archive that `export` wrote; for a GGUF file or safetensors, use `create`")
