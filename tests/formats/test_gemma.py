"""Gemma 3 and EmbeddingGemma against transformers."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

from ollama_native import Model
from ollama_native.errors import ModelFileError
from ollama_native.formats.gguf_file import read_header
from tests.formats import vocabularies
from tests.formats.checkpoints import add_pooling, convert, edit_json
from tests.formats.reference import DECODER, WINDOW, assert_same_logits, errors, saved, tolerance

GEMMA = DECODER | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": WINDOW}
SHORT = GEMMA | {"layer_types": ["sliding_attention", "full_attention"]}
SIGLIP = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 28}
IDENTITY = "torch.nn.modules.linear.Identity"


def multimodal(folder):
    """With config.json as Google wrote it: in the older layout, and silent about defaults."""
    text = GEMMA | {"num_hidden_layers": 6, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    settings = {"text_config": text, "vision_config": SIGLIP | {"patch_size": 14}, "mm_tokens_per_image": 1}
    reference = saved(folder, transformers.Gemma3ForConditionalGeneration, settings, dtype=torch.bfloat16)
    config = {"architectures": ["Gemma3ForConditionalGeneration"], "model_type": "gemma3"}
    (folder / "config.json").write_text(json.dumps(config | settings))
    vocabularies.gemma_style(folder)
    return reference


def embedding_gemma(folder):
    settings = SHORT | {"use_bidirectional_attention": True}
    reference = saved(folder, transformers.Gemma3TextModel, settings)
    add_pooling(folder, {"pooling_mode_mean_tokens": True}, "Dense", "Dense", "Normalize")
    for seed, (name, shape) in enumerate({"2_Dense": (128, 64), "3_Dense": (64, 128)}.items()):
        (folder / name).mkdir()
        sizes = {"out_features": shape[0], "in_features": shape[1]}
        edit_json(folder / name / "config.json", **sizes, bias=False, activation_function=IDENTITY)
        matrix = np.random.default_rng(seed).normal(0, 0.1, shape).astype(np.float32)
        save_file({"linear.weight": matrix}, folder / name / "model.safetensors")
    return reference, vocabularies.gemma_style(folder, wrap="<s> $A </s>")


def test_gemma3_with_its_own_layers_ropes_and_soft_cap(tmp_path, record_property):
    ropes = {
        "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 5000.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    }
    folder, settings = tmp_path / "tiny", SHORT | {"rope_parameters": ropes, "final_logit_softcapping": 3.0}
    reference = saved(folder, transformers.Gemma3ForCausalLM, settings)
    vocabularies.gemma_style(folder)
    record_property("error", assert_same_logits(convert(folder), reference))


def test_the_text_tower_of_a_multimodal_gemma3(tmp_path, record_property):
    reference = multimodal(tmp_path / "tiny")
    path = convert(tmp_path / "tiny")
    assert read_header(path).metadata["tokenizer.ggml.eos_token_id"] == 2
    record_property("error", assert_same_logits(path, reference))


def test_embedding_gemma_gives_the_vectors_of_transformers(tmp_path, record_property):
    folder = tmp_path / "tiny"
    reference, tokenizer = embedding_gemma(folder)
    first, second = (load_file(folder / f"{n}_Dense/model.safetensors")["linear.weight"] for n in (2, 3))
    texts = ["a", *vocabularies.TEXTS, " ".join(vocabularies.TEXTS)]
    with torch.no_grad():
        states = [reference(torch.tensor([tokenizer.encode(text).ids])).last_hidden_state[0] for text in texts]
    assert len(states[-1]) > 2 * WINDOW
    expected = np.array([second @ first @ rows.mean(0).numpy() for rows in states])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    with Model(convert(folder), num_thread=1) as model:
        together, singly = model.embed(texts), [model.embed([text])[0] for text in texts]
    record_property("error", worst := float(errors([together, singly], expected).max()))
    assert worst < tolerance(2)
    with Model(folder, num_thread=1) as model:  # In BF16, which has three bits fewer than F16.
        assert errors(model.embed(texts), expected).max() < 8 * tolerance(2)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("config.json", {"query_pre_attn_scalar": 16}, "query_pre_attn_scalar 16"),
        ("config.json", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping 50"),
        ("config.json", {"rope_scaling": {"rope_type": "yarn", "factor": 2}}, '"yarn" is not supported'),
        ("config.json", {"layer_types": ["full_attention"]}, "has 1 of 2 layers"),
        ("config.json", {"use_bidirectional_attention": False}, "module Dense is not supported"),
        ("2_Dense/config.json", {"bias": True}, "2_Dense has a bias or an activation"),
        ("3_Dense/config.json", {"activation_function": "torch.nn.Tanh"}, "3_Dense has a bias or an activation"),
        ("3_Dense/config.json", {"out_features": 32}, "from and back to 64 values"),
        ("3_Dense/model.safetensors", None, "3_Dense/linear.weight is missing"),
    ],
)
def test_what_would_give_wrong_answers_is_refused(tmp_path, name, changes, message):
    embedding_gemma(folder := tmp_path / "tiny")
    if changes:
        edit_json(folder / name, **changes)
    else:
        (folder / name).unlink()
    with pytest.raises(ModelFileError, match=message):
        convert(folder)
