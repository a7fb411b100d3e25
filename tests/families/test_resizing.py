"""Unusual shapes and settings for Gemma 3 and SmolVLM, against the processors of transformers."""

import json

import pytest

from tests.families import tiny
from tests.families.makers.smolvlm import TILE_PIXELS
from tests.families.variants import both_sides, check, copied
from tests.formats.checkpoints import edit_json


@pytest.fixture
def smolvlm(tmp_path):
    return copied("smolvlm", tmp_path)


@pytest.mark.parametrize("name", ["gemma3", "smolvlm"])
def test_a_narrow_strip_keeps_a_pixel(name, record_property):
    record_property("error", check(tiny.converted(name), tiny.oracle(name), [(1000, 5)]))


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"size": {"longest_edge": TILE_PIXELS}}, id="one tile"),
        pytest.param({"do_image_splitting": False}, id="no splitting"),
        pytest.param({"size": {"longest_edge": TILE_PIXELS + 20}}, id="no whole number of tiles"),
        pytest.param({"size": {"longest_edge": 100}}, id="less than a tile"),
    ],
)
def test_smolvlms_tiles_follow_its_image_processor(smolvlm, settings, record_property):
    """The images are wide, as Pillow shrinks the height of some tall ones first, and llama.cpp never does."""
    edit_json(smolvlm / "preprocessor_config.json", **settings)
    record_property("error", check(*both_sides(smolvlm), [(150, 100), (300, 2)]))


def test_smolvlm2_may_have_tiles_that_are_no_whole_number_of_patches(smolvlm, record_property):
    """The 2.2B models cut 384 pixels into patches of 14."""
    tile, config = TILE_PIXELS + 6, json.loads((smolvlm / "config.json").read_text())
    tower = config["vision_config"] | {"model_type": "smolvlm_vision", "image_size": tile}
    names = {"architectures": ["SmolVLMForConditionalGeneration"], "model_type": "smolvlm"}
    edit_json(smolvlm / "config.json", vision_config=tower, **names)
    sizes = {"size": {"longest_edge": 2 * tile}, "max_image_size": {"longest_edge": tile}}
    edit_json(smolvlm / "preprocessor_config.json", **sizes)
    record_property("error", check(*both_sides(smolvlm), [(300, 200)]))


def test_smolvlms_tags_may_be_ordinary_text(smolvlm):
    added = json.loads((smolvlm / "tokenizer.json").read_text())["added_tokens"]
    for token in added:
        token["content"] = token["content"].replace("<global-", "<other-").replace("<row_", "<other_")
    edit_json(smolvlm / "tokenizer.json", added_tokens=added)
    check(*both_sides(smolvlm), [(2 * TILE_PIXELS, TILE_PIXELS)])
