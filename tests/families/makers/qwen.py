"""Qwen's families: with experts, with recurrent layers and with vision."""

import json
import re

import numpy as np
import torch
import transformers

from tests.families.makers.parts import (
    ROUTING_CHANNELS,
    add_special,
    keep_scale,
    store_as_published,
    template,
    use_older_keys,
)
from tests.formats import vocabularies
from tests.formats.checkpoints import edit_json, edit_tensors
from tests.formats.reference import DECODER, saved

FEWEST_ROWS, MOST_ROWS = 8, 64
"""Of an image. Others are resized."""

_HYBRID = DECODER | {
    "head_dim": 64,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
_ROUTED = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_SHARED = _ROUTED | {"shared_expert_intermediate_size": 160}
_MERGER = re.compile(r"merger.*linear_fc2\.weight")
_TOWER = {"depth": 2, "hidden_size": 128, "intermediate_size": 96, "num_heads": 2, "out_hidden_size": 64}
_TEMPLATE = template(
    "<|im_start|>{{ message.role }}\n",
    "<|im_end|>",
    "<|im_start|>assistant\n",
    image="<|vision_start|><|image_pad|><|vision_end|>",
)
_MARKS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}


def _vocabulary(folder, style="qwen2"):
    """Returns the settings that name the tokens of an image."""
    names = [*_MARKS.values(), "<|im_start|>", "<|im_end|>"]
    ids = add_special(folder, vocabularies.byte_level(folder, style), names, chat_template=_TEMPLATE)
    return dict(zip(_MARKS, ids, strict=False))


def _three_axes(sections, **more):
    """The base is low, so that even the slowest frequency turns within a small image."""
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0, "mrope_section": sections, **more}}


def _hybrid(name, parameter):
    if name.endswith("A_log"):
        parameter.uniform_(-4, -1)  # The usual start forgets the state within a token or two.
    elif name.endswith("o_proj.weight"):
        parameter *= 3  # Attention is gated, and would count for little beside the recurrent layers.


def _steady_routes(name, parameter):
    if name.endswith("mlp.gate.weight"):
        parameter[:, ROUTING_CHANNELS:] = 0
        parameter *= 8
    elif name.removesuffix(".weight").endswith(("o_proj", "out_proj", "down_proj")) or _MERGER.search(name):
        parameter[..., :ROUTING_CHANNELS, :] = 0


def _each(*changes):
    return lambda name, parameter: [change(name, parameter) for change in changes]


def _with_vision(folder, model_class, text, tower, *changes, style="qwen2", tied=False, **saving):
    settings = {"text_config": text | {"tie_word_embeddings": tied}, "vision_config": _TOWER | tower}
    settings |= _vocabulary(folder, style) | {"tie_word_embeddings": tied}
    model = saved(folder, model_class, settings, adjust=_each(keep_scale, *changes), **saving)
    patch = model.config.vision_config.patch_size
    size = {"shortest_edge": FEWEST_ROWS * (2 * patch) ** 2, "longest_edge": MOST_ROWS * (2 * patch) ** 2}
    colours = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3} if patch == 16 else {}
    transformers.Qwen2VLImageProcessorPil(size=size, patch_size=patch, **colours).save_pretrained(folder)
    return model


def qwen3_moe(folder, settings=None, **saving):
    _vocabulary(folder)
    experts = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 96, "norm_topk_prob": True}
    settings = DECODER | experts | {"head_dim": 32} | (settings or {})
    model = saved(folder, transformers.Qwen3MoeForCausalLM, settings, adjust=_steady_routes, **saving)
    use_older_keys(folder)
    return model


def qwen3_next(folder):
    _vocabulary(folder)
    settings = _HYBRID | _SHARED | {"num_hidden_layers": 4, "layer_types": None}
    model = saved(folder, transformers.Qwen3NextForCausalLM, settings, adjust=_each(_hybrid, _steady_routes))
    use_older_keys(folder)
    # As published: only the interval tells the layers apart.
    edit_json(folder / "config.json", layer_types=None, full_attention_interval=4)
    edit_tensors(folder, {"mtp.fc.weight": np.ones(2, np.float32)})
    return model


def qwen3_5_text(folder):
    _vocabulary(folder, "qwen35")
    settings = _HYBRID | _three_axes([3, 3, 2]) | {"tie_word_embeddings": True}
    return saved(folder, transformers.Qwen3_5ForCausalLM, settings, adjust=_hybrid, dtype=torch.bfloat16)


def qwen3_5(folder):
    text = _HYBRID | _three_axes([3, 3, 2], mrope_interleaved=True)
    model_class = transformers.Qwen3_5ForConditionalGeneration
    return _with_vision(folder, model_class, text, {}, _hybrid, style="qwen35", tied=True, dtype=torch.bfloat16)


def qwen3_5_moe(folder):
    """As published: with each layer's experts in two tensors."""
    text = _HYBRID | _SHARED | _three_axes([3, 3, 2], mrope_interleaved=True)
    del text["intermediate_size"]
    model_class = transformers.Qwen3_5MoeForConditionalGeneration
    model = _with_vision(
        folder, model_class, text, {}, _hybrid, _steady_routes, style="qwen35", save_original_format=False
    )
    edit_tensors(folder, {"mtp.layers.0.mlp.experts.0.up_proj.weight": np.ones(2, np.float32)})
    return model


def qwen2_5_vl(folder):
    """As published: the text model's settings are at the top of config.json."""
    text = DECODER | {"num_attention_heads": 2, "num_key_value_heads": 1, "rms_norm_eps": 1e-6} | _three_axes([4, 6, 6])
    tower = {"hidden_size": 160, "fullatt_block_indexes": [1]}
    model = _with_vision(folder, transformers.Qwen2_5_VLForConditionalGeneration, text, tower, dtype=torch.bfloat16)
    use_older_keys(folder)
    config = json.loads((folder / "config.json").read_text())
    config = config.pop("text_config") | config | {"rope_scaling": {"type": "mrope", "mrope_section": [4, 6, 6]}}
    (folder / "config.json").write_text(json.dumps(config))
    pixels = json.loads((path := folder / "preprocessor_config.json").read_text())
    size = pixels.pop("size")
    path.write_text(json.dumps(pixels | {"min_pixels": size["shortest_edge"], "max_pixels": size["longest_edge"]}))
    return model


def qwen3_vl(folder):
    text = DECODER | {"head_dim": 32, "num_hidden_layers": 3} | _three_axes([6, 5, 5], mrope_interleaved=True)
    tower = {"depth": 3, "deepstack_visual_indexes": [0, 1]}
    model_class = transformers.Qwen3VLForConditionalGeneration
    model = _with_vision(folder, model_class, text, tower, tied=True, dtype=torch.bfloat16)
    use_older_keys(folder)
    return model


def qwen3_vl_moe(folder):
    text = DECODER | _ROUTED | {"head_dim": 32} | _three_axes([6, 5, 5], mrope_interleaved=True)
    tower = {"hidden_size": 288, "num_heads": 4, "deepstack_visual_indexes": [0]}
    text["moe_intermediate_size"] = 96  # So that no matrix of an expert is square, and hides which way it is stored.
    model_class = transformers.Qwen3VLMoeForConditionalGeneration
    model = _with_vision(folder, model_class, text, tower, _steady_routes, dtype=torch.bfloat16)
    store_as_published(folder, lambda name, tensor: (name, tensor.mT if ".experts." in name else tensor))
    use_older_keys(folder)
    return model
