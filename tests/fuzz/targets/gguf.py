"""A GGUF header is refused, or can be listed, shown, translated and written again."""

import hashlib
import json
import tempfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from ollama_native.cli.showing import summary
from ollama_native.errors import InvalidRequestError, ModelFileError
from ollama_native.formats import gguf_writer
from ollama_native.formats.adapter import check_adapter
from ollama_native.formats.gguf_file import read_header, read_parts
from ollama_native.formats.library import projector, text
from ollama_native.formats.library.projector import families
from ollama_native.formats.purpose import purpose
from ollama_native.normalizer import Normalizer
from ollama_native.store import manifest as media
from ollama_native.store import weights
from ollama_native.store.showing import show
from ollama_native.store.store import Store
from ollama_native.wire import units
from tests.fuzz import headers, tiny


def draw(chance):
    return headers.spoiled(chance, chance.choice(headers.outlines()))


@contextmanager
def checking():
    with tempfile.TemporaryDirectory() as folder:
        (base := Path(folder, "base.gguf")).write_bytes(tiny.file("text"))
        yield partial(_check, Store(Path(folder, "store")), read_header(base))


def _check(store, base, case):
    path = _stored(store, case)
    json.dumps([model.as_json() for model in store.list()], allow_nan=False, ensure_ascii=False).encode()
    try:
        header = read_header(path)
    except ModelFileError:
        return "refused"
    for verbose in False, True:
        shown = show(store, "model", verbose=verbose)
        json.dumps(shown, allow_nan=False, ensure_ascii=False).encode()
        summary(shown, verbose=verbose)
    units.count(header.parameters)
    Normalizer(header.metadata)("Café")
    purpose(header.metadata, (tensor.name for tensor in header.tensors))
    for judge in (
        partial(read_parts, [path]),
        partial(weights.check_model, header, lambda _: None),
        partial(check_adapter, header, [base]),
    ):
        with suppress(InvalidRequestError, ModelFileError):
            judge()
    copy = _written(gguf_writer.write(gguf_writer.portable(header.metadata.encoded), []), store)
    assert copy.metadata.encoded == gguf_writer.portable(header.metadata.encoded)
    return _translated(header, store)


def _translated(header, store):
    try:
        view = text.translate([header])
        sees = projector.has_tower([header]) and not projector.is_ready(header)
        stream = families.translate([header]) if sees else view.write()
        chunks = list(stream.chunks)
    except ModelFileError:
        return "shown"
    assert sum(map(len, chunks)) == stream.size
    return "projector translated" if sees else "translated" if view.is_translated else "taken as it is"


def _written(stream, store):
    (path := store.root / "written.gguf").write_bytes(b"".join(stream.chunks))
    return read_header(path)


def _stored(store, case):
    """As a pull leaves it, which reads no header."""
    for earlier in [path for path in store.root.rglob("*") if path.is_file()]:  # Folders are slow to remove.
        earlier.unlink()
    store.blobs.mkdir(parents=True, exist_ok=True)
    digest = f"sha256:{hashlib.sha256(repr(case).encode()).hexdigest()}"
    config = media.Layer(media.CONFIG, f"sha256:{hashlib.sha256(b'{}').hexdigest()}", 2)
    layers = media.Layer(media.MODEL, digest, case.size), media.Layer(media.PROJECTOR, digest, case.size)
    store.blob_path(config).write_bytes(b"{}")
    manifest = store.manifests / "registry.ollama.ai" / "library" / "model" / "latest"
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_bytes(media.Manifest(config, layers).encode())
    return case.write(store.blob_path(layers[0]))
