"""Finds the files that a create starts from: on this machine for a Modelfile, among the blobs for a `Recipe`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from ollama_native.errors import InvalidRequestError, ModelFileError, NotFoundError
from ollama_native.formats import gguf_file
from ollama_native.formats.checkpoint import ADAPTER_CONFIG, Checkpoint
from ollama_native.store import weights
from ollama_native.store.local import Folder, Gguf, find_local, is_gguf, projector_beside
from ollama_native.store.manifest import DIGEST
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.recipe import Recipe
from ollama_native.store.store import Store

_UPLOADED_TYPE = "F16"
"""What Ollama makes of safetensors. Its users go on to quantise from that."""


@dataclass(frozen=True)
class UploadedCheckpoint:
    """A safetensors checkpoint whose files are blobs, and the type that was asked for."""

    checkpoint: Checkpoint
    type_name: str | None = _UPLOADED_TYPE

    def origin(self) -> str:
        """The digests alone may be public, and a pulled model could then claim to be their conversion."""
        files = [(name, path.name, path.stat().st_mtime_ns) for name, path in self.checkpoint.files.items()]
        return weights.fingerprint(self.type_name, files)


Source: TypeAlias = Gguf | Folder | UploadedCheckpoint


@dataclass(frozen=True)
class Inputs:
    base: str = ""
    """The name of a model in the store or in a registry."""
    sources: tuple[Source, ...] = ()
    """Weights and projectors. What a GGUF file is shows only in its header."""
    adapter: Gguf | Checkpoint | None = None
    draft: Source | None = None
    names: Mapping[Path, str] = field(default_factory=dict)
    """What the client called each uploaded blob."""


def local_inputs(modelfile: Modelfile, store: Store) -> Inputs:
    bases: list[str] = []
    sources: list[Source] = []
    for text in modelfile.source, *modelfile.more_sources:
        found = find_local(text, modelfile.directory, store)
        if found is None:
            bases.append(text)
        else:
            sources.append(found)
    if len(bases) > 1:
        raise InvalidRequestError(f"FROM names two models, {bases[0]!r} and {bases[1]!r}; only a file can be added")
    if not modelfile.more_sources and sources and isinstance(sources[0], Gguf):
        sources += filter(None, [projector_beside(sources[0])])
    elif len(lone := [each for each in sources if isinstance(each, Gguf) and len(each.parts) == 1]) > 1:
        sources = [each for each in sources if each not in lone] + _grouped([each.parts[0] for each in lone])
    return Inputs(
        base=bases[0] if bases else "",
        sources=tuple(dict.fromkeys(sources)),  # Each part of a split model may have a FROM of its own.
        adapter=_local_adapter(modelfile.adapters, modelfile.directory),
        draft=_local_draft(modelfile, store),
    )


def uploaded_inputs(recipe: Recipe, store: Store) -> Inputs:
    if not recipe.source and not recipe.files:
        raise InvalidRequestError("neither 'from' or 'files' was specified")
    files, adapters, drafts = (_blobs(key, getattr(recipe, key), store) for key in ("files", "adapters", "draft_files"))
    names = {path: name for blobs in (files, adapters, drafts) for name, path in blobs.items()}
    with naming(names):
        draft_sources = _uploaded_sources("draft_files", drafts)
        if len(draft_sources) > 1:
            raise InvalidRequestError(f"draft_files must hold one model, not {', '.join(drafts)}")
        sources = _uploaded_sources("files", files)
    return Inputs(recipe.source, tuple(sources), _uploaded_adapter(adapters), next(iter(draft_sources), None), names)


@contextmanager
def naming(names: Mapping[Path, str]) -> Iterator[None]:
    """Makes errors speak of uploaded files by the names that the client knows."""
    try:
        yield
    except (ModelFileError, InvalidRequestError) as error:
        message = str(error)
        for path, name in names.items():
            message = message.replace(str(path), name).replace(path.name, name)
        error.args = (message,)
        raise


def _local_adapter(texts: list[str], directory: Path) -> Gguf | Checkpoint | None:
    if not texts:
        return None
    if len(texts) > 1:
        raise InvalidRequestError("only one adapter is currently supported; keep one ADAPTER line")
    path = directory / os.path.expanduser(texts[0])
    if not os.path.exists(path):
        raise NotFoundError(f"file not found: {path}; ADAPTER takes a GGUF file or a folder that PEFT saved")
    if path.is_file() and path.suffix != ".safetensors":
        return Gguf((path,))
    folder, candidates = (path, sorted(path.glob("*.safetensors"))) if path.is_dir() else (path.parent, [path])
    if not candidates and (ggufs := sorted(folder.glob("*.gguf"))):
        return _one_adapter(ggufs)
    files = [file for file in (folder / ADAPTER_CONFIG, *candidates) if file.is_file()]
    return Checkpoint(str(folder), {file.name: file for file in files})


def _local_draft(modelfile: Modelfile, store: Store) -> Source | None:
    if not modelfile.draft:
        return None
    found = find_local(modelfile.draft, modelfile.directory, store)
    if found is None:
        raise NotFoundError(
            f"file not found: {modelfile.directory / modelfile.draft}; DRAFT takes a GGUF file or a safetensors "
            "folder, and PARAMETER draft_model a model's name"
        )
    return found


def _blobs(key: str, digests: Mapping[str, str], store: Store) -> dict[str, Path]:
    """The names are only ever keys and words in messages. They are checked because Ollama checks them."""
    blobs = {}
    for name, digest in sorted(digests.items()):
        if {"", ".", ".."} & set(name.split("/")):
            raise InvalidRequestError(f"file path must be relative, and {name!r:.120} in {key} is not")
        if not DIGEST.fullmatch(digest):
            raise InvalidRequestError(f"invalid digest format for {name!r:.120} in {key}; a digest is sha256:HEX")
        blobs[name] = store.blobs / digest.lower().replace(":", "-")
        if not os.path.isfile(blobs[name]):
            raise InvalidRequestError(
                f"blob {digest} for {name!r:.120} in {key} not found; POST it to /api/blobs first"
            )
    return blobs


def _uploaded_sources(key: str, blobs: Mapping[str, Path]) -> list[Source]:
    sources = _grouped([path for name, path in blobs.items() if name.lower().endswith(".gguf") or is_gguf(path)])
    if any(name.endswith(".safetensors") for name in blobs):
        if "modules.json" in blobs and not any("/" in name for name in blobs):
            raise InvalidRequestError(
                f"{key} has modules.json, but not the folders that it names, such as 1_Pooling; "
                "the ollama command may have dropped them, so use ollama-native create"
            )
        sources.append(UploadedCheckpoint(Checkpoint.of_files("the uploaded checkpoint", blobs)))
    if blobs and not sources:
        raise InvalidRequestError(
            f"supplied file was not in GGUF format, nor safetensors: {key} has {', '.join(blobs):.200}"
        )
    return sources


def _grouped(paths: list[Path]) -> list[Source]:
    """GGUF files whose names say nothing, such as blobs. Those that are parts make one model."""
    headers = [gguf_file.read_header(path) for path in dict.fromkeys(paths)]
    parts = [header for header in headers if header.metadata.get("split.count") not in (None, 0, 1)]
    split = tuple(header.path for header in sorted(parts, key=lambda header: header.part_number))
    whole = [(header.path,) for header in headers if header.path not in split]
    return [Gguf(files) for files in (split, *whole) if files]


def _uploaded_adapter(blobs: Mapping[str, Path]) -> Gguf | Checkpoint | None:
    if any(name.endswith(".safetensors") for name in blobs):
        return Checkpoint("the uploaded adapter", blobs)
    ggufs = [path for name, path in blobs.items() if not name.endswith(".json")]
    if blobs and not ggufs:
        raise InvalidRequestError("supplied file was not in GGUF format, nor safetensors: adapters has no weights")
    return _one_adapter(ggufs) if ggufs else None


def _one_adapter(paths: list[Path]) -> Gguf:
    if len(paths) > 1:
        raise InvalidRequestError(f"only one adapter is currently supported, and {len(paths)} GGUF files were given")
    return Gguf((paths[0],))
