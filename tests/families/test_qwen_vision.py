"""Qwen's towers and positions against transformers, with the sizes and settings at which an engine goes wrong."""

import numpy as np
import pytest
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

from ollama_native.native import core
from ollama_native.request import ModelSpec
from tests.families import tiny
from tests.families.compare import assert_same_logits, past_the_window, two_images
from tests.families.makers.parts import store_as_published
from tests.families.variants import both_sides, check, copied, edit_config
from tests.formats.checkpoints import edit_json
from tests.formats.towers import projector

TOWERS = ["qwen2_5_vl", "qwen3_vl"]


def encoder_of(spec):
    return core.Projector(spec.projectors[0], core.Model([spec.weights[0]]), threads=1)


@pytest.mark.parametrize("family", TOWERS)
def test_tiny_thin_and_huge_images(family, record_property):
    sizes = [(1, 1), (500, 6), (6, 500), (242, 242), (1500, 1100)]
    record_property("error", check(tiny.converted(family), tiny.oracle(family), sizes))


@pytest.mark.parametrize("flash_attention", ["0", "1"])
def test_windows_that_are_whole_or_cut_on_either_side(flash_attention, monkeypatch, record_property):
    """A window is four tokens a side."""
    monkeypatch.setenv("OLLAMA_FLASH_ATTENTION", flash_attention)
    sizes = [(28 * across, 28 * down) for across, down in [(8, 8), (9, 4), (4, 11), (10, 6), (5, 9), (3, 3), (13, 1)]]
    record_property("error", check(tiny.converted("qwen2_5_vl"), tiny.oracle("qwen2_5_vl"), sizes))


@pytest.mark.parametrize("unwindowed", [[], [0, 1]])
def test_all_layers_may_have_windows_or_none(unwindowed, tmp_path):
    edit_config(folder := copied("qwen2_5_vl", tmp_path), "vision_config", fullatt_block_indexes=unwindowed)
    check(*both_sides(folder), [(168, 140)])


def test_windows_need_no_mask_over_all_pairs_of_patches(tmp_path):
    folder, rows = copied("qwen2_5_vl", tmp_path), 2048
    edit_json(folder / "preprocessor_config.json", max_pixels=rows * 28**2)
    needs = core.measure_projector(projector(folder)[0], flash_attention=True)
    assert needs.most_rows == rows
    assert sum(needs.bytes.values()) < (4 * rows) ** 2 * np.float16().nbytes


def test_learned_positions_are_stretched_shrunk_or_kept(tmp_path, record_property):
    edit_config(folder := copied("qwen3_vl", tmp_path), "vision_config", num_position_embeddings=8 * 8)
    store_as_published(folder, lambda name, tensor: (name, tensor[:64] * 8 if "pos_embed" in name else tensor))
    sizes = [(16 * across, 16 * down) for across, down in [(8, 8), (8, 14), (18, 12), (6, 6), (2, 20)]]
    record_property("error", check(*both_sides(folder), sizes))


@pytest.mark.parametrize(
    ("family", "side", "fewest", "most"),
    [("qwen2_5_vl", 28, 3136, 12_845_056), ("qwen2_5_vl", 28, 200_704, 1_003_520), ("qwen3_vl", 32, 65_536, 2**24)],
)
def test_grids_are_those_of_transformers_within_the_published_bounds(family, side, fewest, most, tmp_path):
    folder = copied(family, tmp_path)
    edit_json(folder / "preprocessor_config.json", min_pixels=fewest, max_pixels=most)
    encoder = encoder_of(ModelSpec("tiny", tiny.converted(family).weights, projectors=(projector(folder)[0],)))
    sizes = [(n, n) for n in range(1, 4500, 2)] + [(n, 5) for n in range(1, 1000, 7)]
    sizes += [(side * n + side // 2, 700) for n in range(1, 40)]  # Halves go to the even neighbour.
    sizes += np.random.default_rng(0).integers(30, 5000, (300, 2)).tolist()
    for width, height in sizes:
        down, across = (pixels // side for pixels in smart_resize(height, width, side, fewest, most))
        _, tile, _ = encoder.lay_out(width, height)
        assert (tile.rows, tile.positions) == (down * across, max(down, across)), (width, height)


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    ("family", "rope"),
    [
        # As with the published 24, 20 and 20, the last pairs all turn with the time.
        pytest.param("qwen3_vl", {"rope_type": "default", "mrope_section": [10, 3, 3]}, id="more pairs for time"),
        pytest.param("qwen3_vl", YARN | {"mrope_section": [6, 5, 5]}, id="YaRN, interleaved"),
        pytest.param("qwen2_5_vl", YARN | {"mrope_section": [4, 6, 6]}, id="YaRN"),
    ],
)
def test_positions_on_three_axes(family, rope, tmp_path, record_property):
    edit_config(folder := copied(family, tmp_path), None, rope_scaling=rope)
    record_property("error", assert_same_logits(*both_sides(folder), [past_the_window, two_images]))
