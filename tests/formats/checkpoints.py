"""A tiny Llama checkpoint made without torch, and ways to spoil it."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.convert import Converter
from tests.formats import vocabularies

VOCAB_SIZE = 448


def tiny_llama(folder, *, width=64, hidden=96, shards=1, seed=0, dtype=np.float32):
    vocabularies.byte_level(folder)
    config = {
        "architectures": ["LlamaForCausalLM"],
        "hidden_size": width,
        "intermediate_size": hidden,
        "max_position_embeddings": 256,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "tie_word_embeddings": True,
        "vocab_size": VOCAB_SIZE,
    }
    (folder / "config.json").write_text(json.dumps(config))
    shapes = {
        "embed_tokens": (VOCAB_SIZE, width),
        "norm": (width,),
        "layers.0.input_layernorm": (width,),
        "layers.0.post_attention_layernorm": (width,),
        **{f"layers.0.self_attn.{part}_proj": (width, width) for part in "qkvo"},
        "layers.0.mlp.gate_proj": (hidden, width),
        "layers.0.mlp.up_proj": (hidden, width),
        "layers.0.mlp.down_proj": (width, hidden),
    }
    random = np.random.default_rng(seed)
    tensors = [(f"model.{name}.weight", random.normal(0, 0.1, shape).astype(dtype)) for name, shape in shapes.items()]
    weight_map = {}
    for shard in range(shards):
        name = "model.safetensors" if shards == 1 else f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        save_file(dict(tensors[shard::shards]), folder / name)
        weight_map |= {tensor: name for tensor, _ in tensors[shard::shards]}
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return folder


def edit_json(path, **changes):
    content = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    path.write_text(json.dumps(content | changes))


def edit_tensors(folder, changes):
    """A value of `None` removes the tensor."""
    tensors = load_file(folder / "model.safetensors") | changes
    save_file({name: value for name, value in tensors.items() if value is not None}, folder / "model.safetensors")


def add_pooling(folder, config, *further_modules):
    kinds = ["Transformer", "Pooling", *further_modules]
    modules = [{"path": f"{n}_{kind}", "type": f"sentence_transformers.models.{kind}"} for n, kind in enumerate(kinds)]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    edit_json(folder / "1_Pooling" / "config.json", **config)


def convert(folder, type_name="F32"):
    checkpoint = Checkpoint.in_folder(folder)
    converter = Converter(checkpoint)
    stream = converter.convert([checkpoint.files[name] for name in converter.shards(checkpoint.files)], type_name)
    target = folder.parent / f"{folder.name}-{type_name}.gguf"
    with target.open("wb") as file:
        file.writelines(stream.chunks)
    assert target.stat().st_size == stream.size
    return target
