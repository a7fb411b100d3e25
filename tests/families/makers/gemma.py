"""Gemma 3 and EmbeddingGemma."""

import json
import re

import numpy as np
import torch
import transformers
from safetensors.numpy import save_file

from tests.families.makers.parts import add_sentencepiece_model, keep_scale, store_as_published, template
from tests.formats import vocabularies
from tests.formats.checkpoints import VOCAB_SIZE, add_pooling, edit_json
from tests.formats.reference import DECODER, WINDOW, saved

GEMMA = DECODER | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": WINDOW}
SHORT = GEMMA | {"layer_types": ["sliding_attention", "full_attention"]}
IMAGE_ROWS = 16
"""No more than the window, as in the real models."""
_SIX_LAYERS = GEMMA | {"num_hidden_layers": 6}
_SIGLIP = {
    "model_type": "siglip_vision_model",
    "hidden_size": 288,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "image_size": 224,
    "patch_size": 14,
    "vision_use_head": False,
}
_TEMPLATE = template(
    "<start_of_turn>{{ 'model' if message.role == 'assistant' else message.role }}\n",
    "<end_of_turn>",
    "<start_of_turn>model\n",
    image="<start_of_image>",
    start="{{ bos_token }}",
)


def _vocabulary(folder, **wrapping):
    tokenizer = vocabularies.gemma_style(folder, **wrapping)
    edit_json(folder / "tokenizer_config.json", chat_template=_TEMPLATE, add_bos_token=True)
    add_sentencepiece_model(folder, tokenizer, VOCAB_SIZE)
    edit_json(folder / "added_tokens.json", **{"<image_soft_token>": VOCAB_SIZE})
    return tokenizer


def gemma3_text(folder):
    _vocabulary(folder)
    model = saved(folder, transformers.Gemma3ForCausalLM, _SIX_LAYERS, dtype=torch.bfloat16)
    ropes = {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "sliding_window_pattern": 6}
    config = {"architectures": ["Gemma3ForCausalLM"], "model_type": "gemma3_text", "rms_norm_eps": 1e-6}
    (folder / "config.json").write_text(json.dumps(config | _SIX_LAYERS | ropes))
    return model


def gemma3(folder):
    """With config.json as Google wrote it: in the older layout, and silent about defaults."""
    find = _vocabulary(folder).token_to_id
    settings = {
        "text_config": _SIX_LAYERS
        | {"vocab_size": VOCAB_SIZE + 32, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        "vision_config": _SIGLIP,
        "mm_tokens_per_image": IMAGE_ROWS,
        "boi_token_index": find("<start_of_image>"),
        "eoi_token_index": find("<end_of_image>"),
        "image_token_index": find("<image_soft_token>"),
    }
    model_class = transformers.Gemma3ForConditionalGeneration
    model = saved(folder, model_class, settings, dtype=torch.bfloat16, adjust=keep_scale)
    tower = re.compile(r"^vision_tower\.(?!vision_model)")
    store_as_published(folder, lambda name, tensor: (tower.sub("vision_tower.vision_model.", name), tensor))
    config = {"architectures": ["Gemma3ForConditionalGeneration"], "model_type": "gemma3"}
    (folder / "config.json").write_text(json.dumps(config | settings))
    transformers.Gemma3ImageProcessorPil(size={"height": 224, "width": 224}).save_pretrained(folder)
    edit_json(folder / "processor_config.json", image_seq_length=IMAGE_ROWS, processor_class="Gemma3Processor")
    return model


def embedding_gemma(folder):
    _vocabulary(folder, wrap="<s> $A </s>")
    model = saved(folder, transformers.Gemma3TextModel, SHORT | {"use_bidirectional_attention": True})
    add_pooling(folder, {"pooling_mode_mean_tokens": True}, "Dense", "Dense", "Normalize")
    for seed, (name, shape) in enumerate({"2_Dense": (128, 64), "3_Dense": (64, 128)}.items()):
        (folder / name).mkdir()
        sizes = {"out_features": shape[0], "in_features": shape[1]}
        identity = "torch.nn.modules.linear.Identity"
        edit_json(folder / name / "config.json", **sizes, bias=False, activation_function=identity)
        matrix = np.random.default_rng(seed).normal(0, 0.1, shape).astype(np.float32)
        save_file({"linear.weight": matrix}, folder / name / "model.safetensors")
    return model
