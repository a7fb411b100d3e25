"""Slow twins of the kernels, in NumPy and doubles, and inputs for both."""

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

from ollama_native.native import core

HALF_TYPES = ["f16", "bf16"]
QUANTIZED_TYPES = ["q8_0", "q4_0", "q5_0", "q4_K", "q5_K", "q6_K", "iq4_xs", "iq4_nl", "mxfp4"]
TYPES = {kind: GGMLQuantizationType[kind.upper()] for kind in QUANTIZED_TYPES + HALF_TYPES}

every_kernel_set = pytest.mark.parametrize(
    "kernels",
    [
        pytest.param(name, marks=pytest.mark.skipif(name not in core.kernel_sets(), reason=f"this CPU lacks {name}"))
        for name in ("avx2", "avxvnni", "avx512bw", "avx512")
    ],
)


def computed(node):
    node.run()
    return node.result()


def random_weights(random, kind, *shape, fill=None):
    """Bytes for [expert,] row and column. Codes and small scales take every value, or that of the byte `fill`."""
    if kind in HALF_TYPES:
        values = random.standard_normal(shape) * random.uniform(0.001, 1, (*shape[:-1], 1))
        return quants.quantize(values.astype(np.float32), TYPES[kind]).view(np.uint8)
    columns, size = GGML_QUANT_SIZES[TYPES[kind]]
    blocks = random.integers(0, 256, (*shape[:-1], shape[-1] // columns, size), np.uint8)
    if fill is not None:
        blocks[:] = fill
    if kind == "mxfp4":
        blocks[..., 0] = random.integers(115, 125, blocks.shape[:-1])
    else:
        halves = {"q4_K": slice(0, 4), "q5_K": slice(0, 4), "q6_K": slice(-2, None)}.get(kind, slice(0, 2))
        count = blocks[..., halves].shape[-1] // 2
        blocks[..., halves] = random.uniform(-0.02, 0.02, (*blocks.shape[:-1], count)).astype("f2").view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)


def dequantized(weights, kind):
    return quants.dequantize(weights, TYPES[kind]).astype(float)


def matmul_twin(weights, kind, tokens):
    """The product, and a bound on our distance from it. Quantised types round the activations as upstream does."""
    matrix = dequantized(weights, kind)
    values = tokens.astype(np.float32).reshape(-1, matrix.shape[1] // 32, 32)
    if kind in HALF_TYPES:
        values = values.reshape(len(values), -1).astype(float)
        # Rounding both sides to F16 would err about as much on average.
        return values @ matrix.T, 6e-4 * np.sqrt(np.square(values) @ np.square(matrix).T)
    largest = np.abs(values).max(axis=-1, keepdims=True)
    rounded = np.rint(values * (np.float32(127) / np.where(largest > 0, largest, np.float32(1))))
    values = (rounded * (largest.astype(float) / 127)).reshape(len(values), -1)
    return values @ matrix.T, 2e-6 * np.abs(values) @ np.abs(matrix).T


def attention_twin(queries, keys, values, *, scale, mask=None, cells=None, sinks=None, softcap=0.0):
    slices, tokens, heads, _ = queries.shape
    out = np.zeros((slices, tokens, heads, values.shape[-1]))
    for part, token, head in np.ndindex(slices, tokens, heads):
        index = np.arange(len(keys)) if cells is None else cells[part]
        bias = np.zeros(len(index)) if mask is None else mask[part, 0, token].astype(float)
        seen = bias > -np.inf
        shared = head // (heads // keys.shape[1])
        scores = keys[index[seen], shared].astype(float) @ queries[part, token, head] * scale
        if softcap:
            scores = np.tanh(scores / softcap) * softcap
        logits = np.append(scores + bias[seen], -np.inf if sinks is None else sinks[head])
        if seen.any():
            weights = np.exp(logits - logits.max())
            out[part, token, head] = weights[:-1] @ values[index[seen], shared].astype(float) / weights.sum()
    return out


def attention_node(queries, keys, values, *, mask=None, **arguments):
    bits = None if mask is None else mask.view(np.uint16)
    return core.Node.attention(queries, keys.view(np.uint16), values.view(np.uint16), mask=bits, **arguments)


def random_heads(random, *, tokens, cells, heads, cache_heads, width=64, value_width=None, slices=1):
    return (
        random.standard_normal((slices, tokens, heads, width), np.float32),
        random.standard_normal((cells, cache_heads, width), np.float32).astype(np.float16),
        random.standard_normal((cells, cache_heads, value_width or width), np.float32).astype(np.float16),
    )


def as_mask(visible):
    """From booleans by [slice,] token and column."""
    return np.where(visible, 0, -np.inf).astype(np.float16).reshape(-1, 1, *visible.shape[-2:])


def causal(tokens, columns):
    """The tokens are the last of the columns."""
    return np.tri(tokens, columns, columns - tokens, dtype=bool)
