"""A tiny SmolVLM made without torch, and a checkpoint's projector."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.convert import Converter
from tests.formats.checkpoints import edit_json, tiny_llama

TOWER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 32,
    "patch_size": 8,
}
MEAN = [0.25, 0.5, 0.75]


def tiny_smolvlm(folder, dtype=np.float32):
    text = json.loads((tiny_llama(folder, dtype=dtype) / "config.json").read_text())
    config = {"architectures": ["Idefics3ForConditionalGeneration"], "text_config": text, "vision_config": TOWER}
    (folder / "config.json").write_text(json.dumps(config))
    edit_json(folder / "preprocessor_config.json", image_mean=MEAN, size={"longest_edge": 64})
    layers = {f"self_attn.{role}_proj": (32, 32) for role in ("q", "k", "v", "out")}
    layers |= {"layer_norm1": (32,), "layer_norm2": (32,), "mlp.fc1": (64, 32), "mlp.fc2": (32, 64)}
    layers = {f"encoder.layers.0.{name}": shape for name, shape in layers.items()}
    layers |= {"embeddings.patch_embedding": (32, 3, 8, 8), "post_layernorm": (32,)}
    shapes = {"connector.modality_projection.proj.weight": (64, 128)}
    shapes["vision_model.embeddings.position_embedding.weight"] = (16, 32)
    for name, shape in layers.items():
        shapes |= {f"vision_model.{name}.weight": shape, f"vision_model.{name}.bias": shape[:1]}
    random = np.random.default_rng(0)
    tensors = {f"model.{name}": random.normal(0, 0.1, shape).astype(dtype) for name, shape in shapes.items()}
    for name, tensor in load_file(folder / "model.safetensors").items():
        tensors[name.replace("model.", "model.text_model.")] = tensor
    save_file(tensors, folder / "model.safetensors")
    return folder


def projector(folder, text_type=None):
    """Its path, or `None`, and the converter's warnings."""
    checkpoint = Checkpoint.in_folder(folder)
    converter = Converter(checkpoint)
    stream = converter.projector([checkpoint.files[name] for name in converter.shards(checkpoint.files)], text_type)
    if stream is None:
        return None, converter.warnings
    target = folder.parent / f"{folder.name}-{text_type}-mmproj.gguf"
    target.write_bytes(b"".join(stream.chunks))
    assert target.stat().st_size == stream.size
    return target, converter.warnings
