"""A model's metadata and tensors as llama.cpp is to see them. The files stay as they are."""

import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ollama_native.errors import ModelFileError
from ollama_native.formats import gguf_writer
from ollama_native.formats.gguf_file import ARRAY, ARRAY_START, INT32, STRING, Header, Metadata, TensorInfo
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.stream import Chunks, Stream, source_range

_SHARED_KEYS = ("general.", "tokenizer.")
_TOKENS, _TYPES = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
_TOKEN_LISTS = (_TOKENS, "tokenizer.ggml.scores", _TYPES)
_TYPE = struct.Struct("<i")
_PRE = "tokenizer.ggml.pre"
_TYPE_KEYS = ("general.file_type", "general.quantization_version")
ATTENTION_BIASES = {f"attn_{part}.weight": f"attn_{part}.bias" for part in ("q", "k", "v", "qkv")}


@dataclass(frozen=True)
class Tensor:
    info: TensorInfo
    """As the file lists it, but for a new type or shape."""
    path: Path
    start: int
    rewrite: Callable[[], Chunks] | None = None
    """Makes its bytes, if they are not those in the file."""

    def chunks(self) -> Chunks:
        return self.rewrite() if self.rewrite else source_range(self.path, self.start, self.info.size)


class View:
    """Keys that belong to the architecture are given without its name."""

    def __init__(self, parts: Sequence[Header]) -> None:
        self._first = parts[0]
        self._encoded = dict(parts[0].metadata.encoded)
        self.metadata = Metadata(self._encoded)
        self.tensors = {
            info.name: Tensor(info, part.path, part.data_offset + info.offset)
            for part in parts
            for info in part.tensors
        }
        self._stored = dict(self.tensors)

    @property
    def is_translated(self) -> bool:
        return self._encoded != self._first.metadata.encoded or self.tensors != self._stored

    def error(self, reason: str) -> ModelFileError:
        return ModelFileError(f"{self._first.path} cannot be loaded: {reason}; pull or convert the model again")

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", ""))

    def become(self, architecture: str) -> None:
        old = f"{self.architecture}."
        for key in [key for key in self._encoded if key.startswith(old)]:
            self._encoded[f"{architecture}.{key.removeprefix(old)}"] = self._encoded.pop(key)
        self.set("general.architecture", architecture)

    def _key(self, key: str) -> str:
        return key if key.startswith(_SHARED_KEYS) else f"{self.architecture}.{key}"

    def has(self, *keys: str) -> bool:
        """Any of them."""
        return any(self._key(key) in self._encoded for key in keys)

    def get(self, key: str) -> Any:
        return self.metadata.get(self._key(key))

    def count(self, key: str, default: int | None = None) -> int:
        """Ollama writes 0 for what a checkpoint does not state."""
        value = self.get(key) or default
        if not isinstance(value, int) or value < 0:
            raise self.error(f"its metadata has no count for {self._key(key)}")
        return value

    def counts(self, key: str) -> list[int]:
        values = self.get(key) or []
        if not isinstance(values, list) or not all(isinstance(value, int) and 0 <= value < 2**31 for value in values):
            raise self.error(f"{self._key(key)} in its metadata is not a list of counts")
        return values

    def set(self, key: str, value: Value) -> None:
        try:
            self._encoded[self._key(key)] = gguf_writer.encode(value)
        except struct.error:  # It does not fit in 32 bits.
            raise self.error(f"{self._key(key)} would be {value!s:.80}") from None

    def add(self, key: str, value: Value) -> None:
        """Unless the file has it."""
        if not self.has(key):
            self.set(key, value)

    def drop(self, key: str) -> None:
        self._encoded.pop(self._key(key), None)

    def move(self, old: str, new: str) -> None:
        if self.has(old):
            self._encoded.setdefault(self._key(new), self._encoded.pop(self._key(old)))

    def add_pre_tokenizer(self, name: str) -> None:
        """Ollama's engine knows each family's way to split text, so its files often say `default`."""
        if self.get(_PRE) in (None, "", "default"):
            self.set(_PRE, name)

    def cut_vocabulary(self, tokens: int) -> None:
        for key in _TOKEN_LISTS:
            if self.metadata.length(key) > tokens:
                self._encoded[key] = self.metadata.first(key, tokens)

    def retype_tokens(self, pattern: re.Pattern[bytes], kind: Callable[[bytes, int], int]) -> None:
        """Those that match get `kind(text, stated)`. The lists are not decoded, which would slow every load."""
        if _TYPES not in self._encoded:
            return
        tokens, types = (self._encoded.get(key, b"") for key in (_TOKENS, _TYPES))
        count = self.metadata.length(_TOKENS)
        starts = (ARRAY_START.pack(ARRAY, item, count) for item in (STRING, INT32))
        if not all(map(bytes.startswith, (tokens, types), starts)):
            raise self.error(f"{_TYPES} in its metadata does not give a type for each token")
        edited, end, length_at = bytearray(types), ARRAY_START.size, struct.Struct("<Q").unpack_from
        for place in range(ARRAY_START.size, len(types), _TYPE.size):
            start = end + 8
            end = start + length_at(tokens, end)[0]
            if pattern.fullmatch(tokens, start, end):
                _TYPE.pack_into(edited, place, kind(tokens[start:end], *_TYPE.unpack_from(types, place)))
        self._encoded[_TYPES] = bytes(edited)

    def tensor(self, name: str) -> Tensor:
        if name not in self.tensors:
            layer = f", which layer {name.split('.')[1]} needs" if name.startswith("blk.") else ""
            raise self.error(f"it lacks the tensor {name}{layer}")
        return self.tensors[name]

    def require_beside(self, endings: dict[str, str]) -> None:
        """A layer with the one tensor needs the other, though llama.cpp would run without it."""
        for present, needed in endings.items():
            for name in self.find(f".{present}"):
                self.tensor(name.removesuffix(present) + needed)

    def size(self, name: str, axis: int) -> int:
        shape = self.tensor(name).info.shape
        return shape[axis] if axis < len(shape) else 1

    def find(self, ending: str) -> list[str]:
        return [name for name in self.tensors if name.endswith(ending)]

    def rename(self, endings: dict[str, str]) -> None:
        """Each is matched against the whole of a name, less its `blk.N.`."""
        for name in list(self.tensors):
            ending = name.split(".", 2)[-1] if name.startswith("blk.") else name
            if ending in endings:
                self.tensors[name.removesuffix(ending) + endings[ending]] = self.tensors.pop(name)

    def hide(self, *prefixes: str) -> None:
        self.tensors = {name: tensor for name, tensor in self.tensors.items() if not name.startswith(prefixes)}

    def header(self) -> Header:
        """For what needs names, shapes and metadata. Its offsets mean nothing."""
        metadata = Metadata(gguf_writer.portable(self._encoded))
        tensors = tuple(replace(tensor.info, name=name) for name, tensor in self.tensors.items())
        return Header(self._first.path, metadata, tensors, 0)

    def write(self, *, only_rewritten: bool = False) -> Stream:
        """As a GGUF file."""
        header = self.header()
        pairs = zip(header.tensors, self.tensors.values(), strict=True)
        tensors = [(info, tensor.chunks()) for info, tensor in pairs if tensor.rewrite or not only_rewritten]
        return gguf_writer.write({} if only_rewritten else header.metadata.encoded, tensors)

    def restore(self, quantised: Header) -> Stream:
        """The original as one file, with the tensors of `quantised`, which was made from what `write` gave."""
        made, tensors = View([quantised]), dict(self._stored)
        for name, tensor in self.tensors.items():
            if tensor == self._stored[tensor.info.name] and made.tensors[name].info.type != tensor.info.type:
                info = replace(tensor.info, type=made.tensors[name].info.type)
                tensors[info.name] = replace(made.tensors[name], info=info)
        metadata = gguf_writer.portable(self._first.metadata.encoded)
        metadata |= {key: quantised.metadata.encoded[key] for key in _TYPE_KEYS}
        return gguf_writer.write(metadata, [(tensor.info, tensor.chunks()) for tensor in tensors.values()])
