"""A text model in Ollama's layout gives exactly the logits of our own conversion."""

import numpy as np
import pytest
import transformers

from ollama_native import Model, ModelFileError
from ollama_native.formats.gguf_file import read_header
from ollama_native.formats.library.text import translate
from ollama_native.formats.safetensors_file import DTYPES, read_tensors
from ollama_native.native import core
from tests.families import tiny
from tests.families.makers.others import MISTRAL
from tests.formats import vocabularies
from tests.formats.checkpoints import convert
from tests.formats.reference import errors, saved, tolerance
from tests.library.layouts import LAYOUTS, Blob, blob, checkpoint, first_gpt_oss, ours
from tests.library.replies import PROMPT, logits

HEADS = "attention.head_count_kv"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    return tmp_path / "blob.gguf"


def side_files(path):
    return list(path.parent.glob("store/**/*.gguf"))


@pytest.mark.parametrize("name", sorted(LAYOUTS.keys() - {"embedding_gemma"}))
def test_a_family_runs_from_its_untouched_file(name, path):
    before = blob(name).write(path).read_bytes()
    with pytest.raises(RuntimeError):
        core.Model([path], dry_run=True)
    assert np.array_equal(logits(path), logits(ours(name)))
    assert path.read_bytes() == before
    assert not side_files(path)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_file_for_llama_cpp_is_left_alone(name):
    assert not translate([read_header(ours(name))]).is_translated


def test_embedding_gemma_gives_the_same_vectors(path):
    with Model(blob("embedding_gemma").write(path)) as model, Model(ours("embedding_gemma")) as expected:
        assert np.array_equal(model.embed(["a", PROMPT]), expected.embed(["a", PROMPT]))


def test_gemma_3_gets_its_added_tokens_back(path):
    text = "<start_of_image>a<b>界\n\n<end_of_image>   a\n\n\n<end_of_turn>"
    with Model(blob("gemma3").write(path)) as model:
        assert model.tokenize(text) == tiny.oracle("gemma3").tokens(text)


def test_blank_keys_of_rope_scaling_count_for_nothing(path):
    made = Blob.read(ours("mistral"))
    made.architecture = "mistral3"
    made.keys |= {f"rope.scaling.{key}": 0.0 for key in ("beta_fast", "beta_slow", "factor")}
    made.keys["rope.scaling.type"] = ""
    assert np.array_equal(logits(made.write(path)), logits(ours("mistral")))


def test_the_first_gemma_3_is_not_capped_as_its_file_says(path):
    old = blob("gemma3_text")
    old.keys |= {"rope.global.freq_base": old.keys.pop("rope.freq_base"), "final_logit_softcapping": 30.0}
    del old.keys["attention.sliding_window_pattern"]
    assert np.array_equal(logits(old.write(path)), logits(ours("gemma3_text")))


def test_the_first_gpt_oss_has_only_its_experts_rewritten_and_only_once(path):
    first, now = first_gpt_oss(path)
    assert errors(logits(first), logits(now)).max() < tolerance(2)
    (side,) = side_files(path)
    written, expected = side.stat(), Blob.read(now).tensors
    rewritten = Blob.read(side).tensors
    assert rewritten.keys() == {name for name in expected if "_exps" in name}
    assert all(np.array_equal(values, expected[name]) for name, values in rewritten.items())
    logits(first)
    assert side.stat().st_mtime_ns == written.st_mtime_ns


def test_small_tensors_that_are_not_f32_are_widened(path):
    narrow, wide = blob("qwen3_5"), blob("qwen3_5")
    for name in "blk.0.ssm_conv1d.weight", "blk.2.ssm_dt", "output_norm.weight":
        narrow.tensors[name] = narrow.tensors[name].astype(DTYPES["BF16"])
        wide.tensors[name] = narrow.tensors[name].astype(np.float32)
    assert np.array_equal(logits(narrow.write(path)), logits(wide.write(path.with_name("wide"))))


def test_the_first_glm_runs_with_its_keys_and_values_in_one_matrix(path):
    old, stored = blob("glm4_moe_lite"), read_tensors(checkpoint("glm4_moe_lite") / "model.safetensors")
    del old.keys["attention.key_length_mla"], old.keys["attention.value_length_mla"]
    for layer in range(2):
        del old.tensors[f"blk.{layer}.attn_k_b.weight"], old.tensors[f"blk.{layer}.attn_v_b.weight"]
        whole = stored[f"model.layers.{layer}.self_attn.kv_b_proj.weight"]
        old.tensors[f"blk.{layer}.attn_kv_b.weight"] = whole.rows(0, whole.shape[0])
    # Each is within the tolerance of transformers, and they round different things.
    assert errors(logits(old.write(path)), logits(ours("glm4_moe_lite"))).max() < 2**0.5 * tolerance(2)


