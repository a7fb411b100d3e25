"""Families that only Ollama converts: the text model of its file gives the logits of transformers."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from compat.test_library import created, side, widened  # noqa: F401
from ollama_native import Model
from tests.families import compare
from tests.families.makers.others import MISTRAL
from tests.families.makers.parts import add_sentencepiece_model, use_older_keys
from tests.families.oracle import Oracle
from tests.formats import vocabularies
from tests.formats.checkpoints import VOCAB_SIZE, edit_json
from tests.formats.reference import DECODER, WINDOW, saved
from tests.library import sighted


def _saved(folder, style, model_class, settings):
    vocabularies.byte_level(folder, style)
    return saved(folder, model_class, settings, dtype=torch.bfloat16)


def ministral3(folder):
    yarn = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 16.0, "original_max_position_embeddings": 16}
    yarn |= {"mscale": 1.0, "mscale_all_dim": 1.0, "beta_fast": 32.0, "beta_slow": 1.0, "llama_4_scaling_beta": 0.1}
    return _saved(folder, "tekken", transformers.Ministral3ForCausalLM, MISTRAL | {"rope_parameters": yarn})


def olmo3(folder):
    model = _saved(
        folder, "llama3", transformers.Olmo3ForCausalLM, DECODER | {"num_hidden_layers": 4, "sliding_window": WINDOW}
    )
    edit_json(folder / "config.json", rope_theta=5e5, rope_parameters=None)
    return model


def lfm2(folder):
    layers = {"layer_types": ["conv", "full_attention", "conv"], "num_hidden_layers": 3, "block_multiple_of": 32}
    model = _saved(folder, "llama3", transformers.Lfm2ForCausalLM, DECODER | layers)
    use_older_keys(folder)
    return model


def nemotron_h(folder):
    settings = {"layers_block_type": ["mamba", "moe", "attention", "moe"], "head_dim": 16, "ssm_state_size": 32}
    settings |= {"mamba_num_heads": 4, "mamba_head_dim": 32, "n_groups": 2, "n_routed_experts": 4}
    settings |= {"moe_intermediate_size": 32, "moe_shared_expert_intermediate_size": 96, "moe_latent_size": 32}
    model = _saved(folder, "tekken", transformers.NemotronHForCausalLM, DECODER | settings | {"num_hidden_layers": 4})
    edit_json(folder / "config.json", hybrid_override_pattern="ME*E", num_hidden_layers=4, time_step_limit=None)
    return model


def _calm(name, parameter):
    """Thirty random layers would multiply any rounding."""
    if name.endswith(("q_norm.weight", "_coefs.weight")) or ".post_" in name:
        parameter /= 16


def gemma3n(folder):
    """As published: the text model within a larger one, and with tokens for images that have no rows per layer."""
    tokenizer = vocabularies.gemma_style(folder)
    add_sentencepiece_model(folder, tokenizer, VOCAB_SIZE)
    edit_json(folder / "tokenizer_config.json", add_bos_token=True)
    settings = {"num_hidden_layers": 30, "num_kv_shared_layers": 10, "sliding_window": WINDOW, "head_dim": 16}
    settings |= {"vocab_size_per_layer_input": VOCAB_SIZE}
    model = saved(folder, transformers.Gemma3nForCausalLM, DECODER | settings, dtype=torch.bfloat16, adjust=_calm)
    tensors = load_file(folder / "model.safetensors")
    tensors["model.embed_tokens.weight"] = torch.cat([tensors["model.embed_tokens.weight"], torch.ones(32, 64)])
    for layer in range(20, 30):  # They share a cache, and have no use for these.
        for part, shape in {"k_proj": (32, 64), "v_proj": (32, 64), "k_norm": (16,)}.items():
            tensors[f"model.layers.{layer}.self_attn.{part}.weight"] = torch.ones(shape)
    renamed = {name.replace("model.", "model.language_model.", 1): each for name, each in tensors.items()}
    save_file(renamed, folder / "model.safetensors")
    text = json.loads((folder / "config.json").read_text()) | {"rope_theta": 1e6, "rope_local_base_freq": 1e4}
    text["intermediate_size"] = DECODER["intermediate_size"]
    config = {"architectures": ["Gemma3nForConditionalGeneration"], "model_type": "gemma3n", "text_config": text}
    (folder / "config.json").write_text(json.dumps(config))
    return model


def laguna(folder):
    settings = {"head_dim": 32, "sliding_window": WINDOW, "layer_types": ["full_attention", "sliding_attention"]}
    settings |= {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 32}
    return _saved(folder, "qwen2", transformers.LagunaForCausalLM, DECODER | settings)


MAKERS = {make.__name__: make for make in (ministral3, olmo3, lfm2, nemotron_h, gemma3n, laguna)}


@pytest.mark.parametrize("name", [*MAKERS, *sighted.FAMILIES])
def test_its_file_gives_the_logits_of_transformers(name, created, tmp_path, record_property):  # noqa: F811
    if name in MAKERS:
        oracle = Oracle(tmp_path / name, MAKERS[name](tmp_path / name))
    else:
        oracle = Oracle(sighted.checkpoint(name), sighted.made(name).model)
    path = widened(created(name, oracle.folder), tmp_path / "wide.gguf")
    record_property("error", compare.assert_same_logits(path, oracle))
    with Model(path, num_thread=1) as model:
        # Laguna's own pattern, which the tiny vocabulary lacks, splits at line breaks first.
        for text in (text for text in vocabularies.TEXTS if name != "laguna" or "\n" not in text):
            assert model.tokenize(text) == oracle.tokens(text)
            assert model.detokenize(oracle.tokens(text)).removeprefix("<s>") == text
