import numpy as np
import pytest

from ollama_native.native import core
from tests.families import tiny
from tests.models import gpu_in_use, native_model

SIDE = 64
PIXELS = np.random.default_rng(0).bytes(3 * SIDE * SIDE)


@pytest.fixture(scope="module")
def gemma():
    return native_model(*tiny.converted("gemma3").weights)


@pytest.fixture(scope="module")
def projector(gemma):
    return core.Projector(tiny.converted("gemma3").projectors[0], gemma, threads=1, gpu=gpu_in_use())


def tile_of(projector, rgb=PIXELS):
    return next(part for part in projector.lay_out(SIDE, SIDE, rgb) if isinstance(part, core.Tile))


def test_turns_change_nothing_and_an_abandoned_encoding_frees_the_projector(projector):
    tile = tile_of(projector)
    abandoned = core.Encoding(projector, tile_of(projector, bytes(len(PIXELS))))
    assert abandoned.advance(0) is None
    with pytest.raises(ValueError, match="busy"):
        core.Encoding(projector, tile).advance(0)
    del abandoned
    whole, encoding, turns = core.Encoding(projector, tile).advance(1000), core.Encoding(projector, tile), 1
    while not (rows := encoding.advance(0)):
        turns += 1
    assert turns > 2
    np.testing.assert_array_equal(rows.values(), whole.values())


def test_a_dry_run_knows_the_rows_of_a_tile(gemma, projector):
    needs = core.measure_projector(tiny.converted("gemma3").projectors[0])
    assert (needs.most_rows, needs.both_ways) == (tile_of(projector, None).rows, True)


def test_a_tile_without_pixels_is_not_encoded(projector):
    with pytest.raises(RuntimeError, match="placeholder"):
        core.Encoding(projector, tile_of(projector, None)).advance(1000)


@pytest.mark.parametrize("arguments", [(0, 4), (4, -1), (2**20, 2**20), (2, 2, bytes(11))])
def test_wrong_sizes(projector, arguments):
    with pytest.raises(ValueError, match="must be between"):
        projector.lay_out(*arguments)


def test_rows_go_alone_within_their_bounds_to_their_own_model(projector, context):
    rows = core.Encoding(projector, tile := tile_of(projector)).advance(1000)
    with pytest.raises(ValueError, match="stop must be"):
        core.Batch().add_rows(0, rows, 0, tile.rows + 1, 0)
    text, image = core.Batch(), core.Batch()
    text.add(0, [1], 0)
    image.add_rows(0, rows, 0, tile.rows, 0)
    with pytest.raises(ValueError, match="of their own"):
        text.add_rows(1, rows, 0, 1, 0)
    with pytest.raises(ValueError, match="of their own"):
        image.add(1, [1], 0)
    with pytest.raises(ValueError, match="projector of this model"):
        context.process(image)


@pytest.mark.skipif(not core.kernel_sets(), reason="upstream's attention depends on the layout anyway")
def test_rows_of_one_position_are_summed_in_their_own_order_wherever_they_lie():
    spec = tiny.converted("qwen3_vl")
    model = core.Model(spec.weights)
    projector = core.Projector(spec.projectors[0], model, threads=1)
    rows = core.Encoding(projector, tile := tile_of(projector)).advance(1000)

    def logits(*, evicts):
        context, other = core.Context(model, n_ctx=256, n_batch=128, n_seq=2, threads=1), core.Batch()
        other.add(1, [5] * 100, 0)
        assert context.process(other)
        for start, stop in [(0, tile.rows // 2), (tile.rows // 2, tile.rows)]:
            row = (batch := core.Batch()).add_rows(0, rows, start, stop, 0, logits=True)
            assert context.process(batch)
            if evicts and not start:
                context.remove(1)
        return context.logits(row)

    np.testing.assert_array_equal(logits(evicts=True), logits(evicts=False))


def test_buffers_are_measured_for_the_largest_image():
    spec = tiny.converted("qwen3_vl")
    smaller, larger = (core.measure_projector(spec.projectors[0], most_rows=rows) for rows in (4000, 8000))
    assert larger.bytes["CPU"] > 1.8 * smaller.bytes["CPU"]
