"""The comparisons can fail: a model that is wrong in one respect is several tolerances away from ours."""

import copy

import pytest
import torch

from tests.families import tiny
from tests.families.compare import assert_same_logits, one_image, past_the_window, two_images
from tests.families.oracle import Oracle
from tests.formats.reference import WINDOW

TOLERANCES = 5


def assert_noticed(family, case, spoil=Oracle.logits):
    """`spoil(oracle, tokens, images)` gives the wrong logits, unless the oracle's model has been changed instead."""
    oracle, spoilt = tiny.oracle(family), copy.copy(tiny.oracle(family))
    spoilt.logits = lambda tokens, images: spoil(oracle, tokens, images)
    limit = TOLERANCES * oracle.tolerance(images=case is not past_the_window)
    with pytest.raises(AssertionError, match="logits are off"):
        assert_same_logits(tiny.converted(family), spoilt, [case], limit)


@pytest.mark.parametrize("family", tiny.VISION_FAMILIES)
def test_another_image(family):
    assert_noticed(family, one_image, lambda oracle, tokens, _: oracle.logits(tokens, [oracle.picture(1)]))


@pytest.mark.parametrize("family", ["gemma3", "smolvlm"])
def test_images_in_the_other_order(family):
    assert_noticed(family, two_images, lambda oracle, tokens, images: oracle.logits(tokens, images[::-1]))


def test_rows_that_do_not_attend_to_later_ones():
    assert_noticed("gemma3", one_image, lambda oracle, *seen: oracle.logits(*seen, token_type_ids=None))


@pytest.mark.parametrize("mistake", ["rows and columns swapped", "text goes on from its cell"])
@pytest.mark.parametrize("family", [family for family in tiny.VISION_FAMILIES if family.startswith("qwen")])
def test_wrong_positions(family, mistake, monkeypatch):
    model = tiny.oracle(family).model.model
    rope_index = model.get_rope_index

    def wrong_index(tokens, *arguments, **named):
        positions, deltas = rope_index(tokens, *arguments, **named)
        if mistake == "rows and columns swapped":
            return positions[[0, 2, 1]], deltas
        return positions.where(tokens == model.config.image_token_id, torch.arange(tokens.shape[1])), deltas

    monkeypatch.setattr(model, "get_rope_index", wrong_index)
    assert_noticed(family, one_image)


@pytest.mark.parametrize("family", ["qwen3_vl", "qwen3_vl_moe"])
def test_no_deepstack(family, monkeypatch):
    monkeypatch.setattr(tiny.oracle(family).model.model.language_model, "_deepstack_process", lambda rows, *_: rows)
    assert_noticed(family, one_image)


def test_no_windows_in_the_tower(monkeypatch):
    monkeypatch.setattr(tiny.oracle("qwen2_5_vl").model.model.visual, "fullatt_block_indexes", [0, 1])
    assert_noticed("qwen2_5_vl", one_image)


@pytest.mark.parametrize("family", ["gemma3", "gemma3_text", "gpt_oss"])
def test_a_window_that_is_one_token_longer(family, monkeypatch):
    monkeypatch.setattr(tiny.oracle(family).model.config.get_text_config(), "sliding_window", WINDOW + 1)
    assert_noticed(family, past_the_window)
