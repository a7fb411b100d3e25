import numpy as np
import pytest

from ollama_native.native import core
from tests.families import tiny

SIDE = 64
PIXELS = np.random.default_rng(0).bytes(3 * SIDE * SIDE)


@pytest.fixture(scope="module")
def gemma():
    return core.Model(tiny.converted("gemma3").weights)


@pytest.fixture(scope="module")
def projector(gemma):
    return core.Projector(tiny.converted("gemma3").projectors[0], gemma, threads=1)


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
    needs = core.measure_projector(tiny.converted("gemma3").projectors[0], gemma)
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
