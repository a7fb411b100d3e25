"""What tiny checkpoints cannot show: the sizes of published models, and trained weights against transformers."""

import json
import os
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.convert import Converter
from ollama_native.native import core
from ollama_native.store.locating import locate
from ollama_native.store.store import Store
from tests.families.compare import TEXT_CASES, Comparison, assert_same_logits
from tests.families.makers.parts import add_special
from tests.families.oracle import Oracle, picture
from tests.formats import vocabularies
from tests.formats.checkpoints import edit_json
from tests.models import VISION_MODEL


def sizes(width, hidden, layers, heads, kv_heads, **more):
    names = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"
    return dict(zip(names, (width, hidden, layers, heads, kv_heads), strict=True)) | more


def seeing(text, tower, **more):
    return {"text_config": text, "vision_config": tower, **more}


def experts(count, used, hidden):
    return {"num_experts": count, "num_experts_per_tok": used, "moe_intermediate_size": hidden, "head_dim": 128}


SIGLIP = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
SIGLIP |= {"patch_size": 14}
GEMMA_TOWER = SIGLIP | {"image_size": 896, "vision_use_head": False}
QWEN3_30B = sizes(2048, 6144, 48, 32, 4, **experts(128, 8, 768))
QWEN_SMALL_TOWER = {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "out_hidden_size": 2048}

# The class, and what differs from its defaults.
PUBLISHED = {
    "Gemma 3 1B": ("Gemma3ForCausalLM", sizes(1152, 6912, 26, 4, 1, vocab_size=262_144, sliding_window=512)),
    "Gemma 3 27B": (
        "Gemma3ForConditionalGeneration",
        seeing(sizes(5376, 21504, 62, 32, 16, head_dim=128, query_pre_attn_scalar=168), GEMMA_TOWER),
    ),
    "SmolVLM2 2.2B": (
        "SmolVLMForConditionalGeneration",
        seeing(sizes(2048, 8192, 24, 32, 32, vocab_size=49_280), SIGLIP | {"image_size": 384}, scale_factor=3),
    ),
    "Qwen2.5-VL 7B": (
        "Qwen2_5_VLForConditionalGeneration",
        seeing(sizes(3584, 18944, 28, 28, 4), {"hidden_size": 1280}),
    ),
    "Qwen3-VL 2B": (
        "Qwen3VLForConditionalGeneration",
        seeing(sizes(2048, 6144, 28, 16, 8), QWEN_SMALL_TOWER | {"deepstack_visual_indexes": [5, 11, 17]}),
    ),
    "Qwen3-VL 30B": ("Qwen3VLMoeForConditionalGeneration", seeing(QWEN3_30B, {"out_hidden_size": 2048})),
    "Qwen3 30B": ("Qwen3MoeForCausalLM", QWEN3_30B | {"norm_topk_prob": True}),
    "Qwen3-Next 80B": ("Qwen3NextForCausalLM", {}),
    "Qwen3.5 9B": ("Qwen3_5ForConditionalGeneration", seeing({}, {"out_hidden_size": 4096})),
    "Qwen3.5 35B": ("Qwen3_5MoeForConditionalGeneration", seeing({}, {"out_hidden_size": 2048})),
    "gpt-oss 120B": ("GptOssForCausalLM", {}),
    "GLM-4.7 Flash": ("Glm4MoeLiteForCausalLM", {}),
    "Mistral Small 3.1": ("Mistral3ForConditionalGeneration", {}),
    "Ministral 3 8B": ("Ministral3ForCausalLM", {}),
}


def write_hollow(path, start, size):
    """The rest is a hole, which takes no room."""
    path.write_bytes(start)
    os.truncate(path, size)
    return path


def hollow_checkpoint(folder, model_class, settings):
    with torch.device("meta"):
        model = model_class(model_class.config_class(architectures=[model_class.__name__], **settings))
    model.config.save_pretrained(folder)
    entries, size = {}, 0
    for name, tensor in model.state_dict().items():
        offsets = [size, size := size + 2 * tensor.numel()]
        entries[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": offsets}
    header = json.dumps(entries).encode()
    start = len(header).to_bytes(8, "little") + header
    return write_hollow(folder / "model.safetensors", start, len(start) + size)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_checkpoint_of_published_size_converts_to_files_that_llama_cpp_accepts(name, tmp_path):
    class_name, settings = PUBLISHED[name]
    add_special(tmp_path, vocabularies.byte_level(tmp_path), ["[IMG_BREAK]"])
    if "SmolVLM" in name:
        edit_json(tmp_path / "preprocessor_config.json", max_image_size={"longest_edge": 384})
    shards = [hollow_checkpoint(tmp_path, getattr(transformers, class_name), settings)]
    converter = Converter(Checkpoint.in_folder(tmp_path))
    text, tower = converter.convert(shards, "Q8_0"), converter.projector(shards)
    assert (converter.warnings, tower is not None) == ([], "Conditional" in class_name)
    outline = core.Model([write_hollow(tmp_path / "text.gguf", next(text.chunks), text.size)], dry_run=True)
    assert core.Context(outline, n_ctx=512, n_batch=512, n_seq=1, n_outputs=1, threads=1).memory()
    if tower:
        path = write_hollow(tmp_path / "tower.gguf", next(tower.chunks), tower.size)
        assert core.measure_projector(path).most_rows > 0


def trained(repository, auto_class, store):
    folder = Path(snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"], ignore_patterns="*/*"))
    return locate(f"{folder}:F32", Store(store)), Oracle(
        folder, auto_class.from_pretrained(folder, dtype=torch.float32)
    )


def test_distilgpt2_gives_the_logits_of_transformers(tmp_path, record_property):
    spec, oracle = trained("distilbert/distilgpt2", transformers.AutoModelForCausalLM, tmp_path)
    record_property("error", assert_same_logits(spec, oracle, TEXT_CASES))


def test_smolvlm_gives_the_logits_of_transformers(tmp_path, record_property):
    spec, oracle = trained(VISION_MODEL.removeprefix("hf.co/"), transformers.AutoModelForImageTextToText, tmp_path)
    with Comparison(spec, oracle, num_ctx=1024) as model:
        model.check(model.request("<|im_start|>User:[img-0]What is this?", [picture(0, 800, 150)]))
    record_property("error", model.worst)
