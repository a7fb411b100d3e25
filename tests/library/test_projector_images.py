"""Images through one file that holds both towers, as in Ollama's library."""

import numpy as np
import pytest

from ollama_native import Model
from ollama_native.errors import InvalidRequestError
from ollama_native.request import ModelSpec
from tests.families import compare, tiny
from tests.families.oracle import picture
from tests.library.towers import both_towers


@pytest.fixture(autouse=True)
def _scratch_store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))


@pytest.mark.parametrize("name", ["gemma3", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"])
def test_one_and_two_images_give_the_logits_of_transformers_and_of_our_conversion(tmp_path, name, record_property):
    path, oracle = both_towers(name).write(tmp_path / "blob.gguf"), tiny.oracle(name)
    images = [oracle.picture(0), oracle.picture(1, tall=True)]
    with compare.Comparison(ModelSpec("tiny", (path,)), oracle) as library:
        requests = [library.request("the[img-0] of", images[:1]), library.request("a[img-0] and[img-1] of", images)]
        found = [reply for request in requests for reply in library.check(request)]
    record_property("error", library.worst)
    with compare.Comparison(tiny.converted(name), oracle) as converted:
        expected = [reply for request in requests for reply in converted.ask(request)]
    for ours, theirs in zip(expected, found, strict=True):
        np.testing.assert_array_equal([each.logits for each in theirs.samples], [each.logits for each in ours.samples])


def test_a_tower_that_cannot_run_costs_only_the_images(tmp_path):
    blob = both_towers("qwen2_5_vl")
    with Model(blob.write(tmp_path / "whole.gguf"), num_ctx=256, num_thread=1) as model:
        assert model.generate("[img-0] of", images=[picture(0, 56, 56)], num_predict=1).prompt_tokens > 4
        expected = model.generate("the", raw=True, temperature=0, num_predict=4).text
    del blob.tensors["v.blk.1.attn_k.bias"]
    with Model(blob.write(tmp_path / "broken.gguf"), num_ctx=256, num_thread=1) as model:
        with pytest.raises(InvalidRequestError, match=r"tensor v\.blk\.1\.attn_k\.bias is missing"):
            model.generate("[img-0] of", images=[picture(0, 56, 56)])
        assert model.generate("the", raw=True, temperature=0, num_predict=4).text == expected
