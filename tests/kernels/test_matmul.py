import numpy as np
import pytest

from ollama_native.native import core
from tests.kernels.twins import computed, every_kernel_set, matmul_twin, random_q8_0


def product(blocks, tokens, kernels, threads=2):
    node = core.Node.matmul(blocks.view(np.uint8), tokens, kernels=kernels, threads=threads)
    return computed(node).reshape(-1, len(blocks))


def assert_matches_twin(blocks, tokens, kernels, threads=2):
    expected, tolerance = matmul_twin(blocks, tokens)
    assert (np.abs(product(blocks, tokens, kernels, threads) - expected) <= tolerance).all()


@pytest.fixture
def random():
    return np.random.default_rng(0)


@every_kernel_set
@pytest.mark.parametrize("rows", [1, 15, 17, 32, 33, 100])
@pytest.mark.parametrize("width", [32, 96, 576])
def test_every_token_count_on_awkward_shapes(random, kernels, rows, width):
    blocks = random_q8_0(random, rows, width)
    for count in [*range(1, 20), 67]:
        assert_matches_twin(blocks, random.standard_normal((count, width)), kernels, threads=1 + count % 8)


@every_kernel_set
@pytest.mark.parametrize(("rows", "width", "count"), [(300, 14336, 7), (4099, 4096, 2), (1030, 2048, 50)])
def test_shapes_of_large_models(random, kernels, rows, width, count):
    assert_matches_twin(random_q8_0(random, rows, width), random.standard_normal((count, width)), kernels)


@every_kernel_set
def test_input_of_four_dimensions(random, kernels):
    assert_matches_twin(random_q8_0(random, 40, 64), random.standard_normal((2, 3, 5, 64)), kernels)


@every_kernel_set
def test_extreme_bytes_do_not_saturate(random, kernels):
    blocks = random_q8_0(random, 64, 64)
    blocks["values"] = random.choice([-128, 127], blocks["values"].shape)
    blocks["values"][0], blocks["values"][1] = -128, 127
    tokens = np.vstack([np.ones(64), -np.ones(64), random.choice([-1.0, 1.0], (30, 64))])
    assert_matches_twin(blocks, tokens, kernels)


@every_kernel_set
def test_zero_and_denormal_activations_give_zero(random, kernels):
    tokens = np.array([[0.0] * 64, [1e-40] * 64])
    assert np.abs(product(random_q8_0(random, 20, 64), tokens, kernels)).max() < 1e-36


@every_kernel_set
def test_an_overflowed_token_does_not_reach_its_neighbours(random, kernels):
    blocks, tokens = random_q8_0(random, 20, 64), random.standard_normal((5, 64))
    expected = product(blocks, tokens, kernels)
    tokens[1], tokens[3] = np.inf, np.nan
    assert np.array_equal(product(blocks, tokens, kernels)[::2], expected[::2])


@every_kernel_set
def test_batch_threads_and_instruction_set_change_no_bit(random, kernels):
    blocks, tokens = random_q8_0(random, 200, 576), random.standard_normal((41, 576))
    alone = np.vstack([product(blocks, token[None], "avx2", threads=1) for token in tokens])
    for threads in (1, 3, 8, 64):
        assert np.array_equal(product(blocks, tokens, kernels, threads), alone)


@every_kernel_set
def test_upstream_reads_the_same_weights(random, kernels):
    blocks, tokens = random_q8_0(random, 64, 576), random.standard_normal((9, 576))
    ours, theirs = product(blocks, tokens, kernels), product(blocks, tokens, "off")
    # Upstream keeps an activation's scale as a half float.
    assert np.abs(ours - theirs).max() < 2.0**-10 * np.abs(theirs).max()
    assert not np.array_equal(ours, theirs)
