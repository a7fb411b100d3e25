"""Turns rows of floats into the bytes of a ggml type."""

import numpy as np
from numpy.typing import NDArray

from ollama_native.formats.safetensors_file import DTYPES

_Q8_0_BLOCK = np.dtype([("scale", "<f2"), ("values", "i1", 32)])


def encode(rows: NDArray[np.float32], type_name: str) -> bytes:
    """Raises `FloatingPointError` for a value that the type cannot hold."""
    with np.errstate(over="raise", invalid="raise"):
        return (_q8_0(rows) if type_name == "Q8_0" else rows.astype(DTYPES[type_name], copy=False)).tobytes()


def _q8_0(rows: NDArray[np.float32]) -> NDArray[np.void]:
    """Bit for bit what ggml's reference quantiser gives."""
    values = rows.reshape(-1, 32)
    # NumPy reduces a short last axis slowly, so the blocks are laid side by side first.
    scales = np.abs(values.T, order="C").max(axis=0) / np.float32(127)
    inverses = np.divide(1, scales, out=np.zeros_like(scales), where=scales >= np.finfo(np.float32).tiny)
    scaled = values * inverses[:, None]
    # C rounds halves away from zero. The float just below one half does that when the cast truncates.
    scaled += np.copysign(np.nextafter(np.float32(0.5), np.float32(0)), scaled)
    blocks = np.empty(len(values), _Q8_0_BLOCK)
    blocks["scale"], blocks["values"] = scales, scaled
    return blocks
