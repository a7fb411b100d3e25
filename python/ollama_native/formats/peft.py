"""Converts a LoRA adapter that PEFT saved to GGUF. All that it needs to know of the base is in the base's GGUF."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ollama_native.formats import adapter, encoding, ggml_types, gguf_writer
from ollama_native.formats.checkpoint import ADAPTER_CONFIG, Checkpoint
from ollama_native.formats.families.llama import pair_up
from ollama_native.formats.gguf_file import Header, TensorInfo
from ollama_native.formats.safetensors_file import DTYPES, StoredTensor, read_tensors
from ollama_native.formats.stream import Chunks, Stream

_PAIRS_UP_ROWS = {"llama": True, "qwen2": False, "qwen3": False, "gemma": False, "gemma2": False, "gemma3": False}
"""The architectures whose GGUF keeps transformers' matrices, and whether it reorders the rows of queries and keys."""
_PROJECTIONS = {
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_ENDS = {"embed_tokens": adapter.EMBEDDINGS, "lm_head": adapter.OUTPUT}
_FACTOR = re.compile(r"(?:base_model\.model\.)?(?P<module>.+)\.lora_(?:embedding_)?(?P<side>[AB])(?:\.weight)?")
_MODULE = re.compile(r"(?:(?:language_)?model\.)*(?:layers\.(?P<layer>\d+)\.)?(?P<part>.*)", re.DOTALL)
# Each of these makes the adapted model something other than the base plus a product of two matrices.
_UNSUPPORTED = (
    "use_dora", "use_qalora", "use_bdlora", "lora_bias", "layer_replication", "alora_invocation_tokens",
    "trainable_token_indices", "target_parameters", "arrow_config", "kasa_config",
)  # fmt: skip
_CHANGES_THE_BASE = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")
_TYPE = "F16"


@dataclass(frozen=True)
class _Factor:
    info: TensorInfo
    source: StoredTensor
    scale: float = 1.0
    transposed: bool = False
    head_width: int = 0
    """Of the heads whose rows are to be paired up, if any."""


def convert_adapter(checkpoint: Checkpoint, base: Sequence[Header]) -> Stream:
    """Raises `ModelFileError` for an adapter that does not fit `base`, or that would not act as it does in PEFT."""
    architecture = base[0].architecture
    if architecture not in _PAIRS_UP_ROWS:
        raise checkpoint.error(
            f"PEFT adapters are converted for {', '.join(_PAIRS_UP_ROWS)}, and the model is {architecture}; "
            "use a GGUF file of the adapter"
        )
    stored = read_tensors(_weights_file(checkpoint))
    with checkpoint.reading():
        config = _config(checkpoint)
        alpha = float(config["lora_alpha"])
        # PEFT adds a copy of the base's own embeddings when it adapts them.
        names = [name for name in sorted(stored) if not name.endswith(".base_layer.weight")]
        factors = [_factor(checkpoint, config, name, stored[name], base[0]) for name in names]
        metadata: dict[str, gguf_writer.Value] = {
            "general.architecture": architecture,
            "general.type": "adapter",
            "general.file_type": ggml_types.FILE_TYPES[_TYPE],
            "adapter.type": "lora",
            "adapter.lora.alpha": alpha,
        }
        encoded = {key: gguf_writer.encode(value) for key, value in metadata.items()}
    adapter.check_tensors(checkpoint.label, [factor.info for factor in factors], base)
    return gguf_writer.write(encoded, [(factor.info, _data(checkpoint, factor)) for factor in factors])


def _weights_file(checkpoint: Checkpoint) -> Path:
    names = [name for name in checkpoint.files if name.endswith(".safetensors")]
    if "adapter_model.safetensors" in names:
        return checkpoint.files["adapter_model.safetensors"]
    if len(names) != 1:
        raise checkpoint.error("it has no adapter_model.safetensors; save the adapter with safe_serialization=True")
    return checkpoint.files[names[0]]


def _config(checkpoint: Checkpoint) -> Mapping[str, Any]:
    if ADAPTER_CONFIG not in checkpoint.files:
        raise checkpoint.error(f"it has no {ADAPTER_CONFIG}")
    config: Mapping[str, Any] = checkpoint.json(ADAPTER_CONFIG)
    if config.get("peft_type", "LORA") != "LORA" or "lora_alpha" not in config:
        raise checkpoint.error(f"{ADAPTER_CONFIG} does not describe a LoRA adapter of PEFT")
    if not 0 < config["lora_alpha"] < math.inf:
        raise checkpoint.error(f"lora_alpha in {ADAPTER_CONFIG} must be a positive number")
    for key in _UNSUPPORTED:
        if config.get(key):
            raise adapter.inapplicable(checkpoint.label, f"{key} in {ADAPTER_CONFIG} is not supported")
    if (start := str(config.get("init_lora_weights"))).lower().startswith(_CHANGES_THE_BASE):
        raise adapter.inapplicable(checkpoint.label, f"it was trained on weights that {start:.40} had changed")
    return config


def _factor(
    checkpoint: Checkpoint, config: Mapping[str, Any], name: str, tensor: StoredTensor, base: Header
) -> _Factor:
    factor = _FACTOR.fullmatch(name)
    target = factor and _target(factor["module"])
    if not factor or not target or len(tensor.shape) != 2 or 0 in tensor.shape:
        raise adapter.inapplicable(checkpoint.label, f"its tensor {name} is no LoRA factor of the text model")
    if tensor.dtype not in DTYPES:
        raise checkpoint.error(f"tensor {name} is {tensor.dtype}; only {', '.join(DTYPES)} can be converted")
    transposed = target == adapter.EMBEDDINGS and factor["side"] == "A"
    shape = tensor.shape if transposed else tensor.shape[::-1]
    info = TensorInfo(f"{target}.lora_{factor['side'].lower()}", shape, ggml_types.BY_NAME[_TYPE])
    if factor["side"] == "A":
        return _Factor(info, tensor, transposed=transposed)
    rotated = _PAIRS_UP_ROWS[base.architecture] and target.endswith((".attn_q.weight", ".attn_k.weight"))
    scale = _extra_scale(config, factor["module"], rank=tensor.shape[1])
    return _Factor(info, tensor, scale, head_width=_head_width(base) if rotated else 0)


def _target(module: str) -> str | None:
    found = _MODULE.fullmatch(module)
    assert found
    if found["layer"] is None:
        return _ENDS.get(found["part"])
    projection = _PROJECTIONS.get(found["part"])
    return projection and f"blk.{found['layer']}.{projection}.weight"


def _extra_scale(config: Mapping[str, Any], module: str, rank: int) -> float:
    """llama.cpp scales every product by one alpha over its rank. What PEFT does beyond that goes into the weights."""
    patterns = config.get("alpha_pattern") or {}
    matching = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
    ratio = float(next(matching, config["lora_alpha"]) / config["lora_alpha"])
    return ratio * math.sqrt(rank) if config.get("use_rslora") else ratio


def _head_width(base: Header) -> int:
    def value(key: str) -> Any:
        return base.metadata.get(f"{base.architecture}.{key}")

    return int(value("attention.key_length") or value("embedding_length") // value("attention.head_count"))


def _data(checkpoint: Checkpoint, factor: _Factor) -> Chunks:
    values = factor.source.rows(0, factor.source.shape[0]) * np.float32(factor.scale)
    if not (np.abs(values) <= np.finfo(DTYPES[_TYPE]).max).all():
        raise checkpoint.error(
            f"{factor.info.name} has values that are too large or not numbers; did training diverge?"
        )
    if factor.head_width:
        values = pair_up(values, factor.head_width)
    yield encoding.encode(values.T if factor.transposed else values, _TYPE)
