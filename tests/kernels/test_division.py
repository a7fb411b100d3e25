"""Whether 64 threads get even shares of a large model's layers, if all cores are equally fast."""

import heapq

import pytest

from ollama_native.native import core

THREADS = 64


def busy_share(sizes, threads=THREADS):
    """Of the time until the last thread ends, when each takes the next task as it gets free."""
    ends = [0] * threads
    for size in sizes:
        heapq.heapreplace(ends, ends[0] + size)
    return sum(sizes) / (threads * max(ends))


@pytest.mark.parametrize("panel_rows", [16, 32])
@pytest.mark.parametrize("rows", [4096, 6144, 8192, 14336, 128256])
@pytest.mark.parametrize("tokens", [1, 8, 16, 48, 100, 512])
def test_products(panel_rows, rows, tokens):
    panels, groups = rows // panel_rows, -(-tokens // 6)
    sizes = core.product_tasks(panels, groups, THREADS)
    assert sum(sizes) == panels * groups
    assert busy_share(sizes) > 0.9


@pytest.mark.parametrize(("heads", "cache_heads"), [(32, 32), (32, 8), (64, 8), (32, 4)])
@pytest.mark.parametrize("tokens", [8, 48, 100, 512])
def test_attention(heads, cache_heads, tokens):
    sizes = core.attention_tasks(cache_heads, tokens * heads // cache_heads, THREADS)
    assert sum(sizes) == tokens * heads
    assert busy_share(sizes) > 0.9


def test_one_token_keeps_a_thread_busy_for_each_head():
    assert core.attention_tasks(8, 4, THREADS) == [1] * 32
