"""A safetensors header is refused, or each of its tensors lies inside the file and the checkpoint can be converted."""

import json
import math
import tempfile
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from ollama_native.errors import ModelFileError
from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.convert import Converter
from ollama_native.formats.safetensors_file import DTYPES, read_tensors
from tests.formats.checkpoints import tiny_llama

_SCRAPS = ["F32", "F16", "BF16", "U8", "I64", "dtype", "shape", "data_offsets", "__metadata__"]
_SIZES = {"width": 32, "hidden": 32}


def draw(chance):
    entries, data_bytes = _valid()
    for _ in range(chance.choice([0, 1, 1, 2])):
        entries = chance.spoiled(entries, _SCRAPS)
    if chance.one_in(3) and isinstance(entries, dict):
        shape = chance.some(lambda: chance.choice([0, 1, 2, -1, -2, 2**31, 2**64, 10**400]), 3)
        start = chance.choice([0, 4, data_bytes, 2**63])
        offsets = [start, start + 4 * math.prod(shape)]
        name = chance.choice(["model.layers.0.self_attn.rotary_emb.inv_freq", "model.norm.weight", chance.text()])
        entries = entries | {name: {"dtype": chance.choice(_SCRAPS[:5]), "shape": shape, "data_offsets": offsets}}
    text = json.dumps(entries).encode()
    text = chance.damaged(text) if chance.one_in(8) else text
    header = len(text).to_bytes(8, "little") + text
    header = chance.damaged(header[:8]) + header[8:] if chance.one_in(20) else header
    return header, len(header) + (chance.randrange(data_bytes) if chance.one_in(20) else data_bytes)


@contextmanager
def checking():
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Checkpoint.in_folder(tiny_llama(Path(folder, "tiny"), **_SIZES))
        yield partial(_check, Converter(checkpoint), checkpoint.files["model.safetensors"])


@cache
def _valid():
    with tempfile.TemporaryDirectory() as folder:
        data = (tiny_llama(Path(folder, "tiny"), **_SIZES) / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]) | {"__metadata__": {"format": "pt"}}, len(data) - end


def _check(converter, path, case):
    header, size = case
    with path.open("wb") as file:
        file.write(header)
        file.truncate(size)
    try:
        tensors = read_tensors(path)
    except ModelFileError:
        return "refused"
    for tensor in tensors.values():
        assert isinstance(tensor.dtype, str)
        assert all(length >= 0 for length in tensor.shape)
        assert 8 <= tensor.offset <= size
        if tensor.dtype in DTYPES and tensor.shape:
            assert tensor.rows(0, tensor.shape[0]).shape == tensor.shape
    try:
        stream = converter.convert([path], "F16")
        assert sum(map(len, stream.chunks)) == stream.size
    except ModelFileError:
        return "read"
    return "converted"
