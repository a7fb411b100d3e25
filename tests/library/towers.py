"""A checkpoint's image encoder as Ollama 0.24 lays it out. `compat/test_library_images.py` checks that."""

import json
import re
from dataclasses import dataclass, field

import gguf
import numpy as np

from ollama_native.formats.gguf_file import read_header
from ollama_native.formats.safetensors_file import DTYPES, read_tensors
from tests.families import tiny
from tests.library import layouts

_TOWER = r"(model\.)?(vision_tower|vision_model|visual)(\.vision_model)?(\.embeddings|\.patch_embedder)?\."
_SHARED_NAMES = {
    _TOWER: "v.",
    r"multi_modal_projector\.": "mm.",
    r"((encoder|transformer|model)\.layers|blocks)\.": "blk.",
    r"(self_attn|attention)\.([qkv])_proj": r"attn_\2",
    r"(mlp|feed_forward)\.(up|gate|down)_proj": r"ffn_\2",
    r"\.linear\.weight": ".weight",
}
_OUTPUT = {r"(self_attn|attention)\.o(ut)?_proj": "attn_output"}
_QWEN_NAMES = {r"attn\.proj": "attn_out", r"patch_embed\.proj": "patch_embed", "merger_list": "merger"}
_SIZES = {
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "patch_size": "patch_size",
}
_QWEN_SIZES = {"block_count": "depth", "embedding_length": "hidden_size", "attention.head_count": "num_heads"}
_QWEN_SIZES |= {key: key for key in ("patch_size", "spatial_merge_size", "temporal_patch_size")}


