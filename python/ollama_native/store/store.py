"""Reads the store, without locks or the right to write. `draft.py` and `editing.py` change it."""

from __future__ import annotations

import hashlib
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from ollama_native import settings
from ollama_native.errors import Error, ModelFileError, NotFoundError
from ollama_native.request import ModelSpec
from ollama_native.store import manifest as media
from ollama_native.store.capabilities import capabilities
from ollama_native.store.contents import Contents
from ollama_native.store.manifest import Layer, Manifest
from ollama_native.store.names import Name
from ollama_native.store.refusals import check_manifest
from ollama_native.store.summary import Summary

_OWN = "ollama-native"
# Windows allows no colon in a folder's name, and a host may have one before its port. No name has a "%".
_COLON = "%" if sys.platform == "win32" else ":"


class CloudModelError(ModelFileError):
    """The model is only a pointer to Ollama's hosted service."""

    status_code = 403


@dataclass(frozen=True)
class StoredModel:
    """An entry of `/api/tags`. The weights are opened only for `capabilities` and `as_json`."""

    name: str
    modified_at: datetime
    size: int
    digest: str
    details: dict[str, Any]
    contents: Contents = field(compare=False, repr=False)

    @cached_property
    def capabilities(self) -> tuple[str, ...]:
        try:
            return capabilities(self.contents, self._weights)
        except OSError:
            return ()

    def as_json(self) -> dict[str, Any]:
        lengths = {
            key: self.contents.config.get(key) or (self._weights and self._weights.own(key))
            for key in ("context_length", "embedding_length")
        }
        return {
            "name": self.name,
            "model": self.name,
            **self.contents.remote,
            "modified_at": self.modified_at.isoformat(),
            "size": self.size,
            "digest": self.digest,
            "details": self.details | {key: n for key, n in lengths.items() if isinstance(n, int) and n},
            **({"capabilities": list(self.capabilities)} if self.capabilities else {}),
        }

    @cached_property
    def _weights(self) -> Summary | None:
        # Of a split model, only the first part describes it.
        for layer in self.contents.manifest.of_type(media.MODEL):
            with suppress(Error):
                summary = Summary.of(self.contents.store, layer)
                if not summary.metadata.get("split.no"):
                    return summary
        return None


