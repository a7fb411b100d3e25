"""GPT-2, Mistral, GLM-4.7 Flash and gpt-oss."""

import shutil

import numpy as np
import torch
import transformers
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from tests.families.makers.parts import ROUTING_CHANNELS, add_sentencepiece_model, use_older_keys
from tests.formats import vocabularies
from tests.formats.checkpoints import edit_json, edit_tensors
from tests.formats.reference import DECODER, WINDOW, saved

MISTRAL = DECODER | {"head_dim": 32, "sliding_window": None}
_YARN = {"rope_type": "yarn", "rope_theta": 150000.0, "factor": 32.0, "original_max_position_embeddings": 4096}


def gpt2(folder):
    vocabularies.byte_level(folder, "gpt2")
    return saved(folder, transformers.GPT2LMHeadModel, DECODER)


def mistral(folder):
    tokenizer = vocabularies.sentencepiece_style(folder)
    add_sentencepiece_model(folder, tokenizer, tokenizer.get_vocab_size())
    model = saved(folder, transformers.MistralForCausalLM, MISTRAL)
    use_older_keys(folder)
    return model


def glm4_moe_lite(folder):
    vocabularies.byte_level(folder, "llama3")
    routed = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
    latent = {"q_lora_rank": 96, "kv_lora_rank": 64, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 24}
    settings = DECODER | routed | latent | {"num_key_value_heads": 4, "n_routed_experts": 4, "n_shared_experts": 2}
    model = saved(folder, transformers.Glm4MoeLiteForCausalLM, settings)
    bias = model.model.layers[1].mlp.gate.e_score_correction_bias.normal_(0, 0.2).numpy()
    extra = {
        "model.layers.1.mlp.gate.e_score_correction_bias": bias,
        "model.layers.2.eh_proj.weight": np.ones(2, np.float32),
    }
    edit_tensors(folder, extra)
    use_older_keys(folder)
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

    model = saved(folder, transformers.GptOssForCausalLM, DECODER | settings, adjust=prepare)
    use_older_keys(folder)
    original = settings["rope_parameters"]["original_max_position_embeddings"]
    edit_json(folder / "config.json", experts_per_token=2, initial_context_length=original)
    return model


def gpt_oss_mxfp4(folder):
    """As published. Beside it, in "unpacked", is the same model with the experts as transformers unpacks them."""
    packed = {}

    def pack(name, parameter):
        if name.endswith("router.weight"):
            parameter[:, ROUTING_CHANNELS:] = 0
            parameter *= 8
        elif name.endswith(("router.bias", "o_proj.weight", "o_proj.bias")):
            parameter[:ROUTING_CHANNELS] = 0  # All of a router's, which would make the norm's scale count.
        elif name.endswith("down_proj_bias"):
            parameter[:, :ROUTING_CHANNELS] = 0
        elif name.endswith("_proj"):
            experts, columns, rows = parameter.shape
            blocks = torch.randint(256, (experts, rows, columns // 32, 16)).byte()
            if name.endswith("down_proj"):
                blocks[:, :ROUTING_CHANNELS] = 0
            scales = torch.randint(121, 124, blocks.shape[:-1]).byte()
            packed.update({name: None, f"{name}_blocks": blocks.numpy(), f"{name}_scales": scales.numpy()})
            parameter.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))

    model = gpt_oss(unpacked := folder.parent / "unpacked", adjust=pack)
    shutil.copytree(unpacked, folder)
    edit_tensors(folder, packed)
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    return model
