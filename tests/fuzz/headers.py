"""GGUF headers of each family that we translate, valid and then spoiled."""

import ast
import math
import re
import struct
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ollama_native.errors import ModelFileError
from ollama_native.formats import ggml_types, gguf_writer, library
from ollama_native.formats.gguf_file import ARRAY, SCALARS, STRING, Header, Metadata, TensorInfo
from ollama_native.formats.library import text
from ollama_native.formats.library.projector import families
from tests.fuzz import tiny

_MOST_BYTES = 1 << 21
_TOWER = {"block_count": 1, "embedding_length": 8, "attention.head_count": 1, "patch_size": 2, "image_size": 32}
_TOWERS = ["gemma3", "gemma4", "llama4", "mistral3", "qwen25vl", "qwen3vl"]
_COMMON_KEYS = ["general.architecture", "general.type", "general.file_type", "general.alignment", "general.name"]
_COMMON_KEYS += ["split.count", "split.no", "split.tensors.count", "pooling_type", "attention.causal", "expert_count"]
_COMMON_KEYS += ["attention.head_count_kv", "attention.key_length", "attention.sliding_window", "rope.dimension_count"]
_COMMON_KEYS += [f"tokenizer.ggml.{key}" for key in ("bos_token_id", "eos_token_ids", "scores", "normalizer.nfc")]
_COMMON_KEYS += ["tokenizer.chat_template.tool_use", "tokenizer.chat_templates", "classifier.output_labels"]
_TEXTS = ["llama", "bert", "clip", "default", "adapter", "mmproj", "lora", "gemma3", "QUJD", "<|eot_id|>", "<b>"]
_LENGTHS = [0, 1, 2, 3, 4, 31, 32, 64, 256, 2**31, 2**32, 2**62, 2**63, 2**64 - 1]


class Spoiled(NamedTuple):
    header: bytes
    size: int
    """Of the file. What follows the header is zeros."""

    def write(self, path):
        path.unlink(missing_ok=True)
        with path.open("wb") as file:
            file.write(self.header)
            file.truncate(self.size)
        return path


def spoiled(chance, outline):
    metadata, tensors = outline.metadata(), outline.tensors()
    for _ in range(chance.choice([0, 1, 1, 2, 2, 4, 8])):
        if chance.randrange(3):
            _spoil_key(chance, metadata, outline.architecture)
        else:
            _spoil_tensor(chance, tensors)
    try:
        header = gguf_writer.encode_header(metadata, tensors)
    except struct.error:  # No offset can follow so large a tensor.
        header = gguf_writer.encode_header(metadata, [max(tensors, key=lambda tensor: tensor.size)])
    size = len(header) + min(sum(tensor.size + 32 for tensor in tensors), _MOST_BYTES)
    if chance.one_in(6):
        header = chance.damaged(header[:200]) + header[200:] if chance.one_in(2) else chance.damaged(header)
    return Spoiled(header, chance.randrange(size) if chance.one_in(30) else size)


@cache
def outlines():
    experts = {"ffn_gate_up_exps": (32, 4, 2), "ffn_down_exps": (32, 32, 2)}
    special = [
        tiny.decoder("gptoss", layer=experts),
        tiny.decoder("gemma3", outer={"dense.0": (32, 32)}),
        tiny.decoder("gemma3n", outer={"per_layer_token_embd": (32, 8)}),
        tiny.decoder("bert", {"tokenizer.ggml.precompiled_charsmap": list("QUJD")}),
        tiny.decoder("qwen35", {"attention.head_count_kv": [0, 1], "block_count": 2}),
        tiny.Outline("clip", {"has_vision_encoder": True}, {"mm.0.weight": (4, 4)}),
    ]
    plain = [name for name in text.FAMILIES if name != "gptoss"]
    made = [_mended(outline, text.translate) for outline in (*special, *map(tiny.decoder, plain))]
    keys = {f"vision.{key}": value for key, value in _TOWER.items()} | {"tokenizer.ggml.tokens": ["[IMG_BREAK]"]}
    keys |= {"vision.deepstack_visual_indexes": [0], "vision.projector.scale_factor": 1}
    positions = {"v.position_embd": (8, 1120, 2), "v.pos_embed": (8, 4)}
    made += [_mended(tiny.decoder(name, keys, outer=positions), families.translate) for name in _TOWERS]
    return [*tiny.OUTLINES.values(), *made]


