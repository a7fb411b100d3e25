import json
import subprocess
import sys
import tracemalloc

import gguf
import ml_dtypes
import numpy as np
import pytest

from ollama_native.errors import ModelFileError
from ollama_native.formats import convert as conversion
from ollama_native.formats import encoding, ggml_types
from ollama_native.formats.gguf_file import read_header
from tests.formats import vocabularies
from tests.formats.checkpoints import VOCAB_SIZE, add_pooling, convert, edit_json, edit_tensors, tiny_llama
from tests.formats.ggufs import tensors_of


@pytest.fixture
def folder(tmp_path):
    return tiny_llama(tmp_path / "tiny")


def metadata(folder):
    return {key.removeprefix("tokenizer.ggml."): value for key, value in read_header(convert(folder)).metadata.items()}


@pytest.mark.parametrize("type_name", ggml_types.ONE_PASS_TYPES)
def test_encoding_is_bit_for_bit_the_reference(type_name):
    rows = np.random.default_rng(0).normal(size=(64, 96)).astype(np.float32)
    rows[0] = 0
    rows[1, :32] = [127, np.nextafter(np.float32(0.5), np.float32(0)), *np.arange(-15, 15) + 0.5]
    rows[2] *= 1e-6
    assert encoding.encode(rows, type_name) == gguf.quantize(rows, gguf.GGMLQuantizationType[type_name]).tobytes()


def test_norms_stay_f32_and_rows_that_do_not_fill_blocks_fall_back_to_f16(tmp_path):
    header = read_header(convert(tiny_llama(tmp_path / "tiny", hidden=100), "Q8_0"))
    types = {tensor.name: tensor.type.name for tensor in header.tensors}
    assert [types[f"blk.0.{name}.weight"] for name in ("ffn_norm", "ffn_up", "ffn_down")] == ["F32", "Q8_0", "F16"]
    assert header.file_type == "Q8_0"


@pytest.mark.parametrize(("dtype", "name"), [(np.float32, "F32"), (np.float16, "F16"), (ml_dtypes.bfloat16, "BF16")])
def test_each_precision_is_kept_without_loss(tmp_path, dtype, name):
    kept = convert(tiny_llama(tmp_path / "tiny", dtype=dtype), None)
    table = np.random.default_rng(0).normal(0, 0.1, (VOCAB_SIZE, 64)).astype(dtype)
    assert read_header(kept).file_type == name
    assert tensors_of(kept)["token_embd.weight"] == table.tobytes()


def test_shards_and_slices_do_not_change_the_result(tmp_path, folder, monkeypatch):
    whole = tensors_of(convert(folder, "Q8_0"))
    monkeypatch.setattr(conversion, "_SLICE_VALUES", 200)
    assert tensors_of(convert(tiny_llama(tmp_path / "sharded", shards=3), "Q8_0")) == whole


def test_memory_does_not_grow_with_the_size_of_a_tensor(tmp_path):
    folder = tiny_llama(tmp_path / "wide", hidden=65536, dtype=np.float16)  # 16 MB a tensor, as floats.
    tracemalloc.start()
    try:
        convert(folder, "Q8_0")
        assert tracemalloc.get_traced_memory()[1] < 4e6
    finally:
        tracemalloc.stop()


def test_converting_imports_no_torch(folder):
    script = (
        "import sys\n"
        "from ollama_native.store import locating, store\n"
        "assert not {'numpy', 'httpx', 'huggingface_hub'} & set(sys.modules)\n"
        "locating.locate(sys.argv[1], store.Store(sys.argv[1] + '-store'))\n"
        "assert not {'torch', 'transformers', 'tokenizers'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_all_tokens_that_end_a_reply_are_carried_over(folder):
    edit_json(folder / "generation_config.json", eos_token_id=[7, 2, 8, 9])
    found = metadata(folder)
    assert [found[f"{role}_token_id"] for role in ("eos", "eot", "eom")] == [2, 7, 8]
    assert found["eos_token_ids"] == [2, 7, 8, 9]


def test_the_tokenizers_own_wrapping_decides_what_is_added(folder):
    assert (metadata(folder)["add_bos_token"], metadata(folder)["add_eos_token"]) == (False, False)
    edit_json(folder / "tokenizer_config.json", add_bos_token=True)
    assert metadata(folder)["add_bos_token"]
    vocabularies.byte_level(folder, wrap="$A <unk>")
    found = metadata(folder)
    assert (found["add_bos_token"], found["add_eos_token"]) == (False, True)
    assert (found["eos_token_id"], found["eot_token_id"]) == (0, 2)


def test_added_tokens_and_spare_rows_get_their_types(folder):
    found = metadata(folder)
    types = dict(zip(found["tokens"], map(gguf.TokenType, found["token_type"]), strict=True))
    assert len(types) == VOCAB_SIZE
    names = [types[token].name for token in ("a", "</s>", "<think>", found["tokens"][-1])]
    assert names == ["NORMAL", "CONTROL", "USER_DEFINED", "UNUSED"]


def test_chat_templates_are_found_wherever_transformers_puts_them(folder):
    assert metadata(folder)["tokenizer.chat_template"] == vocabularies.TEMPLATE
    named = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]
    edit_json(folder / "tokenizer_config.json", chat_template=named)
    (folder / "chat_template.jinja").write_text("newer")
    found = metadata(folder)
    assert (found["tokenizer.chat_template"], found["tokenizer.chat_template.tool_use"]) == ("newer", "tools")


