"""Slow twins of the kernels, in NumPy and doubles, and inputs for both."""

import numpy as np
import pytest

from ollama_native.native import core

BLOCK = np.dtype([("scale", np.float16), ("values", np.int8, 32)])

every_kernel_set = pytest.mark.parametrize(
    "kernels",
    [
        pytest.param(name, marks=pytest.mark.skipif(name not in core.kernel_sets(), reason=f"this CPU lacks {name}"))
        for name in ("avx2", "avx512")
    ],
)


def computed(node):
    node.run()
    return node.result()


def random_q8_0(random, rows, width):
    blocks = np.empty((rows, width // 32), BLOCK)
    blocks["scale"] = random.uniform(-0.02, 0.02, blocks.shape)
    blocks["values"] = random.integers(-128, 128, (*blocks.shape, 32), dtype=np.int8)
    return blocks


def matmul_twin(blocks, tokens):
    """The product after rounding the activations as the format demands, and a bound on the error of summing floats."""
    values = tokens.astype(np.float32).reshape(-1, blocks.shape[1], 32)
    largest = np.abs(values).max(axis=-1, keepdims=True)
    rounded = np.rint(values * (np.float32(127) / np.where(largest > 0, largest, np.float32(1))))
    sums = np.einsum("tbk,rbk->trb", rounded.astype(float), blocks["values"].astype(float), optimize=True)
    terms = sums * blocks["scale"].astype(float) * (largest.astype(float) / 127).transpose(0, 2, 1)
    # A term's scale is rounded twice, and the running sum once for each block.
    return terms.sum(axis=-1), np.abs(terms).sum(axis=-1) * (blocks.shape[1] + 2) * 2.0**-24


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
