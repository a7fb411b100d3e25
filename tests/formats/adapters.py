"""A LoRA adapter for `tiny_llama` in PEFT's layout, made without torch."""

import json

import numpy as np
from safetensors.numpy import save_file

QUERY = "base_model.model.model.layers.0.self_attn.q_proj"


def tiny_adapter(folder, tensors=(), **config):
    """`tensors` maps more names to their shapes, or to values. `None` removes a tensor."""
    folder.mkdir(exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 4, "lora_alpha": 8} | config))
    shapes = {f"{QUERY}.lora_A.weight": (4, 64), f"{QUERY}.lora_B.weight": (64, 4)} | dict(tensors)
    random = np.random.default_rng(0)
    values = {
        name: random.normal(0, 0.1, shape).astype(np.float32) if isinstance(shape, tuple) else shape
        for name, shape in shapes.items()
        if shape is not None
    }
    save_file(values, folder / "adapter_model.safetensors")
    return folder