@dataclass
class Layout:
    architecture: str
    keys: dict
    """Without the architecture's name."""
    tensors: dict
    """In F32, with the dimensions in transformers' order."""
    tokens: list = field(default_factory=list)

    def write(self, path, type_of=lambda name: "F16"):
        """`type_of` is asked about every tensor of several dimensions."""
        path.parent.mkdir(parents=True, exist_ok=True)
        writer = gguf.GGUFWriter(path, self.architecture)
        for key, value in self.keys.items():
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            if value != []:  # Which the package cannot write.
                writer.add_key_value(f"{self.architecture}.{key}", value, kind)
        writer.add_token_list(self.tokens)
        for name, values in self.tensors.items():
            kind = gguf.GGMLQuantizationType[type_of(name) if values.ndim > 1 else "F32"]
            writer.add_tensor(name, gguf.quantize(np.ascontiguousarray(values), kind), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def tower(folder):
    """With as much of the text model as the encoder needs."""
    config = json.loads((folder / "config.json").read_text())
    layout = _FAMILIES[config["model_type"]](folder, config, config["vision_config"])
    layout.keys["embedding_length"] = config.get("text_config", config)["hidden_size"]
    return layout


def both_towers(name):
    blob, eyes = layouts.blob(name), tower(layouts.checkpoint(name))
    blob.keys |= eyes.keys
    # In the type that our conversion gives the matrices, so that both files round alike.
    kinds = {each.name: each.type.name for each in read_header(tiny.converted(name).projectors[0]).tensors}
    kind = DTYPES[kinds["v.blk.0.attn_out.weight"]]
    blob.tensors |= {key: each.astype(kind) if each.ndim == 2 else each for key, each in eyes.tensors.items()}
    return blob


def _stored(folder, pattern):
    tensors = read_tensors(folder / "model.safetensors")
    for name, tensor in tensors.items():
        if re.match(pattern, name):
            flat = type(tensor)(tensor.path, tensor.offset, tensor.dtype, tensor.shape or (1,))
            yield name, flat.rows(0, flat.shape[0])


def _renamed(folder, names):
    tensors = {}
    for name, values in _stored(folder, _TOWER + r"|multi_modal_projector\.|model\.embed_vision\."):
        for pattern, replacement in (_SHARED_NAMES | names).items():
            name = re.sub(pattern, replacement, name, count=1)
        tensors[name] = values
    return tensors


def _vision(settings, names, **more):
    return {f"vision.{key}": value for key, value in ({key: settings[names[key]] for key in names} | more).items()}


def _gemma3(folder, config, vision):
    tensors = _renamed(folder, _OUTPUT | {"projection_weight": "projection.weight"})
    tensors["mm.mm_soft_emb_norm.weight"] += 1
    keys = _vision(vision, _SIZES, image_size=vision["image_size"], num_channels=3)
    keys |= {"vision.attention.layer_norm_epsilon": 1e-6, "mm.tokens_per_image": config["mm_tokens_per_image"]}
    return Layout("gemma3", keys, tensors)


def _split_attention(tensors):
    for name in [name for name in tensors if "attn.qkv" in name]:
        for letter, part in zip("qkv", np.split(tensors.pop(name), 3), strict=True):
            tensors[name.replace("attn.qkv", f"attn_{letter}")] = part
    return tensors


def _qwen2_5(folder, _, vision):
    tensors = _split_attention(_renamed(folder, _QWEN_NAMES | {r"\.norm(\d)": r".ln\1"}))
    patches = tensors.pop("v.patch_embed.weight")
    tensors |= {f"v.patch_embd_{frame}.weight": patches[:, :, frame] for frame in (0, 1)}
    keys = _vision(vision, _QWEN_SIZES | {key: key for key in ("window_size", "fullatt_block_indexes")})
    keys |= {"vision.attention.layer_norm_epsilon": 1e-6, "vision.rope.freq_base": 1e4}
    return Layout("qwen25vl", keys | {"vision.num_channels": 0, "vision.spatial_patch_size": 0}, tensors)


def _qwen3(folder, config, vision):
    tensors = _split_attention(_renamed(folder, _QWEN_NAMES))
    tensors["v.patch_embed.weight"] = (patches := tensors["v.patch_embed.weight"]).reshape(-1, *patches.shape[2:])
    pixels = json.loads((folder / "preprocessor_config.json").read_text())
    keys = _vision(vision, _QWEN_SIZES, num_channels=3, **pixels["size"])
    keys |= {f"vision.{key}": pixels[key] for key in ("image_mean", "image_std")}
    keys["vision.deepstack_visual_indexes"] = vision.get("deepstack_visual_indexes", [])
    if "vl" in config["model_type"]:
        keys |= {"vision.attention.layer_norm_epsilon": 1e-6, "vision.rope.freq_base": 1e4}
    return Layout(config["model_type"].replace("_", ""), keys, tensors)


def _mistral3(folder, config, vision):
    tensors = _renamed(folder, _OUTPUT | {"ln_pre": "encoder_norm", "attention_norm": "attn_norm"})
    ((_, tensors["token_embd.weight"]),) = _stored(folder, r".*embed_tokens\.weight")
    keys = _vision(vision, _SIZES | {"image_size": "image_size", "attention.key_length": "head_dim"}, num_channels=3)
    keys |= {"vision.rope.freq_base": 0.0, "spatial_merge_size": config["spatial_merge_size"]}
    keys |= {"mm.projector_bias": config["multimodal_projector_bias"], "mm.projector_hidden_act": "gelu"}
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    return Layout("mistral3", keys, tensors, sorted(ids, key=ids.get))


def _llama4(folder, _, vision):
    tensors = _renamed(folder, _OUTPUT | {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"})
    more = {"image_size": "image_size", "layer_norm_epsilon": "norm_eps", "pixel_shuffle_ratio": "pixel_shuffle_ratio"}
    return Layout("llama4", _vision(vision, _SIZES | more) | {"vision.rope.freq_base": 0.0}, tensors)


def _gemma4(folder, _, vision):
    names = {
        r"model\.embed_vision\.embedding": "mm.input",
        r"v\.input_proj": "v.patch_embd",
        "position_embedding_table": "position_embd.weight",
        r"self_attn\.o_proj": "attn_out",
        r"self_attn\.([qk])_norm": r"attn_\1_norm",
        "input_layernorm": "ln1",
        "post_attention_layernorm": "attn_post_norm",
        "pre_feedforward_layernorm": "ln2",
        "post_feedforward_layernorm": "ffn_post_norm",
    }
    tensors, patch = _renamed(folder, names), vision["patch_size"]
    tensors["v.patch_embd.weight"] = tensors["v.patch_embd.weight"].reshape(-1, patch, patch, 3).transpose(0, 3, 1, 2)
    keys = _vision(vision, _SIZES | {"projector.scale_factor": "pooling_kernel_size"}, num_channels=3)
    return Layout("gemma4", keys | {"vision.attention.layer_norm_epsilon": 1e-6}, tensors)


_FAMILIES = {"gemma3": _gemma3, "gemma4": _gemma4, "llama4": _llama4, "mistral3": _mistral3, "qwen2_5_vl": _qwen2_5}
_FAMILIES |= dict.fromkeys(("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"), _qwen3)
