import numpy as np
import pytest

from ollama_native.native import core
from tests.kernels.twins import (
    HALF_TYPES,
    QUANTIZED_TYPES,
    TYPES,
    computed,
    dequantized,
    every_kernel_set,
    matmul_twin,
    random_weights,
)

pytestmark = every_kernel_set
every_type = pytest.mark.parametrize("kind", TYPES)


def product(weights, kind, tokens, kernels, threads=2, **more):
    node = core.Node.matmul(weights, kind, tokens, kernels=kernels, threads=threads, **more)
    return computed(node).reshape(-1, weights.shape[-2])


def assert_matches_twin(weights, kind, tokens, kernels, threads=2):
    expected, tolerance = matmul_twin(weights, kind, tokens)
    assert (np.abs(product(weights, kind, tokens, kernels, threads) - expected) <= tolerance).all()


def narrowest(kind):
    return 256 if kind.endswith(("K", "xs")) else 32


@pytest.fixture
def random():
    return np.random.default_rng(0)


@every_type
@pytest.mark.parametrize(("rows", "blocks"), [(1, 1), (15, 3), (17, 1), (32, 2), (33, 5), (300, 3)])
def test_every_token_count_on_awkward_shapes(random, kernels, kind, rows, blocks):
    width = blocks * narrowest(kind)
    weights = random_weights(random, kind, rows, width)
    for count in [*range(1, 18), 24, 25, 67]:
        assert_matches_twin(weights, kind, random.standard_normal((count, width)), kernels, threads=1 + count % 8)


@pytest.mark.parametrize("kind", HALF_TYPES)
@pytest.mark.parametrize("width", [8, 33, 3420, 4304])
def test_an_encoders_matrix_is_padded_to_whole_blocks(random, kernels, kind, width):
    weights, spare = random_weights(random, kind, 45, width), -width % 32
    for count in (1, 7, 40):
        tokens = random.standard_normal((count, width))
        expected = product(
            np.pad(weights, [(0, 0), (0, 2 * spare)]), kind, np.pad(tokens, [(0, 0), (0, spare)]), kernels
        )
        assert np.array_equal(product(weights, kind, tokens, kernels, name="v.blk.12.ffn_down.weight"), expected)


@pytest.mark.parametrize(
    ("kind", "rows", "width", "count"),
    [("q6_K", 300, 14336, 7), ("q4_K", 1027, 4096, 2), ("q8_0", 1030, 2048, 50), ("bf16", 70, 14336, 30)],
)
def test_shapes_of_large_models(random, kernels, kind, rows, width, count):
    weights = random_weights(random, kind, rows, width)
    assert_matches_twin(weights, kind, random.standard_normal((count, width)), kernels)


@pytest.mark.parametrize("kind", QUANTIZED_TYPES)
def test_unpacking_for_many_tokens_changes_no_bit(random, kernels, kind):
    # Enough rows that a task has several chunks, and every count around the first that unpacks.
    weights, tokens = random_weights(random, kind, 4500, 256), random.standard_normal((43, 256))
    few = np.vstack([product(weights, kind, part, kernels) for part in np.array_split(tokens, 3)])
    for count in [*range(30, 38), 43]:
        assert np.array_equal(product(weights, kind, tokens[:count], kernels, 1 + count % 3), few[:count])


def test_input_of_four_dimensions(random, kernels):
    assert_matches_twin(random_weights(random, "q8_0", 40, 64), "q8_0", random.standard_normal((2, 3, 5, 64)), kernels)


@pytest.mark.parametrize("kind", QUANTIZED_TYPES)
@pytest.mark.parametrize("fill", [0x00, 0x77, 0x7F, 0x80, 0xFF])
def test_extreme_codes_do_not_saturate(random, kernels, kind, fill):
    tokens = np.vstack([np.ones(256), -np.ones(256), random.choice([-1.0, 1.0], (10, 256))])
    assert_matches_twin(random_weights(random, kind, 40, 256, fill=fill), kind, tokens, kernels)


def test_halves_that_all_pull_one_way_do_not_overflow(kernels):
    # Every magnitude of one binade, so that some block is as long as its unit allows.
    weights = np.repeat(np.linspace(1, 2, 1025, dtype=np.float16)[:, None], 64, axis=1)
    weights = np.vstack([weights, -weights, np.eye(64, dtype=np.float16) * 65504]).view(np.uint8)
    assert_matches_twin(weights, "f16", np.array([[1.0] * 64, [-1e30] * 64]), kernels)


@pytest.mark.parametrize("kind", HALF_TYPES)
def test_halves_lose_less_than_rounding_the_activations_to_f16_would(random, kernels, kind):
    weights, tokens = random_weights(random, kind, 256, 1024), random.standard_normal((1, 1024), np.float32)
    truth, rounded = (values @ dequantized(weights, kind).T for values in (tokens, tokens.astype(np.float16)))
    assert np.linalg.norm(product(weights, kind, tokens, kernels) - truth) < 0.5 * np.linalg.norm(rounded - truth)


def test_a_half_that_is_not_finite_spoils_only_its_row(random, kernels):
    weights = random.standard_normal((4, 64)).astype(np.float16)
    weights[1, 40], weights[2, 3], weights[3] = np.inf, np.nan, 0
    (result,) = product(weights.view(np.uint8), "f16", np.ones((1, 64)), kernels)
    assert result == pytest.approx([weights[0].sum(dtype=float), np.nan, np.nan, 0], abs=0.01, nan_ok=True)


