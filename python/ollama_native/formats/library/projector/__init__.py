"""Ollama's library keeps a model's image encoder in the file of its text model. llama.cpp wants a `clip` file."""

from collections.abc import Sequence

from ollama_native.formats.gguf_file import Header

REVISION = 1
"""Raise this when a view changes, or files that were made earlier stay in use."""


def has_tower(parts: Sequence[Header]) -> bool:
    """Whether these files of one model or projector hold an image encoder, or claim to."""
    metadata, architecture = parts[0].metadata, parts[0].architecture
    if architecture == "clip":
        return metadata.get("clip.has_vision_encoder") is True
    claimed = metadata.get(f"{architecture}.vision.block_count")
    return bool(claimed) or any(tensor.name.startswith("v.") for part in parts for tensor in part.tensors)


def is_ready(header: Header) -> bool:
    """Whether llama.cpp takes this file as a projector as it is."""
    types = ("clip.projector_type", "clip.vision.projector_type")
    return header.architecture == "clip" and any(map(header.metadata.get, types))
