"""Converts a safetensors checkpoint to GGUF, a slice of a tensor at a time."""

import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from ollama_native.formats import encoding, ggml_types, gguf_writer
from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families import family_of
from ollama_native.formats.families.family import Weight
from ollama_native.formats.gguf_file import TensorInfo
from ollama_native.formats.safetensors_file import DTYPES, StoredTensor, read_tensors
from ollama_native.formats.stream import Chunks, Stream
from ollama_native.formats.vocabulary import convert_vocabulary

# Half a megabyte of floats, so that the several passes of quantising stay in the second-level cache.
_SLICE_VALUES = 1 << 17
_QUANTIZATION_VERSION = 2


class Converter:
    """Checks all but the weights when it is made, so that a model is refused before they are downloaded."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        with self._checkpoint.reading():
            self._family = family = family_of(checkpoint)
            metadata = {
                "general.architecture": family.name,
                "general.type": "model",
                "general.name": Path(checkpoint.label).name,
                "general.quantization_version": _QUANTIZATION_VERSION,
                **{f"{family.name}.{key}": value for key, value in family.hyperparameters().items()},
                **convert_vocabulary(checkpoint, family.vocab_size),
            }
            self._metadata = {key: gguf_writer.encode(value) for key, value in metadata.items()}

    @property
    def default_type(self) -> str:
        return "Q8_0" if self._family.pooling is None else "F16"

    def shards(self, names: Collection[str]) -> list[str]:
        """Which of the files in `names` the conversion needs as weights."""
        with self._checkpoint.reading():
            return self._checkpoint.shards(names)

    def convert(self, shards: Collection[Path], type_name: str | None) -> Stream:
        """The GGUF file, in one of `ggml_types.ONE_PASS_TYPES`. `None` keeps the checkpoint's own precision."""
        stored = {
            self._family.source_name(name): tensor for path in shards for name, tensor in read_tensors(path).items()
        }
        with self._checkpoint.reading():
            weights = self._match(stored)
        if type_name is None:
            dtypes = {tensor.dtype for weight, tensor in weights if tensor and len(weight.shape) > 1}
            type_name = dtypes.pop() if len(dtypes) == 1 else "F32"
        tensors = []
        for weight, tensor in weights:
            info = TensorInfo(weight.target, weight.shape[::-1], _tensor_type(weight, type_name))
            tensors.append((info, self._data(weight, tensor, info.type.name)))
        file_type = gguf_writer.encode(ggml_types.FILE_TYPES[type_name])
        return gguf_writer.write({**self._metadata, "general.file_type": file_type}, tensors)

    def _match(self, stored: Mapping[str, StoredTensor]) -> list[tuple[Weight, StoredTensor | None]]:
        """Pair each weight with its tensor. One that is left over would be a part of the model silently lost."""
        error, unused = self._checkpoint.error, dict(stored)
        matched: list[tuple[Weight, StoredTensor | None]] = []
        for weight in self._family.weights():
            if not isinstance(weight.source, str):
                matched.append((weight, None))
            elif tensor := unused.pop(weight.source, None):
                if tensor.dtype not in DTYPES:
                    raise error(f"tensor {weight.source} is {tensor.dtype}; only {', '.join(DTYPES)} can be converted")
                if tensor.shape != (implied := weight.shape[::-1] if weight.transposed else weight.shape):
                    raise error(f"tensor {weight.source} has shape {tensor.shape}, but config.json implies {implied}")
                matched.append((weight, tensor))
            elif not weight.optional:
                raise error(f"it is incomplete: tensor {weight.source} is missing")
        for name in unused:
            if not re.fullmatch(self._family.ignored, name):
                raise error(f"tensor {name} has no place in a {self._family.name} model with this config.json")
        return matched

    def _data(self, weight: Weight, tensor: StoredTensor | None, type_name: str) -> Chunks:
        if tensor is None:
            assert not isinstance(weight.source, str)
            yield encoding.encode(weight.source, type_name)
            return
        step = max(1, _SLICE_VALUES // (math.prod(weight.shape[1:]) * weight.row_group)) * weight.row_group
        whole = tensor.rows(0, tensor.shape[0]).T if weight.transposed else None
        for start in range(0, weight.shape[0], step):
            stop = min(start + step, weight.shape[0])
            rows = tensor.rows(start, stop) if whole is None else whole[start:stop].copy()
            try:
                yield encoding.encode(weight.transform(rows) if weight.transform else rows, type_name)
            except FloatingPointError:
                reason = f"tensor {weight.source} has values that {type_name} cannot hold; try BF16"
                raise self._checkpoint.error(reason) from None


def _tensor_type(weight: Weight, type_name: str) -> ggml_types.TensorType:
    if weight.keep_f32 or len(weight.shape) == 1:
        return ggml_types.BY_NAME["F32"]
    wanted = ggml_types.BY_NAME[type_name]
    return ggml_types.BY_NAME["F16"] if weight.shape[-1] % wanted.block_values else wanted