class Store:
    """A folder of manifests and blobs that Ollama can share. Nothing is created until a model is stored."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = Path(root or settings.models_dir()).absolute()
        self.blobs = self.root / "blobs"
        self.manifests = self.root / "manifests"

    @cached_property
    def own(self) -> Path:
        """The folder of what is ours alone, which may not exist yet. A file in it can be renamed into `blobs`."""
        linked = os.path.realpath(self.blobs) != os.path.join(os.path.realpath(self.root), "blobs")
        # Ollama's pruning leaves folders in `blobs` alone.
        return (self.blobs if linked or os.path.ismount(self.blobs) else self.root) / _OWN

    def resolve(self, name: str) -> ModelSpec:
        """Raises `NotFoundError` if there is no such model, and `ModelFileError` if it is damaged or cannot run."""
        spelling, manifest = self.read(name)
        contents = Contents(self, manifest)
        with reading(name):
            _check_runnable(name, contents)
            draft = contents.paths(media.DRAFT)
            return ModelSpec(
                str(spelling),
                contents.paths(media.MODEL),
                contents.preset,
                draft=ModelSpec(f"the draft of {spelling}", draft) if draft else None,
                adapters=contents.paths(media.ADAPTER),
                projectors=contents.paths(media.PROJECTOR),
            )

    def list(self) -> list[StoredModel]:
        """Newest first. One damaged model does not hide the others."""
        models = []
        for name in self.names():
            with suppress(Error):
                models.append(self._describe(name))
        return sorted(models, key=lambda model: model.modified_at, reverse=True)

    def describe(self, name: str) -> StoredModel:
        return self._describe(self.find(name))

    def names(self) -> Iterator[Name]:
        found: list[tuple[str, ...]] = [()]
        for _ in Name._fields:
            found = [(*start, entry) for start in found for entry in _entries(self._under_manifests(start))]
        return (name for name in map(Name._make, found) if Name.match(str(name)))

    def find(self, name: str) -> Name:
        """The model's name as it is spelt on disk. The ending `:local` only rules out the cloud."""
        plain = name.removesuffix(":local")
        for candidate in filter(None, [Name.match(name), Name.parse(plain)]):
            spelling = self.spelling(candidate)
            if _is_manifest(self.manifest_path(spelling)):
                return spelling
        raise NotFoundError(f"model '{name}' not found")

    def read(self, name: str) -> tuple[Name, Manifest]:
        """The model's name as it is spelt on disk, and its manifest. Every blob is there, at its full size."""
        spelling = self.find(name)
        _, manifest = self.read_manifest(spelling)
        while missing := next((layer for layer in manifest.blobs if not self.has(layer)), None):
            # Another process may have replaced or deleted the model since its manifest was read.
            earlier, (_, manifest) = manifest, self.read_manifest(spelling)
            if manifest == earlier and not self.has(missing):
                raise _damaged(name, f"{self.blob_path(missing)} is missing or incomplete")
        return spelling, manifest

    def read_manifest(self, spelling: Name) -> tuple[bytes, Manifest]:
        """The manifest as it is stored, and what it says."""
        path = self.manifest_path(spelling)
        try:
            data = path.read_bytes()
            return data, Manifest.decode(data)
        except PermissionError:
            raise Error(f"cannot read {path}: permission denied") from None
        except OSError:
            raise NotFoundError(f"model '{spelling}' not found") from None
        except ValueError:
            raise _damaged(str(spelling), f"{path} is not a manifest") from None

    def spelling(self, name: Name) -> Name:
        """`name` in the letter case that the store already uses, as far as it has the parts."""
        wanted = [part.lower() for part in name]
        found: list[tuple[str, ...]] = [()]
        for part in wanted:
            longer = [
                (*start, entry)
                for start in found
                for entry in _entries(self._under_manifests(start))
                if entry.lower() == part
            ]
            if not longer:
                break
            found = longer
        best = max(found, key=lambda start: start == name[: len(start)])
        return Name(*best, *name[len(best) :])

    def manifest_path(self, name: Name) -> Path:
        return self._under_manifests(name)

    def blob_path(self, layer: Layer) -> Path:
        return self.blobs / layer.file_name

    def has(self, layer: Layer) -> bool:
        """True for now. A draft that will name the blob must use `Draft.keep`."""
        path = self.blob_path(layer)
        try:
            return path.is_file() and path.stat().st_size == layer.size
        except OSError:
            return False

    def json_object(self, layer: Layer) -> dict[str, Any]:
        """The content of a blob such as a config. Raises `ValueError` if it is something else."""
        content = media.parse_json(self.blob_path(layer).read_bytes())
        if not isinstance(content, dict):
            raise ValueError(f"{self.blob_path(layer)} is not a JSON object")
        return content

    def _under_manifests(self, parts: tuple[str, ...]) -> Path:
        return self.manifests.joinpath(*(part.replace(":", _COLON) for part in parts))

    def _describe(self, name: Name) -> StoredModel:
        data, manifest = self.read_manifest(name)
        contents = Contents(self, manifest)
        with reading(str(name)):
            return StoredModel(
                name=str(name),
                modified_at=datetime.fromtimestamp(self.manifest_path(name).stat().st_mtime).astimezone(),
                size=sum(layer.size for layer in manifest.blobs),
                digest=hashlib.sha256(data).hexdigest(),
                details=contents.details,
                contents=contents,
            )


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns a failure to read a model's layers into an error for the user."""
    try:
        yield
    except PermissionError as error:
        raise Error(f"cannot read {error.filename}: permission denied") from None
    except (OSError, ValueError, RecursionError) as error:
        raise _damaged(name, str(error)) from None


def _check_runnable(name: str, contents: Contents) -> None:
    if contents.remote:
        raise CloudModelError(
            f"ollama cloud is disabled: remote model is unavailable; '{name}' runs on Ollama's hosted service, "
            "which ollama-native does not use"
        )
    check_manifest(contents.manifest, contents.config)
    if not contents.manifest.of_type(media.MODEL):
        raise ModelFileError(f"model '{name}' has no GGUF weights")


def _is_manifest(path: Path) -> bool:
    """A broken link counts, so that it can be deleted."""
    try:
        return not stat.S_ISDIR(path.lstat().st_mode)
    except PermissionError:
        raise Error(f"cannot read {path}: permission denied") from None
    except OSError:
        return False


def _entries(folder: Path) -> list[str]:
    try:
        return sorted(entry.replace(_COLON, ":") for entry in os.listdir(folder))
    except OSError:
        return []


def _damaged(name: str, reason: str) -> ModelFileError:
    return ModelFileError(f"model '{name}' is damaged: {reason}; pull or create it again")
