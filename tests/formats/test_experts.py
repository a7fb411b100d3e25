"""The stacking of Qwen3-MoE's experts."""

import tracemalloc

import pytest
from safetensors.numpy import load_file

from ollama_native.errors import ModelFileError
from ollama_native.formats import convert as conversion
from ollama_native.formats.gguf_file import read_header
from ollama_native.native import core
from tests.families.makers.qwen import qwen3_moe
from tests.formats.checkpoints import convert, edit_json, edit_tensors
from tests.formats.ggufs import tensors_of


def test_fused_or_sharded_experts_convert_as_separate_ones_do(tmp_path, monkeypatch):
    qwen3_moe(separate := tmp_path / "separate")
    qwen3_moe(sharded := tmp_path / "sharded", max_shard_size="200KB")
    qwen3_moe(fused := tmp_path / "fused", save_original_format=False)
    assert "model.layers.0.mlp.experts.11.up_proj.weight" in load_file(separate / "model.safetensors")
    assert "model.layers.0.mlp.experts.gate_up_proj" in load_file(fused / "model.safetensors")
    expected = tensors_of(convert(separate, "Q8_0"))
    assert tensors_of(convert(sharded, "Q8_0")) == expected
    monkeypatch.setattr(conversion, "_SLICE_VALUES", 1000)
    assert tensors_of(convert(fused, "Q8_0")) == expected


@pytest.mark.parametrize("separate", [True, False])
def test_stacking_holds_no_whole_tensor(tmp_path, separate):
    settings = {"num_hidden_layers": 1, "moe_intermediate_size": 2048}  # 6 MB a stack.
    qwen3_moe(tmp_path / "tiny", settings, save_original_format=separate)
    tracemalloc.start()
    try:
        convert(tmp_path / "tiny", "Q8_0")
        assert tracemalloc.get_traced_memory()[1] < 4e6
    finally:
        tracemalloc.stop()


def test_routers_and_norms_are_never_quantised(tmp_path):
    qwen3_moe(folder := tmp_path / "tiny")
    core.quantize(convert(folder), tmp_path / "Q4_0.gguf", "Q4_0", 1)
    for path in convert(folder, "Q8_0"), tmp_path / "Q4_0.gguf":
        for tensor in read_header(path).tensors:
            assert (tensor.type.name == "F32") == tensor.name.endswith(("_norm.weight", "_inp.weight")), tensor.name


@pytest.mark.parametrize(
    ("config", "tensors", "message"),
    [
        ({"norm_topk_prob": False}, {}, "norm_topk_prob in config.json must be true"),
        ({"mlp_only_layers": [0]}, {}, "mlp_only_layers"),
        ({"num_experts_per_tok": 13}, {}, "13, of 12 experts"),
        (
            {},
            {"model.layers.1.mlp.experts.7.up_proj.weight": None},
            r"layers.1.mlp.experts.7.up_proj.weight is missing",
        ),
    ],
)
def test_what_would_give_wrong_answers_is_refused(tmp_path, config, tensors, message):
    qwen3_moe(folder := tmp_path / "tiny")
    edit_json(folder / "config.json", **config)
    edit_tensors(folder, tensors)
    with pytest.raises(ModelFileError, match=message):
        convert(folder)
