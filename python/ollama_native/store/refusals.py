"""Tells a model that cannot run here from its small files, so that it is refused before its weights are fetched."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from ollama_native import refusals
from ollama_native.errors import ModelFileError
from ollama_native.store import manifest as media
from ollama_native.store.contents import strings
from ollama_native.store.gguf_choice import gguf_models
from ollama_native.store.manifest import Manifest

_PIPELINE = "model_index.json"
"""The file that makes a model of diffusers' parts."""
_ARCHITECTURE = re.compile(rb"general\.architecture\x08\0{3}(.)\0{7}", re.DOTALL)
"""The key, the number of the type string, and the length of the name that follows."""


def check_manifest(manifest: Manifest, config: Mapping[str, Any]) -> None:
    """Of a model in a registry or in the store."""
    if not manifest.of_type(media.MODEL):
        names = [layer.name for layer in manifest.layers]
        if "image" in strings(config.get("capabilities")) or _PIPELINE in names:
            raise ModelFileError(refusals.IMAGE_GENERATION)
        if manifest.of_type(media.TENSOR):
            raise ModelFileError(refusals.MLX)
    refusals.check_architecture(str(config.get("model_family")))


def check_files(names: Collection[str]) -> None:
    """Of a repository or a folder, where a language model may lie beside the pipeline."""
    if _PIPELINE in names and "config.json" not in names and not gguf_models(names):
        raise ModelFileError(refusals.IMAGE_GENERATION)


def check_gguf_start(data: bytes) -> None:
    """Of a file's first bytes. Writers put the architecture before the vocabulary, which takes megabytes."""
    if found := _ARCHITECTURE.search(data):
        refusals.check_architecture(data[found.end() :][: found[1][0]].decode(errors="replace"))
