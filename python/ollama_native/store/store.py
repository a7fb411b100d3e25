"""Reads the store. `draft.py` writes to it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ollama_native import options, settings
from ollama_native.errors import Error, ModelFileError, NotFoundError
from ollama_native.formats.gguf_file import read_header
from ollama_native.request import Message, ModelSpec, Preset
from ollama_native.store import manifest as media
from ollama_native.store.manifest import Layer, Manifest
from ollama_native.store.names import Name


@dataclass(frozen=True)
class StoredModel:
    """An entry of `/api/tags`."""

    name: str
    modified_at: datetime
    size: int
    digest: str
    details: dict[str, Any]


class Store:
    """A folder of manifests and blobs that Ollama can share. Nothing is created until a model is stored."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = Path(root or settings.models_dir()).absolute()
        self.blobs = self.root / "blobs"
        self.manifests = self.root / "manifests"

    def resolve(self, name: str) -> ModelSpec:
        """Raises `NotFoundError` if there is no such model, and `ModelFileError` if it is damaged or cannot run."""
        spelling, manifest = self.read(name)
        if not manifest.of_type(media.MODEL):
            raise ModelFileError(f"model '{name}' has no GGUF weights; cloud and MLX models cannot be run")
        if manifest.of_type(media.ADAPTER):
            raise ModelFileError(f"model '{name}' has a LoRA adapter, which is not supported")
        weights = [self.blob_path(layer) for layer in manifest.of_type(media.MODEL)]
        if len(weights) > 1:
            weights.sort(key=lambda path: read_header(path).metadata.get("split.no", 0))
        try:
            return ModelSpec(str(spelling), tuple(weights), self._preset(manifest))
        except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
            raise _damaged(name, str(error)) from None

    def list(self) -> list[StoredModel]:
        """Newest first. One damaged model does not hide the others."""
        models = []
        for name in self.names():
            with suppress(OSError, ValueError):
                models.append(self._describe(name))
        return sorted(models, key=lambda model: model.modified_at, reverse=True)

    def names(self) -> Iterator[Name]:
        for path in sorted(self.manifests.glob("*/*/*/*")):
            name = Name(*path.parts[-4:])
            if Name.match(str(name)):
                yield name

    def read(self, name: str) -> tuple[Name, Manifest]:
        """The model's name as it is spelt on disk, and its manifest. Every blob is there, at its full size."""
        spelling = self.spelling(Name.parse(name))
        path = self.manifest_path(spelling)
        try:
            manifest = Manifest.decode(path.read_bytes())
        except PermissionError:
            raise Error(f"cannot read {path}: permission denied") from None
        except OSError:
            raise NotFoundError(f"model '{name}' not found") from None
        except ValueError:
            raise _damaged(name, f"{path} is not a manifest") from None
        for layer in manifest.config, *manifest.layers:
            if not self.has(layer):
                raise _damaged(name, f"{self.blob_path(layer)} is missing or incomplete")
        return spelling, manifest

    def spelling(self, name: Name) -> Name:
        """`name` in the letter case that the store already uses, as far as it has the parts."""
        wanted = [part.lower() for part in name]
        found: list[tuple[str, ...]] = [()]
        for part in wanted:
            longer = [
                (*start, entry)
                for start in found
                for entry in _entries(self.manifests.joinpath(*start))
                if entry.lower() == part
            ]
            if not longer:
                break
            found = longer
        best = max(found, key=lambda start: start == name[: len(start)])
        return Name(*best, *name[len(best) :])

    def manifest_path(self, name: Name) -> Path:
        return self.manifests.joinpath(*name)

    def blob_path(self, layer: Layer) -> Path:
        return self.blobs / layer.digest.replace(":", "-")

    def has(self, layer: Layer) -> bool:
        path = self.blob_path(layer)
        return os.path.isfile(path) and path.stat().st_size == layer.size

    def json_object(self, layer: Layer) -> dict[str, Any]:
        """The content of a config or params blob. Raises `ValueError` if it is something else."""
        content = json.loads(self.blob_path(layer).read_bytes())
        if not isinstance(content, dict):
            raise ValueError(f"{self.blob_path(layer)} is not a JSON object")
        return content

    def _preset(self, manifest: Manifest) -> Preset:
        def text(*media_types: str) -> str:
            layers = manifest.of_type(*media_types)
            return self.blob_path(layers[-1]).read_bytes().decode(errors="replace") if layers else ""

        template = text(media.TEMPLATE, media.OLD_TEMPLATE)
        # Ollama formats such a model's chats with code of its own. The placeholder would leave them unformatted.
        if template.strip() == "{{ .Prompt }}" and self.json_object(manifest.config).get("renderer"):
            template = ""
        messages = json.loads(text(media.MESSAGES) or "[]") or []
        return Preset(
            template=template,
            system=text(media.SYSTEM),
            messages=tuple(Message(message["role"].lower(), message.get("content", "")) for message in messages),
            options=options.check(json.loads(text(media.PARAMS) or "{}")),
        )

    def _describe(self, name: Name) -> StoredModel:
        path = self.manifest_path(name)
        data = path.read_bytes()
        manifest = Manifest.decode(data)
        config = self.json_object(manifest.config)
        return StoredModel(
            name=str(name),
            modified_at=datetime.fromtimestamp(path.stat().st_mtime).astimezone(),
            size=sum(layer.size for layer in (manifest.config, *manifest.layers)),
            digest=hashlib.sha256(data).hexdigest(),
            details={
                "parent_model": "",
                "format": config.get("model_format", ""),
                "family": config.get("model_family", ""),
                "families": config.get("model_families"),
                "parameter_size": config.get("model_type", ""),
                "quantization_level": config.get("file_type", ""),
            },
        )


def _entries(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _damaged(name: str, reason: str) -> ModelFileError:
    return ModelFileError(f"model '{name}' is damaged: {reason}; pull or create it again")
