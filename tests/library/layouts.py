"""The tiny checkpoints' text models as Ollama stores them. compat/test_library.py compares these with its own files."""

import json
import shutil
import struct
from dataclasses import dataclass
from functools import cache

import numpy as np

from ollama_native.formats import gguf_writer
from ollama_native.formats.ggml_types import BY_NAME, OLLAMAS_MXFP4
from ollama_native.formats.gguf_file import TensorInfo, read_header
from ollama_native.formats.safetensors_file import DTYPES, read_tensors
from tests.families import tiny
from tests.formats.checkpoints import convert

_EPSILON = "attention.layer_norm_rms_epsilon"
_SIZES = ["block_count", "context_length", "embedding_length", "feed_forward_length"]
_SIZES += ["attention.head_count", "attention.head_count_kv"]
_WIDTHS = ["attention.key_length", "attention.value_length"]
_USUAL = [*_SIZES, *_WIDTHS, _EPSILON, "rope.freq_base"]
_ROUTED = ["expert_count", "expert_used_count"]
_VOCABULARY = ["model", "pre", "tokens", "token_type", "scores", "merges", "add_bos_token", "add_eos_token"]
_VOCABULARY += ["bos_token_id", "eos_token_id"]


@dataclass
class Blob:
    architecture: str
    keys: dict
    """Its own lack the architecture's name."""
    tensors: dict
    """Arrays in torch's order. MXFP4 is bytes, with a row of blocks on the last axis."""

    @classmethod
    def read(cls, path):
        header, data = read_header(path), path.read_bytes()
        own = f"{header.architecture}."
        keys = {key.removeprefix(own): value for key, value in header.metadata.items()}
        tensors = {}
        for info in header.tensors:
            values = data[header.data_offset + info.offset :][: info.size]
            tensors[info.name] = np.frombuffer(values, DTYPES.get(info.type.name, np.uint8)).reshape(
                *info.shape[:0:-1], -1
            )
        return cls(keys.pop("general.architecture", ""), keys, tensors)

    def write(self, path, mxfp4=BY_NAME["MXFP4"]):
        keys = {"general.architecture": self.architecture} | self.keys
        shared = ("general.", "tokenizer.")
        metadata = {f"{self.architecture}." * (not k.startswith(shared)) + k: _encode(v) for k, v in keys.items()}
        tensors = [(_info(name, values, mxfp4), [values.tobytes()]) for name, values in self.tensors.items()]
        with path.open("wb") as file:
            file.writelines(gguf_writer.write(metadata, tensors).chunks)
        return path

    def keep(self, *keys):
        wanted = {*keys, *(f"tokenizer.ggml.{key}" for key in _VOCABULARY), "tokenizer.chat_template"}
        self.keys = {key: value for key, value in self.keys.items() if key in wanted}

    def rename(self, old, new):
        self.tensors = {name.replace(old, new): values for name, values in self.tensors.items()}

    def add_tower(self):
        """Enough of one for llama.cpp to refuse the file."""
        self.tensors = {"v.blk.0.attn_v.weight": np.arange(64 * 64, dtype=np.float16).reshape(64, 64)} | self.tensors


def _encode(value):
    if isinstance(value, list) and value and isinstance(value[0], bool):
        return struct.pack(f"<IIQ{len(value)}?", 9, 7, len(value), *value)
    return gguf_writer.encode(value)


