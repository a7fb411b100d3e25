"""Ollama's library keeps a model's image encoder in the file of its text model. llama.cpp wants a `clip` file."""

from collections.abc import Sequence

from ollama_native.errors import ModelFileError
from ollama_native.formats.gguf_file import Header

REVISION = 1
"""Raise this when a view changes, or files that were made earlier stay in use."""

_ATTENTION = ("attn_q.weight", "attn_k.weight", "attn_v.weight")
_MOST_BLOCKS = 4096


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


def check_ready(header: Header) -> None:
    """Raises `ModelFileError` for what llama.cpp does not check, and on which it crashes or takes all memory."""
    names = {tensor.name for tensor in header.tensors}
    for key in "clip.vision.block_count", "clip.audio.block_count":
        if isinstance(blocks := header.metadata.get(key), int) and not 0 <= blocks <= _MOST_BLOCKS:
            raise ModelFileError(f"it claims {blocks:,} blocks")
    for tensor in header.tensors:
        if 0 in tensor.shape:
            raise ModelFileError(f"tensor {tensor.name!r:.70} is empty")
        if tensor.name.startswith("v.blk.") and tensor.name.endswith(_ATTENTION):
            block = tensor.name.rpartition("attn_")[0]
            if missing := [block + part for part in _ATTENTION if block + part not in names]:
                raise ModelFileError(f"tensor {missing[0]!r:.70} is missing")