def test_mistral_3_keeps_its_yarn_and_query_scaling(path):
    vocabularies.byte_level(folder := path.with_name("mistral"), "tekken")
    yarn = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 16.0, "original_max_position_embeddings": 16}
    yarn |= {"mscale": 1.0, "mscale_all_dim": 1.0, "beta_fast": 32.0, "beta_slow": 1.0, "llama_4_scaling_beta": 0.1}
    saved(folder, transformers.Ministral3ForCausalLM, MISTRAL | {"rope_parameters": yarn})
    made = Blob.read(expected := convert(folder))
    del made.keys["rope.scaling.attn_factor"], made.keys["attention.temperature_scale"]
    made.keys |= {f"rope.scaling.{key}": yarn[key] for key in ("mscale", "mscale_all_dim", "beta_fast", "beta_slow")}
    made.keys |= {"rope.scaling_beta": 0.1, "tokenizer.ggml.pre": "default"}
    made.add_tower()
    # The two files state the scale of attention in different ways, so its last bit may differ.
    assert errors(logits(made.write(path)), logits(expected)).max() < tolerance(2)


@pytest.mark.parametrize(
    "keys",
    [
        {HEADS: [0, 0, 0, 2], "full_attention_interval": 2},
        {HEADS: 2, "full_attention_interval": 4},
        {HEADS: [2, 2, 2, 2], "full_attention_interval": 0},
        {HEADS: 2},
    ],
    ids=["head counts come first", "interval", "head counts that tell nothing", "usual interval"],
)
@pytest.mark.parametrize("time_step", ["ssm_dt", "ssm_dt.bias"])
def test_recurrent_layers_are_inferred(keys, time_step, path):
    made = blob("qwen3_next")
    del made.keys["full_attention_interval"], made.tensors["mtp.fc.weight"]
    made.architecture, made.keys = "qwen3next", made.keys | keys | {"tokenizer.ggml.pre": "qwen2"}
    made.rename("ssm_dt", time_step)
    assert np.array_equal(logits(made.write(path)), logits(ours("qwen3_next")))


def test_an_interval_other_than_the_usual_is_followed(path):
    made = blob("qwen3_5")
    made.keys |= {HEADS: 2, "full_attention_interval": 2}
    assert np.array_equal(logits(made.write(path)), logits(ours("qwen3_5")))


@pytest.mark.parametrize("tensor", ["ssm_dt", "attn_qkv.weight", "attn_gate.weight", "ssm_alpha.weight", "ssm_a"])
def test_a_missing_tensor_is_named_with_its_layer(tensor, path):
    made = blob("qwen3_5")
    del made.tensors[f"blk.2.{tensor}"]
    with pytest.raises(ModelFileError, match=rf"lacks the tensor blk\.2\.{tensor}(\.bias)?, which layer 2 needs"):
        Model(made.write(path))


@pytest.mark.parametrize(
    ("name", "tensor"),
    [("gpt_oss_mxfp4", "attn_q.bias"), ("qwen2_5_vl", "attn_v.bias"), ("glm4_moe_lite", "exp_probs_b.bias")],
)
def test_a_bias_that_llama_cpp_would_run_without_is_missed(name, tensor, path):
    made = blob(name)
    del made.tensors[f"blk.1.{tensor}"]
    with pytest.raises(ModelFileError, match=f"lacks the tensor blk.1.{tensor}, which layer 1 needs"):
        Model(made.write(path))


def test_a_tensor_that_llama_cpp_takes_for_optional_is_missed_in_its_own_files_too(path):
    made = Blob.read(ours("qwen3_5"))
    del made.tensors["blk.0.attn_gate.weight"]
    with pytest.raises(ModelFileError, match=r"blk\.0\.attn_gate\.weight, which layer 0 needs"):
        Model(made.write(path))


@pytest.mark.parametrize(
    ("name", "keys", "words"),
    [
        ("qwen3_5", {HEADS: [0, 2]}, "the kind of only 2 of its 3 layers"),
        ("qwen3_5", {HEADS: [0, 0, 0]}, "no layer an attention head"),
        ("qwen3_5", {HEADS: [2, 0, 0]}, "blk.1.attn_qkv.weight, which layer 1 needs"),
        ("qwen3_5", {HEADS: ["none"]}, "head_count_kv in its metadata is not a list of counts"),
        ("qwen3_5", {"block_count": 2**31}, "claims 2,147,483,648 layers"),
        ("qwen3_5", {"ssm.v_head_reordered": False}, "value heads are in the checkpoint's order"),
        ("qwen2_5_vl", {"rope.mrope_section": 16}, "qwen2vl.rope.mrope_section in its metadata is not a list"),
        ("gemma3", {"context_length": "long"}, "no count for gemma3.context_length"),
        ("gemma3", {"tokenizer.ggml.token_type": [1]}, "does not give a type for each token"),
        ("gemma3", {"block_count": 7}, "blk.6.attn_norm.weight"),
        ("glm4_moe_lite", {"attention.kv_lora_rank": 2**32 - 1}, "key_length would be"),
    ],
)
def test_damaged_metadata_is_refused_in_words(name, keys, words, path):
    made = blob(name)
    made.keys |= keys
    with pytest.raises(ModelFileError, match=words):
        Model(made.write(path))
