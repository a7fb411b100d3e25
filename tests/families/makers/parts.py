"""What the makers of tiny checkpoints share."""

import json
import struct

from safetensors.torch import load_file, save_file

from tests.formats.checkpoints import edit_json

ROUTING_CHANNELS = 8
"""Where routers read only these and no layer writes them, rounding cannot send the odd token to another expert."""
_TOWERS = ("visual.", "vision_tower.", "vision_model.", "multi_modal_projector.", "connector.")


def template(opening, closing, reply, image="", start=""):
    """A chat template that takes a message's content as text or as a list of parts, as the published ones do."""
    return (
        f"{start}{{% for message in messages %}}{opening}"
        "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
        f"{{% if part.type == 'image' %}}{image}{{% else %}}{{{{ part.text }}}}{{% endif %}}{{% endfor %}}{{% endif %}}"
        f"{closing}{{{{ '\\n' }}}}{{% endfor %}}{{% if add_generation_prompt %}}{reply}{{% endif %}}"
    )


def add_special(folder, tokenizer, names, **config):
    """Returns their ids. `config` goes to tokenizer_config.json."""
    tokenizer.add_special_tokens(names)
    tokenizer.save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", **config)
    return [tokenizer.token_to_id(name) for name in names]


def add_sentencepiece_model(folder, tokenizer, size):
    """The same vocabulary as a tokenizer.model, which is published too, and is the one that Ollama reads."""
    added, pieces = tokenizer.get_added_tokens_decoder(), b""
    for index in range(size):
        text = tokenizer.id_to_token(index).replace(" ", "▁").encode()
        kind = 2 if index == 0 else 6 if text.startswith(b"<0x") else 4 - added[index].special if index in added else 1
        piece = struct.pack(f"<BB{len(text)}sBfBB", 0x0A, len(text), text, 0x15, -index * (kind == 1), 0x18, kind)
        pieces += bytes([0x0A, len(piece)]) + piece
    (folder / "tokenizer.model").write_bytes(pieces)


def store_as_published(folder, change):
    """`change(name, tensor)` gives the name and tensor from before transformers 5 rearranged them."""
    path = folder / "model.safetensors"
    tensors = dict(change(*item) for item in load_file(path).items())
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, path, {"format": "pt"})


def keep_scale(name, parameter):
    """A tower is wider than the text model, and its matrices would otherwise multiply what passes through them."""
    if any(part in name for part in _TOWERS) and parameter.ndim > 1 and "pos" not in name:
        inputs = len(parameter) if name.endswith("projection_weight") else parameter[0].numel()
        parameter *= 8 / inputs**0.5


def use_older_keys(folder):
    """As in checkpoints that were published before transformers 5."""
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    rope = text.pop("rope_parameters")
    text["rope_theta"] = rope.pop("rope_theta")
    if "partial_rotary_factor" in rope:
        text["partial_rotary_factor"] = rope.pop("partial_rotary_factor")
    text["rope_scaling"] = None if rope == {"rope_type": "default"} else rope
    if text["model_type"].startswith("qwen") and "num_local_experts" in text:
        text["num_experts"] = text.pop("num_local_experts")
    config.get("vision_config", {}).pop("rope_parameters", None)
    (folder / "config.json").write_text(json.dumps(config))
