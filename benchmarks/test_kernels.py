"""Single nodes on each of our kernel sets and on upstream's ("off"). Compare within a group."""

import numpy as np
import pytest

from ollama_native import machine
from ollama_native.native import core
from tests.kernels.twins import as_mask, attention_node, causal, random_heads, random_q8_0

pytestmark = [
    pytest.mark.parametrize("kernels", [*core.kernel_sets(), "off"]),
    pytest.mark.benchmark(max_time=0.3, min_rounds=5),
]


@pytest.mark.parametrize("tokens", [1, 4, 8, 16, 512])
@pytest.mark.parametrize(("rows", "width"), [(1536, 576), (2048, 8192), (14336, 4096)])
def test_q8_0_product(benchmark, kernels, rows, width, tokens):
    random = np.random.default_rng(0)
    weights = random_q8_0(random, rows, width).view(np.uint8)
    inputs = random.standard_normal((tokens, width), np.float32)
    node = core.Node.matmul(weights, inputs, kernels=kernels, threads=machine.cores())
    benchmark.group = f"Q8_0 {rows} x {width}, {tokens} tokens"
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