def _info(name, values, mxfp4):
    if values.dtype == np.uint8:
        return TensorInfo(name, (values.shape[-1] // 17 * 32, *values.shape[-2::-1]), mxfp4)
    return TensorInfo(name, values.shape[::-1], BY_NAME[{np.dtype(v): k for k, v in DTYPES.items()}[values.dtype]])


@cache
def checkpoint(name):
    """Ollama's files cannot ask for rounded YaRN bounds, which the published gpt-oss does not have."""
    if name != "gpt_oss_mxfp4":
        return tiny.checkpoint(name)
    folder = shutil.copytree(tiny.checkpoint(name), tiny.checkpoint(name).with_name("unrounded"))
    config = json.loads((folder / "config.json").read_text())
    config["rope_scaling"]["truncate"] = False
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@cache
def ours(name, type_name="F32"):
    """Our own conversion, which tests/families compares with transformers."""
    return convert(checkpoint(name), type_name)


def blob(name, type_name="F32") -> Blob:
    made = Blob.read(ours(name, type_name))
    LAYOUTS[name](made)
    return made


def _forget_added_tokens(blob):
    """Ollama calls every user-defined piece of a tokenizer.model normal, but for the two marks of a turn."""
    tokens, types = blob.keys["tokenizer.ggml.tokens"], blob.keys["tokenizer.ggml.token_type"]
    for index, text in enumerate(tokens):
        if types[index] == 4 or text.endswith("_of_image>"):
            tokens[index], types[index] = text.replace(" ", "▁"), 1
    blob.keys["tokenizer.ggml.pre"] = "default"


def _gemma3_text(blob):
    local = blob.keys["rope.freq_base_swa"]
    blob.keep(*_USUAL, "attention.sliding_window")
    blob.keys |= {"rope.local.freq_base": local, "attention.sliding_window_pattern": [True] * 5 + [False]}
    _forget_added_tokens(blob)
    for key, extra in {"tokens": "<image_soft_token>", "token_type": 4, "scores": -1000.0}.items():
        blob.keys[f"tokenizer.ggml.{key}"].append(extra)


def _gemma3(blob):
    blob.keep(*_SIZES, *_WIDTHS, "attention.sliding_window")
    blob.keys |= {"context_length": 131072, "mm.tokens_per_image": 16}
    _forget_added_tokens(blob)
    blob.add_tower()


def _embedding_gemma(blob):
    blob.keep(*_USUAL, "attention.sliding_window", "pooling_type")
    blob.architecture, blob.keys["attention.sliding_window_pattern"] = "gemma3", [True, False]
    for old, new in {"dense_2": "dense.0", "dense_3": "dense.1", "output_norm": "norm"}.items():
        blob.rename(old, new)


def _gpt_oss(blob):
    blob.keep(
        *_USUAL, *_ROUTED, "attention.sliding_window", "rope.scaling.factor", "rope.scaling.original_context_length"
    )
    ends = {"bos_token_id": 199998, "eos_token_id": 199999, "eos_token_ids": [199999, 200002, 200012], "pre": "default"}
    blob.architecture = "gptoss"
    blob.keys |= {f"tokenizer.ggml.{key}": value for key, value in ends.items()}
    for old, new in {"attn_output": "attn_out", "sinks.weight": "sinks", "post_attention": "ffn"}.items():
        blob.rename(old, new)


def first_gpt_oss(path):
    """As first published: projections are fused, biases are BF16, and the experts keep the checkpoint's bytes.

    Also returns the present layout with the same rounding.
    """
    now, stored = blob("gpt_oss_mxfp4"), read_tensors(checkpoint("gpt_oss_mxfp4") / "model.safetensors")
    now.tensors |= {n: v.astype(DTYPES["BF16"]).astype("<f4") for n, v in now.tensors.items() if "_exps.bias" in n}
    tensors = {name: values for name, values in now.tensors.items() if "_exps" not in name}
    for layer in range(now.keys["block_count"]):
        block = f"blk.{layer}"
        for kind in "weight", "bias":
            parts = [tensors.pop(f"{block}.attn_{part}.{kind}") for part in "qkv"]
            tensors[f"{block}.attn_qkv.{kind}"] = np.concatenate(parts)
        for side in "gate_up", "down":
            source = f"model.layers.{layer}.mlp.experts.{side}_proj"
            blocks, scales, biases = (stored[f"{source}_{part}"].raw(0, 4) for part in ("blocks", "scales", "bias"))
            packed = np.concatenate([scales[..., None], blocks], axis=-1)
            tensors[f"{block}.ffn_{side}_exps.weight"] = packed.reshape(*packed.shape[:2], -1)
            tensors[f"{block}.ffn_{side}_exps.bias"] = biases.astype(DTYPES["BF16"])
    return Blob("gptoss", now.keys, tensors).write(path, OLLAMAS_MXFP4), now.write(path.with_suffix(".now"))


def _qwen2_5_vl(blob):
    sections = blob.keys["rope.dimension_sections"][:3]
    blob.keep(*_SIZES, _EPSILON, "rope.freq_base")
    blob.architecture, blob.keys["rope.mrope_section"] = "qwen25vl", sections
    blob.add_tower()


def _qwen3_vl(blob):
    taps = list(range(blob.keys["n_deepstack_layers"]))
    blob.keep(*_USUAL, *_ROUTED)
    blob.keys["vision.deepstack_visual_indexes"] = taps
    blob.add_tower()


def _qwen3_moe(blob):
    blob.keep(*_USUAL, *_ROUTED)


def _hybrid(blob, *more):
    heads = [blob.keys["attention.head_count_kv"] * (not flag) for flag in blob.keys["attention.recurrent_layers"]]
    experts = [*_ROUTED, "expert_feed_forward_length", "expert_shared_feed_forward_length"]
    blob.keep(*_USUAL, *experts, "rope.dimension_count", *(key for key in blob.keys if key.startswith("ssm.")), *more)
    blob.keys["attention.head_count_kv"] = heads
    blob.rename("ssm_dt.bias", "ssm_dt")
    blob.tensors |= {name: values[None] for name, values in blob.tensors.items() if "ffn_gate_inp_shexp" in name}


def _qwen3_5(blob):
    sections = blob.keys["rope.dimension_sections"][:3]
    _hybrid(blob)
    blob.keys |= dict.fromkeys(["mrope_sections", "rope.mrope_section", "rope.dimension_sections"], sections)
    blob.keys |= {"rope.mrope_interleaved": True, "ssm.v_head_reordered": True}
    blob.add_tower()


def _qwen3_5_moe(blob):
    _qwen3_5(blob)
    blob.keys["feed_forward_length"] = 0
    blob.tensors["mtp.layers.0.mlp.experts.0.up_proj.weight"] = np.ones(2, np.float32)


def _qwen3_next(blob):
    _hybrid(blob, "full_attention_interval")
    blob.architecture = "qwen35moe"
    blob.keys |= {"feed_forward_length": 96, "tokenizer.ggml.pre": "qwen35"}
    blob.tensors["mtp.fc.weight"] = np.ones(2, np.float32)


def _glm4_moe_lite(blob):
    ranks = ["attention.q_lora_rank", "attention.kv_lora_rank", "rope.dimension_count", "leading_dense_block_count"]
    blob.keep(*_USUAL, *ranks, *(key for key in blob.keys if key.startswith("expert_") or key.endswith("_mla")))
    for key in _WIDTHS:
        blob.keys[key], blob.keys[f"{key}_mla"] = blob.keys[f"{key}_mla"], blob.keys[key]
    blob.architecture = "glm4moelite"
    blob.keys |= {"attention.head_count_kv": blob.keys["attention.head_count"], "tokenizer.ggml.pre": "glm4"}


LAYOUTS = {
    "gemma3_text": _gemma3_text,
    "gemma3": _gemma3,
    "embedding_gemma": _embedding_gemma,
    "gpt_oss_mxfp4": _gpt_oss,
    "qwen2_5_vl": _qwen2_5_vl,
    "qwen3_vl": _qwen3_vl,
    "qwen3_vl_moe": _qwen3_vl,
    "qwen3_moe": _qwen3_moe,
    "qwen3_next": _qwen3_next,
    "qwen3_5": _qwen3_5,
    "qwen3_5_moe": _qwen3_5_moe,
    "glm4_moe_lite": _glm4_moe_lite,
}
