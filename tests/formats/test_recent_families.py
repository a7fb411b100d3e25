"""Qwen3-Next, Qwen3.5, gpt-oss and GLM-4.7 Flash: quantising, MXFP4 and refusals."""

import json
import shutil
import tracemalloc

import gguf
import numpy as np
import pytest
from tokenizers import Tokenizer

from ollama_native.errors import ModelFileError
from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.convert import Converter
from ollama_native.formats.gguf_file import read_header
from ollama_native.native import core
from tests.families import tiny
from tests.families.compare import assert_same_logits
from tests.families.makers.others import gpt_oss
from tests.families.oracle import Oracle
from tests.formats.checkpoints import convert, edit_json, edit_tensors
from tests.formats.ggufs import tensors_of
from tests.formats.reference import errors
from tests.models import native_model

FAMILIES = ["qwen3_next", "qwen3_5_text", "qwen3_5_moe", "gpt_oss", "glm4_moe_lite"]


@pytest.fixture
def copy_of(tmp_path):
    return lambda family: shutil.copytree(tiny.checkpoint(family), tmp_path / family)


def typical_error(path, oracle):
    """Not the worst, since rounding sends a few tokens to another expert."""
    tokens, batch = list(range(100, 160)), core.Batch()
    batch.add(0, tokens, 0, len(tokens))
    context = core.Context(native_model(path), n_ctx=64, n_batch=64, n_seq=1, n_outputs=64, threads=1)
    assert context.process(batch)
    return np.median(errors([context.logits(row) for row in range(len(tokens))], oracle.logits(tokens)))


@pytest.mark.parametrize("family", FAMILIES)
def test_quantising_spares_what_llama_cpp_spares(copy_of, family, tmp_path):
    folder = copy_of(family)
    core.quantize(convert(folder), theirs := tmp_path / "theirs.gguf", "Q8_0", 1)
    ours = convert(folder, "Q8_0")
    assert tensors_of(ours) == tensors_of(theirs)
    types = {tensor.name: tensor.type.name for tensor in read_header(ours).tensors}
    delicate = ("ffn_gate_inp", "exp_probs_b", "ssm_a.", "ssm_dt", "ssm_conv1d", "attn_sinks", ".bias")
    assert {kind for name, kind in types.items() if any(part in f"{name}." for part in delicate)} == {"F32"}


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_default_type_stays_near_transformers(family, record_property):
    """Rounding to Q8_0 moves a product by 0.8%. Such errors add in quadrature, and attention may triple them."""
    path = tiny.converted(family, "Q8_0").weights[0]
    products = sum(tensor.type.name == "Q8_0" for tensor in read_header(path).tensors)
    record_property("error", error := typical_error(path, tiny.oracle(family)))
    assert error < 3 * 0.008 * products**0.5


def test_mxfp4_experts_keep_every_value(copy_of):
    packed, unpacked = copy_of("gpt_oss_mxfp4"), tiny.checkpoint("gpt_oss_mxfp4").with_name("unpacked")
    expected = {tensor.name: tensor.data for tensor in gguf.GGUFReader(convert(unpacked)).tensors}
    tensors = gguf.GGUFReader(convert(packed)).tensors
    assert [tensor.name for tensor in tensors] == list(expected)
    for tensor in tensors:
        assert (tensor.tensor_type.name == "MXFP4") == tensor.name.endswith("_exps.weight")
        np.testing.assert_array_equal(gguf.dequantize(tensor.data, tensor.tensor_type), expected[tensor.name])
    usual = convert(packed, "Q8_0")
    assert read_header(usual).file_type == "MXFP4_MOE"
    # Rounding to Q8_0 moves a product by 0.8%, and the errors of 15 products add in quadrature.
    assert typical_error(usual, tiny.oracle("gpt_oss_mxfp4")) < 0.008 * 15**0.5


