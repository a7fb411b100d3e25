import numpy as np
import pytest

from tests.kernels.twins import (
    as_mask,
    attention_node,
    attention_twin,
    causal,
    computed,
    every_kernel_set,
    random_heads,
)

# A logit of up to 16 is off by a few units in its last place, and a weight by as much in relative terms.
TOLERANCE = 16 * 8 * 2.0**-24


def attend(heads, kernels, threads=2, scale=0.125, **arguments):
    return computed(attention_node(*heads, kernels=kernels, threads=threads, scale=scale, **arguments))


def assert_matches_twin(heads, kernels, threads=2, scale=0.125, tolerance=TOLERANCE, **arguments):
    expected = attention_twin(*heads, scale=scale, **arguments)
    np.testing.assert_allclose(attend(heads, kernels, threads, scale, **arguments), expected, rtol=0, atol=tolerance)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@every_kernel_set
@pytest.mark.parametrize(("heads", "cache_heads"), [(1, 1), (9, 3), (8, 1)])
@pytest.mark.parametrize(("width", "value_width"), [(16, 16), (64, 64), (72, 72), (20, 41), (192, 128)])
def test_causal_attention_on_awkward_shapes(random, kernels, heads, cache_heads, width, value_width):
    for threads, (tokens, cells) in enumerate(
        [(1, 1), (1, 63), (2, 64), (3, 65), (4, 200), (5, 9), (7, 7), (45, 131)], 1
    ):
        shape = {"heads": heads, "cache_heads": cache_heads, "width": width, "value_width": value_width}
        inputs = random_heads(random, tokens=tokens, cells=cells, **shape)
        assert_matches_twin(inputs, kernels, threads, width**-0.5, mask=as_mask(causal(tokens, cells)))


@every_kernel_set
def test_without_a_mask(random, kernels):
    assert_matches_twin(random_heads(random, tokens=100, cells=100, heads=2, cache_heads=2, width=32), kernels)


@every_kernel_set
def test_sliding_window_sinks_and_softcap(random, kernels):
    inputs = random_heads(random, tokens=30, cells=300, heads=4, cache_heads=2)
    window = causal(30, 300) & ~np.tri(30, 300, 200, dtype=bool)
    sinks = np.array([-3, 0, 2.5, 9], np.float32)
    assert_matches_twin(inputs, kernels, mask=as_mask(window), sinks=sinks, softcap=2.0)


@every_kernel_set
def test_a_mask_may_hold_biases(random, kernels):
    inputs = random_heads(random, tokens=9, cells=70, heads=2, cache_heads=1)
    assert_matches_twin(inputs, kernels, mask=random.uniform(-4, 0, (1, 1, 9, 70)).astype(np.float16))


@every_kernel_set
def test_logits_far_apart_neither_overflow_nor_vanish(random, kernels):
    inputs = random_heads(random, tokens=5, cells=400, heads=2, cache_heads=2)
    assert_matches_twin(inputs, kernels, scale=40.0, tolerance=100 * TOLERANCE, mask=as_mask(causal(5, 400)))


@every_kernel_set
def test_slices_read_only_their_own_cells(random, kernels):
    queries, keys, values = random_heads(random, slices=3, tokens=2, cells=300, heads=4, cache_heads=2)
    cells = random.permutation(300).astype(np.int32).reshape(3, 100)
    keys[cells[1, 70:]] = values[cells[1, 70:]] = np.nan
    cells[1, 70:] = cells[2] = -1
    mask = as_mask(np.repeat(cells[:, None] >= 0, 2, axis=1))
    assert_matches_twin((queries, keys, values), kernels, mask=mask, cells=cells)


@every_kernel_set
def test_an_overflowed_value_of_another_sequence_does_not_leak(random, kernels):
    queries, keys, values = random_heads(random, tokens=2, cells=100, heads=2, cache_heads=2)
    mask = as_mask(np.arange(100) % 2 == np.arange(2)[:, None])
    expected = attend((queries, keys, values), kernels, mask=mask)
    keys[1::2] = values[1::2] = np.inf
    assert np.array_equal(attend((queries, keys, values), kernels, mask=mask)[0, 0], expected[0, 0])


@every_kernel_set
def test_other_rows_and_hidden_columns_change_no_bit(random, kernels):
    queries, keys, values = random_heads(random, tokens=40, cells=500, heads=6, cache_heads=2)
    visible = random.random((40, 500)) < 0.4
    together = attend((queries, keys, values), kernels, threads=3, mask=as_mask(visible))
    for token, own in enumerate(visible):
        alone = attend((queries[:, token : token + 1], keys[own], values[own]), kernels, threads=1)
        assert np.array_equal(alone[0, 0], together[0, token])


@every_kernel_set
def test_a_head_narrower_than_a_vector_is_left_to_upstream(random, kernels):
    inputs = random_heads(random, tokens=3, cells=20, heads=2, cache_heads=2, width=6)
    assert np.array_equal(attend(inputs, kernels), attend(inputs, "off"))


def test_the_twin_agrees_with_upstream(random):
    inputs = random_heads(random, tokens=4, cells=90, heads=4, cache_heads=2)
    arguments = {"mask": as_mask(causal(4, 90)), "sinks": np.arange(4, dtype=np.float32), "softcap": 3.0}
    # Upstream rounds the queries to half floats.
    assert_matches_twin(inputs, "off", tolerance=2.0**-9, **arguments)