def _mended(outline, translate):
    """Gives it what the translation's own refusals ask for, until there are none."""
    for _ in range(500):
        try:
            translate([Header(Path("model"), Metadata(outline.metadata()), tuple(outline.tensors()), 0)])
            return outline
        except ModelFileError as error:
            if wrong := re.search(r"tensor (\S+) has the shape .*, not \[(.*)\]", str(error)):
                outline.shapes[wrong[1]] = tuple(map(int, wrong[2].replace("any", "4").split(",")))
            elif missing := re.search(r"tensor (\S+) is missing|lacks the tensor ([\w.]+)", str(error)):
                outline.shapes[missing[1] or missing[2]] = (32, 32)
            elif key := re.search(r"no count for \w+\.([\w.]+)", str(error)):
                outline.keys[key[1]] = 32
            else:
                raise
    raise AssertionError(f"{outline.architecture} is still refused")


@cache
def _names():
    """The keys and tensors that the translations mention."""
    trees = (ast.parse(path.read_bytes()) for path in Path(library.__file__).parent.rglob("*.py"))
    texts = {str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    names = sorted(each.strip(".") for each in texts if re.fullmatch(r"\.?[a-z]+[._][\w.]+", each))
    tensors = [name for name in names if re.search(r"weight|bias|^v\.", name)]
    return [name for name in names if name not in tensors], tensors


def _spoil_key(chance, metadata, architecture):
    key = chance.choice(chance.choice([list(metadata) or _COMMON_KEYS, _COMMON_KEYS, _names()[0]]))
    if not key.startswith(("general.", "tokenizer.", "split.", "adapter.", architecture)):
        key = f"{architecture}.{key}"
    if chance.one_in(8):
        metadata.pop(key, None)
        return
    kind = chance.choice([*SCALARS, 4, 4, 4, 6, STRING, STRING])
    if chance.one_in(4):
        count = chance.choice([0, 1, 2, 3, 4, len(tiny.TOKENS)])
        items = chance.choices([_item(chance, kind) for _ in range(3)], k=count)
        metadata[key] = struct.pack("<IIQ", ARRAY, kind, count) + b"".join(items)
    else:
        kind = int.from_bytes(metadata[key][:4], "little") if key in metadata and chance.one_in(2) else kind
        kind = STRING if kind == ARRAY else kind
        metadata[key] = struct.pack("<I", kind) + _item(chance, kind)


def _item(chance, kind):
    if kind == STRING:
        data = chance.text(_TEXTS).encode(errors="surrogatepass")
        return struct.pack("<Q", len(data)) + data
    code, number = SCALARS[kind], chance.number()
    if code in "fd":
        return struct.pack("<" + code, number if abs(number) < 3.4e38 or number != number else math.inf)
    size = struct.calcsize(code)
    return ((number if isinstance(number, int) else 32) % 256**size).to_bytes(size, "little")


def _spoil_tensor(chance, tensors):
    name = chance.choice(["", "blk.0."]) + chance.choice(_names()[1])
    if not tensors or chance.one_in(4):
        tensors.append(TensorInfo(name, (32, 32), ggml_types.BY_NAME["F32"]))
    place = chance.choice([-1, chance.randrange(len(tensors))])
    tensor, way = tensors[place], chance.randrange(5)
    if way == 0:
        del tensors[place]
    elif way == 1:
        tensors[place] = replace(tensor, name=chance.choice([name, tensors[0].name, chance.text(valid=True)]))
    elif way == 2:
        number = chance.choice([1, 4, 8, 30, 39, chance.choice(list(ggml_types.BY_NUMBER))])
        tensors[place] = replace(tensor, type=ggml_types.BY_NUMBER[number])
    else:
        shape = [*tensor.shape, 1, 1, 1, 1, 1][: chance.choice([len(tensor.shape), chance.randrange(6)])]
        shape = (chance.choice(_LENGTHS) if chance.one_in(3) else length for length in shape)
        tensors[place] = replace(tensor, shape=tuple(shape))