def test_both_layouts_of_rope_settings_convert_alike(tmp_path, folder):
    edit_json(folder / "config.json", rope_theta=5000, rope_scaling={"type": "linear", "factor": 2})
    newer = tiny_llama(tmp_path / "new" / "tiny")
    edit_json(newer / "config.json", rope_parameters={"rope_type": "linear", "factor": 2, "rope_theta": 5000})
    rope = [{key: value for key, value in metadata(f).items() if ".rope." in key} for f in (folder, newer)]
    assert rope[0] == rope[1]
    assert (rope[0]["llama.rope.freq_base"], rope[0]["llama.rope.scaling.factor"]) == (5000, 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["ZebraForCausalLM"]}, 'unknown architecture "ZebraForCausalLM".*LlamaForCausalLM'),
        ({"quantization_config": {"bits": 4}}, "already quantised"),
        ({"hidden_size": None}, "hidden_size in config.json must be a positive integer"),
        ({"hidden_act": "relu"}, "hidden_act 'relu'"),
        ({"rope_scaling": {"type": "longrope"}}, '"longrope" is not supported'),
        ({"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}}, "beta_fast 8"),
        ({"rope_scaling": "linear"}, "malformed"),
        ({"intermediate_size": 128}, r"has shape \(96, 64\), but config.json implies \(128, 64\)"),
        ({"num_hidden_layers": 2}, "incomplete: tensor layers.1.* is missing"),
        ({"tie_word_embeddings": False}, "lm_head.weight is missing"),
        ({"vocab_size": 300}, "its weights only 300 tokens"),
        ({"vocab_size": 5_000_000}, "vocab_size in config.json is 5,000,000"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(folder, changes, message):
    edit_json(folder / "config.json", **changes)
    with pytest.raises(ModelFileError, match=message):
        convert(folder)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("model.extra.weight", np.zeros(4, np.float32), "extra.weight has no place"),
        ("model.norm.weight", np.zeros(64, np.int8), "norm.weight is I8"),
        ("model.embed_tokens.weight", np.full((VOCAB_SIZE, 64), 1e6, np.float32), "F16 cannot hold"),
    ],
)
def test_a_tensor_that_would_be_lost_or_mangled_is_refused(folder, name, value, message):
    edit_tensors(folder, {name: value})
    with pytest.raises(ModelFileError, match=message):
        convert(folder, "F16")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
@pytest.mark.parametrize("fraction", [0, 0.001, 0.5, 0.999])
def test_a_cut_file_is_called_incomplete(folder, name, fraction):
    whole = (folder / name).read_bytes()
    (folder / name).write_bytes(whole[: int(len(whole) * fraction)])
    with pytest.raises(ModelFileError, match=f"{name} is incomplete"):
        convert(folder)


@pytest.mark.parametrize("name", ["model-00002-of-00002.safetensors", "config.json", "tokenizer.json"])
def test_a_missing_file_is_named(tmp_path, name):
    folder = tiny_llama(tmp_path / "tiny", shards=2)
    (folder / name).unlink()
    with pytest.raises(ModelFileError, match=name):
        convert(folder)


def test_a_tokenizer_that_llama_cpp_would_apply_differently_is_refused(folder):
    edit_json(folder / "tokenizer.json", normalizer={"type": "Lowercase"})
    with pytest.raises(ModelFileError, match="Lowercase normalizer is not supported"):
        convert(folder)
    vocabularies.byte_level(folder, "unheard-of")
    with pytest.raises(ModelFileError, match="splits text in an unknown way"):
        convert(folder)
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"type": "Unigram"}}))
    with pytest.raises(ModelFileError, match="Unigram tokenizer is not supported"):
        convert(folder)


@pytest.mark.parametrize(
    ("config", "modules", "message"),
    [({"pooling_mode_max_tokens": True}, [], "max_tokens"), ({"pooling_mode": "mean"}, ["Dense"], "module Dense")],
)
def test_an_embedding_head_that_would_be_dropped_is_refused(folder, config, modules, message):
    add_pooling(folder, config, *modules)
    with pytest.raises(ModelFileError, match=message):
        convert(folder)
