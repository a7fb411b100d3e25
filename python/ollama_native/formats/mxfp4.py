"""Moves MXFP4 weights from transformers' layout into ggml's. No value changes."""

import numpy as np
from numpy.typing import NDArray

from ollama_native.formats.safetensors_file import StoredTensor
from ollama_native.formats.stream import Chunks

BLOCK_VALUES = 32
BLOCK_BYTES = BLOCK_VALUES // 2


def repack(blocks: StoredTensor, scales: StoredTensor, rows: slice) -> Chunks:
    """These `rows` of each expert."""
    for expert in range(blocks.shape[0]):
        pairs, exponents = (tensor.raw(expert, expert + 1)[0, rows] for tensor in (blocks, scales))
        yield pack(pairs, exponents).tobytes()


def pack(pairs: NDArray[np.uint8], exponents: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A stored byte holds two neighbours, and ggml's two values half a block apart."""
    first, second = np.split(pairs, 2, axis=-1)
    packed = np.empty((*exponents.shape, 1 + BLOCK_BYTES), np.uint8)
    packed[..., 0] = exponents
    packed[..., 1::2] = (first & 0x0F) | (second << 4)
    packed[..., 2::2] = (first >> 4) | (second & 0xF0)
    return packed
