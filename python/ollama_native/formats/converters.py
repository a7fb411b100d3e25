"""Picks the converter for a checkpoint: ours where it knows the family, else llama.cpp's."""

from typing import TypeAlias

from ollama_native import refusals
from ollama_native.errors import ModelFileError
from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.convert import Converter
from ollama_native.formats.families import has_family
from ollama_native.formats.upstream import UpstreamConverter

AnyConverter: TypeAlias = Converter | UpstreamConverter


def converter_for(checkpoint: Checkpoint) -> AnyConverter:
    """Reads no weights, and raises `ModelFileError` if neither converter will do."""
    with checkpoint.reading():
        refusals.check_architecture(checkpoint.architecture)
        # Only MLX describes its quantisation under this key.
        if isinstance(packing := checkpoint.config.get("quantization"), dict) and "group_size" in packing:
            raise ModelFileError(refusals.MLX)
        return Converter(checkpoint) if has_family(checkpoint) else UpstreamConverter(checkpoint)
