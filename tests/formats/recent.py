"""Tiny checkpoints of the families with recurrent layers, attention sinks or latent attention."""

import shutil

import numpy as np
import torch
import transformers
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from tests.formats import vocabularies
from tests.formats.checkpoints import edit_json, edit_tensors
from tests.formats.reference import DECODER, WINDOW, saved

_HYBRID = DECODER | {
    "head_dim": 64,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
_ROUTED = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
_EXPERTS = _ROUTED | {"num_experts": 4, "shared_expert_intermediate_size": 160}
_THREE_AXES = {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [3, 3, 2]}}
_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "num_position_embeddings": 4}
_YARN = {"rope_type": "yarn", "rope_theta": 150000.0, "factor": 32.0, "original_max_position_embeddings": 4096}


def _long_memory(name, parameter):
    """The usual start forgets the state within a token or two."""
    if name.endswith("A_log"):
        parameter.uniform_(-4, -1)


def qwen3_next(folder):
    vocabularies.byte_level(folder)
    settings = _HYBRID | _EXPERTS | {"num_hidden_layers": 4, "layer_types": None}
    model = saved(folder, transformers.Qwen3NextForCausalLM, settings, adjust=_long_memory)
    # As published: only the interval tells the layers apart, and the rotated share is outside the rope settings.
    edit_json(folder / "config.json", layer_types=None, full_attention_interval=4, rope_parameters=None)
    edit_tensors(folder, {"mtp.fc.weight": np.ones(2)})
    return model


def qwen3_5(folder):
    vocabularies.byte_level(folder, "qwen35")
    settings = _HYBRID | _THREE_AXES | {"tie_word_embeddings": True}
    return saved(folder, transformers.Qwen3_5ForCausalLM, settings, adjust=_long_memory, dtype=torch.bfloat16)


def qwen3_5_moe(folder):
    """As published: with a vision tower, and with each layer's experts in two tensors."""
    vocabularies.byte_level(folder, "qwen35")
    text = {key: value for key, value in (_HYBRID | _EXPERTS | _THREE_AXES).items() if key != "intermediate_size"}
    settings = {"text_config": text, "vision_config": _VISION | {"out_hidden_size": 64}}
    model_class = transformers.Qwen3_5MoeForConditionalGeneration
    model = saved(folder, model_class, settings, adjust=_long_memory, save_original_format=False)
    edit_tensors(folder, {"mtp.layers.0.mlp.experts.0.up_proj.weight": np.ones(2)})
    return model


def glm(folder):
    vocabularies.byte_level(folder, "llama3")
    latent = {"q_lora_rank": 96, "kv_lora_rank": 64, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 24}
    settings = DECODER | _ROUTED | latent | {"num_key_value_heads": 4, "n_routed_experts": 4, "n_shared_experts": 2}
    model = saved(folder, transformers.Glm4MoeLiteForCausalLM, settings)
    bias = model.model.layers[1].mlp.gate.e_score_correction_bias.normal_(0, 0.2).numpy()
    extra = {"model.layers.1.mlp.gate.e_score_correction_bias": bias, "model.layers.2.eh_proj.weight": np.ones(2)}
    edit_tensors(folder, extra)
    edit_json(folder / "config.json", num_nextn_predict_layers=1, mlp_layer_types=None, first_k_dense_replace=1)
    return model


def gpt_oss(folder, *, adjust=None, **yarn):
    vocabularies.byte_level(folder, "o200k")
    settings = {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": WINDOW, "head_dim": 32}
    settings |= {"max_position_embeddings": 131072, "rope_parameters": _YARN | {"truncate": True} | yarn}

    def prepare(name, parameter):
        if name.endswith("sinks"):
            parameter.normal_(2, 1)
        elif name.endswith("gate_up_proj_bias"):
            parameter[:, :4] = 7  # The activation clamps there.
        elif name.endswith(("q_proj.weight", "k_proj.weight")):
            parameter /= 1.35  # YaRN scales both by as much.
        if adjust:
            adjust(name, parameter)

    return saved(folder, transformers.GptOssForCausalLM, DECODER | settings, adjust=prepare)


def gpt_oss_in_mxfp4(folder, unpacked_folder):
    """The same model twice: as published, and with the experts as transformers unpacks them."""
    packed = {}

    def pack(name, parameter):
        if name.endswith("_proj"):
            experts, columns, rows = parameter.shape
            blocks = torch.randint(256, (experts, rows, columns // 32, 16)).byte()
            scales = torch.randint(121, 124, blocks.shape[:-1]).byte()
            packed.update({name: None, f"{name}_blocks": blocks.numpy(), f"{name}_scales": scales.numpy()})
            parameter.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))

    model = gpt_oss(unpacked_folder, adjust=pack)
    shutil.copytree(unpacked_folder, folder)
    edit_tensors(folder, packed)
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    return model
