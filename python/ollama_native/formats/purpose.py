"""What a GGUF file's model is made for."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ollama_native.formats.gguf_values import RANK

# llama.cpp's converter gives a BERT reranker one of these tensors, but no pooling type.
_RERANKER_HEADS = ("cls.weight", "cls.output.weight")


class Purpose(NamedTuple):
    embeds: bool
    """It pools its outputs and writes no text. A reranker does too."""
    ranks: bool


def purpose(metadata: Mapping[str, Any], tensor_names: Iterable[str]) -> Purpose:
    architecture = metadata.get("general.architecture")
    pooling = metadata.get(f"{architecture}.pooling_type")
    ranks = any(name in _RERANKER_HEADS for name in tensor_names) if pooling is None else pooling == RANK
    return Purpose(ranks or pooling is not None or metadata.get(f"{architecture}.attention.causal") is False, ranks)