def test_mxfp4_experts_pass_through_one_at_a_time(copy_of):
    folder, count, hidden = copy_of("gpt_oss"), 128, 1024
    sizes = {"num_local_experts": count, "intermediate_size": hidden}
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"}, **sizes)
    tensors = {}
    for mlp in "model.layers.0.mlp", "model.layers.1.mlp":
        tensors |= {
            f"{mlp}.router.weight": np.zeros((count, 64), np.float32),
            f"{mlp}.router.bias": np.zeros(count, np.float32),
        }
        for name, rows, blocks in ("gate_up_proj", 2 * hidden, 2), ("down_proj", 64, hidden // 32):
            tensors[f"{mlp}.experts.{name}"] = None
            tensors[f"{mlp}.experts.{name}_bias"] = np.zeros((count, rows), np.float32)
            tensors[f"{mlp}.experts.{name}_scales"] = np.zeros((count, rows, blocks), np.uint8)
            tensors[f"{mlp}.experts.{name}_blocks"] = np.zeros((count, rows, blocks, 16), np.uint8)
    edit_tensors(folder, tensors)
    tracemalloc.start()
    try:
        convert(folder)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < tensors["model.layers.0.mlp.experts.down_proj_blocks"].nbytes


def test_gpt_oss_may_leave_the_bounds_of_yarn_unrounded(tmp_path):
    """With a short original context, the bounds fall among frequencies that a few tokens already turn."""
    reference = gpt_oss(folder := tmp_path / "tiny", truncate=False, original_max_position_embeddings=512)
    assert_same_logits(convert(folder), Oracle(folder, reference))
    edit_json(folder / "config.json", rope_scaling=reference.config.rope_parameters | {"truncate": True})
    with pytest.raises(AssertionError, match="logits are off"):
        assert_same_logits(convert(folder), Oracle(folder, reference))


def test_gpt_oss_as_published_ends_at_a_call_or_an_answer_but_not_between_messages(copy_of):
    folder = copy_of("gpt_oss")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(names := ["<|return|>", "<|endoftext|>", "<|call|>", "<|end|>", "<|start|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    ends = [tokenizer.token_to_id(name) for name in names[:3]]
    edit_json(folder / "tokenizer_config.json", eos_token="<|return|>")
    edit_json(folder / "generation_config.json", eos_token_id=ends[:2])  # The first release left out <|call|>.
    yarn = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096, "truncate": False}
    edit_json(folder / "config.json", rope_parameters=None, rope_theta=150000, rope_scaling=yarn)
    path = convert(folder)
    assert set(core.Tokenizer(core.Model([path])).end_tokens()) - {tokenizer.token_to_id("</s>")} == set(ends)
    assert read_header(path).metadata["gpt-oss.rope.scaling.yarn_truncate"] is False


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("qwen3_next", {"layer_types": ["full_attention"]}),
        ("qwen3_next", {"linear_value_head_dim": 64}),
        ("qwen3_next", {"linear_num_value_heads": 5}),
        ("qwen3_next", {"mlp_only_layers": [0]}),
        ("qwen3_next", {"norm_topk_prob": False}),
        ("qwen3_next", {"partial_rotary_factor": 2}),
        ("qwen3_5_text", {"rope_parameters": {"mrope_section": [8, 0, 0]}}),
        ("gpt_oss", {"swiglu_limit": 10}),
        ("gpt_oss", {"layer_types": ["full_attention"] * 2}),
        ("glm4_moe_lite", {"rope_interleave": False}),
        ("glm4_moe_lite", {"n_group": 2}),
        ("glm4_moe_lite", {"mlp_layer_types": ["sparse", "dense"]}),
    ],
    ids=json.dumps,
)
def test_a_setting_that_llama_cpp_cannot_follow_is_refused_by_name(copy_of, family, changes):
    edit_json((folder := copy_of(family)) / "config.json", **changes)
    (key,) = changes.get("rope_parameters", changes)
    with pytest.raises(ModelFileError, match=key):
        Converter(Checkpoint.in_folder(folder))


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("gpt_oss", {"quantization_config": {"quant_method": "bitsandbytes"}}, "already quantised"),
        ("glm4_moe_lite", {"quantization_config": {"quant_method": "mxfp4"}}, "already quantised"),
        ("gpt_oss", {"quantization_config": {"quant_method": "mxfp4"}}, "gate_up_proj_blocks is missing"),
        ("glm4_moe_lite", {"num_nextn_predict_layers": 0}, "layers.2.eh_proj.weight has no place"),
        ("qwen3_next", {"num_hidden_layers": 10**9}, "runs at most 512"),
        ("qwen3_next", {"linear_num_value_heads": 4}, "in_proj_qkvz.weight has shape"),
    ],
)
def test_a_checkpoint_at_odds_with_its_configuration_is_refused(copy_of, family, changes, message):
    edit_json((folder := copy_of(family)) / "config.json", **changes)
    with pytest.raises(ModelFileError, match=message):
        convert(folder)