@every_type
def test_zero_and_denormal_activations_give_zero(random, kernels, kind):
    tokens = np.array([[0.0] * 256, [1e-40] * 256])
    assert np.abs(product(random_weights(random, kind, 20, 256), kind, tokens, kernels)).max() < 1e-33


@every_type
def test_an_overflowed_token_does_not_reach_its_neighbours(random, kernels, kind):
    weights, tokens = random_weights(random, kind, 20, 256), random.standard_normal((5, 256))
    expected = product(weights, kind, tokens, kernels)
    tokens[1], tokens[3] = np.inf, np.nan
    assert np.array_equal(product(weights, kind, tokens, kernels)[::2], expected[::2])


@pytest.mark.all_cores
@every_type
def test_batch_threads_and_instruction_set_change_no_bit(random, kernels, kind):
    weights, tokens = random_weights(random, kind, 200, 512), random.standard_normal((41, 512))
    alone = np.vstack([product(weights, kind, token[None], "avx2", threads=1) for token in tokens])
    for threads, count in [(1, 41), (3, 8), (8, 2), (64, 41)]:
        assert np.array_equal(product(weights, kind, tokens[:count], kernels, threads), alone[:count])


@pytest.mark.parametrize("kind", ["f32", *HALF_TYPES])
@pytest.mark.parametrize(("rows", "width"), [(1, 16), (7, 48), (130, 528)])
def test_small_float_matrices_are_not_packed_and_depend_on_no_batch(random, kernels, kind, rows, width):
    floats = random.standard_normal((rows, width), np.float32)
    weights = floats.view(np.uint8) if kind == "f32" else random_weights(random, kind, rows, width)
    matrix, tokens = floats if kind == "f32" else dequantized(weights, kind), random.standard_normal((19, width))
    alone = np.vstack([product(weights, kind, token[None], kernels, threads=1) for token in tokens])
    np.testing.assert_allclose(alone, tokens @ matrix.T, rtol=0, atol=1e-6 * width)
    for threads, count in enumerate([2, 3, 4, 5, 8, 13, 16, 19], 1):
        assert np.array_equal(product(weights, kind, tokens[:count], kernels, threads), alone[:count])


@every_type
def test_upstream_reads_the_same_weights(random, kernels, kind):
    weights, tokens = random_weights(random, kind, 64, 512), random.standard_normal((9, 512))
    ours, theirs = product(weights, kind, tokens, kernels), product(weights, kind, tokens, "off")
    # For K-quants, upstream rounds activations more coarsely: with one scale for 256.
    assert 0 < np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)


@every_type
def test_rows_of_a_token_table(random, kernels, kind):
    weights, indexes = random_weights(random, kind, 50, 512), np.array([49, 0, 17, 17, 32, 31], np.int32)
    rows = computed(core.Node.rows(weights, kind, indexes, kernels=kernels))[0, 0]
    expected = dequantized(weights, kind)[indexes]
    longest_block = np.linalg.norm(expected.reshape(len(indexes), -1, 32), axis=2).max(axis=1, keepdims=True)
    assert (np.abs(rows - expected) <= (longest_block / 32760 if kind in HALF_TYPES else 0)).all()


@every_type
@pytest.mark.parametrize("shared_input", [True, False])
def test_experts_give_the_bits_of_single_products(random, kernels, kind, shared_input):
    weights = random_weights(random, kind, 7, 45, 256)
    for count, used, threads in [(1, 1, 1), (1, 3, 8), (2, 7, 2), (9, 2, 3), (60, 4, 5)]:
        # The first expert is popular and the last one is rare.
        picks = np.argsort(random.random((count, 7)) + np.linspace(0, 1, 7))[:, :used].astype(np.int32)
        tokens = random.standard_normal((count, 1 if shared_input else used, 256), np.float32)
        each = np.broadcast_to(tokens, (count, used, 256)).reshape(-1, 256)
        dense = np.array([product(expert, kind, each, kernels, threads=1) for expert in weights])
        found = product(weights, kind, tokens, kernels, threads, experts=picks)
        assert np.array_equal(found, dense[picks.ravel(), np.arange(picks.size)])


@pytest.mark.parametrize("picks", [[[2, -1], [-1, 0], [1, 2]], [[-1, -1]] * 3])
def test_no_expert_gives_zeros(random, kernels, picks):
    weights, tokens = random_weights(random, "q4_0", 3, 20, 64), random.standard_normal((3, 1, 64))
    picks = np.array(picks, np.int32)
    expected = product(weights, "q4_0", tokens, kernels, experts=picks % 3) * (picks.reshape(-1, 1) >= 0)
    assert np.array_equal(product(weights, "q4_0", tokens, kernels, experts=picks), expected)


@pytest.mark.parametrize(
    ("kind", "shape", "more", "message"),
    [
        ("q8_0", (4, 35), {}, "whole blocks"),
        ("q8_0", (4, 68), {}, "as wide as"),
        ("q4_1", (4, 20), {}, "no kernel"),
        ("q9", (4, 34), {}, "no type called"),
        ("q8_0", (2, 4, 34), {"experts": np.array([[2]], np.int32)}, "an index"),
    ],
)
def test_bad_arguments_are_refused(kernels, kind, shape, more, message):
    with pytest.raises(ValueError, match=message):
        product(np.zeros(shape, np.uint8), kind, np.ones((1, 1, 32)), kernels, **more)
