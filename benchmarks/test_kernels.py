"""Single nodes on each of our kernel sets and on upstream's ("off"). Compare within a group."""

import numpy as np
import pytest

from ollama_native import machine
from ollama_native.native import core
from tests.kernels.twins import TYPES, as_mask, attention_node, causal, random_heads, random_weights

pytestmark = [
    pytest.mark.parametrize("kernels", [*core.kernel_sets(), "off"]),
    pytest.mark.benchmark(max_time=0.1, min_rounds=3),
]


@pytest.mark.parametrize("tokens", [1, 8, 256])
@pytest.mark.parametrize(
    ("kind", "rows", "width"),
    [*((kind, 4096, 4096) for kind in TYPES), ("q8_0", 1536, 576), ("q4_K", 14336, 4096), ("q6_K", 4096, 14336)],
)
def test_product(benchmark, kernels, kind, rows, width, tokens):
    random = np.random.default_rng(0)
    inputs = random.standard_normal((tokens, width), np.float32)
    weights = random_weights(random, kind, rows, width)
    node = core.Node.matmul(weights, kind, inputs, kernels=kernels, threads=machine.cores())
    benchmark.group = f"{kind} {rows} x {width}, {tokens} tokens"
    benchmark(node.run)
    assert np.isfinite(node.result()).all()


@pytest.mark.parametrize(("tokens", "cells"), [(1, 256), (1, 4096), (512, 1024), (512, 4096)])
@pytest.mark.parametrize(("heads", "cache_heads", "width"), [(9, 3, 64), (32, 32, 64), (32, 8, 128)])
def test_attention(benchmark, kernels, heads, cache_heads, width, tokens, cells):
    shape = {"tokens": tokens, "cells": cells, "heads": heads, "cache_heads": cache_heads, "width": width}
    inputs = random_heads(np.random.default_rng(0), **shape)
    mask = as_mask(causal(tokens, cells))
    node = attention_node(*inputs, mask=mask, scale=width**-0.5, kernels=kernels, threads=machine.cores())
    benchmark.group = f"attention, {heads}/{cache_heads} heads of {width}, {tokens} tokens over {cells} cells"
    benchmark(node.run)
    assert np.isfinite(node.result()).all()
