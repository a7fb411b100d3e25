"""Converts a safetensors checkpoint to GGUF, a slice of a tensor at a time."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ollama_native.formats import encoding, ggml_types, gguf_writer, mxfp4
from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families import family_of
from ollama_native.formats.families.family import Floats, Packed, Rows, Stack, Weight
from ollama_native.formats.gguf_file import TensorInfo
from ollama_native.formats.safetensors_file import DTYPES, StoredTensor, read_tensors
from ollama_native.formats.stream import Chunks, Stream
from ollama_native.formats.vocabulary import convert_vocabulary

# Half a megabyte of floats, so that the several passes of quantising stay in the second-level cache.
_SLICE_VALUES = 1 << 17
_QUANTIZATION_VERSION = 2
_KEEP_MXFP4 = ("MXFP4_MOE", *ggml_types.ONE_PASS_TYPES)
_VISION = re.compile(r"(vision_tower|multi_modal_projector|visual)\.")


class Converter:
    """Checks all but the weights when it is made, so that a model is refused before they are downloaded."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        with self._checkpoint.reading():
            self._family = family = family_of(checkpoint)
            self._sees = "vision_config" in checkpoint.config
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
        return "Q8_0" if self._family.pooling is None else self._family.embedding_type

    @property
    def warnings(self) -> list[str]:
        return ["the vision tower is left out, so the model will read text only"] if self._sees else []

    def check_type(self, type_name: str) -> None:
        """llama.cpp does not quantise a tensor twice."""
        if self._family.quantization and type_name not in _KEEP_MXFP4:
            reason = f"its experts are in MXFP4 already, and {type_name} would round them again"
            raise self._checkpoint.error(f"{reason}; these types keep them: {', '.join(_KEEP_MXFP4)}")

    def shards(self, names: Collection[str]) -> list[str]:
        """Which of the files in `names` the conversion needs as weights."""
        with self._checkpoint.reading():
            return self._checkpoint.shards(names)

    def convert(self, shards: Collection[Path], type_name: str | None) -> Stream:
        """The GGUF file, in one of `ggml_types.ONE_PASS_TYPES`. `None` keeps the checkpoint's own precision."""
        stored = {
            self._family.source_name(name): tensor for path in shards for name, tensor in read_tensors(path).items()
        }
        if self._family.has_dense_layers:
            for folder, path in self._checkpoint.module_weights().items():
                stored |= {f"{folder}/{name}": tensor for name, tensor in read_tensors(path).items()}
        with self._checkpoint.reading():
            weights = self._match(stored)
        if type_name is None:
            dtypes = {tensor.dtype for weight, pieces in weights for tensor in pieces if _follows_type(weight)}
            type_name = dtypes.pop() if len(dtypes) == 1 else "F32"
        tensors = []
        for weight, pieces in weights:
            info = TensorInfo(weight.target, weight.shape[::-1], _tensor_type(weight, type_name))
            tensors.append((info, self._data(weight, pieces, info.type.name)))
        file_type = gguf_writer.encode(ggml_types.FILE_TYPES["MXFP4_MOE" if self._family.quantization else type_name])
        return gguf_writer.write({**self._metadata, "general.file_type": file_type}, tensors)

    def _match(self, stored: Mapping[str, StoredTensor]) -> list[tuple[Weight, list[StoredTensor]]]:
        """Pair each weight with its tensors. One that is left over would be a part of the model silently lost."""
        unused = dict(stored)

        def take(name: str, shape: tuple[int, ...], dtypes: Collection[str] = DTYPES) -> StoredTensor:
            unused.pop(name, None)
            return self._checked(name, stored.get(name), shape, dtypes)

        matched: list[tuple[Weight, list[StoredTensor]]] = []
        for weight in self._family.weights():
            source = weight.source
            if isinstance(source, Stack):
                count, rows, columns = weight.shape
                if source.fused in stored:
                    fused = take(source.fused, (count, source.parts * rows, columns))
                    pieces = [fused.matrix(expert * source.parts + source.part, rows) for expert in range(count)]
                else:
                    pieces = [take(source.each.format(expert), (rows, columns)) for expert in range(count)]
                matched.append((weight, pieces))
            elif isinstance(source, Rows):
                whole = take(source.name, source.shape)
                matched.append((weight, [whole.run(rows) for rows in source.runs] or [whole]))
            elif isinstance(source, Packed):
                count, rows, columns = weight.shape
                scales = (count, source.parts * rows, columns // mxfp4.BLOCK_VALUES)
                shapes = {"blocks": (*scales, mxfp4.BLOCK_BYTES), "scales": scales}
                matched.append((weight, [take(f"{source.name}_{kind}", shapes[kind], ["U8"]) for kind in shapes]))
            elif not isinstance(source, str):
                matched.append((weight, []))
            elif source in stored or not weight.optional:
                matched.append((weight, [take(source, weight.shape[::-1] if weight.transposed else weight.shape)]))
        for name in unused:
            if not re.fullmatch(self._family.ignored, name) and not (self._sees and _VISION.match(name)):
                reason = f"tensor {name} has no place in a {self._family.name} model with this config.json"
                raise self._checkpoint.error(reason)
        return matched

    def _checked(
        self, name: str, tensor: StoredTensor | None, shape: tuple[int, ...], dtypes: Collection[str]
    ) -> StoredTensor:
        error = self._checkpoint.error
        if tensor is None:
            raise error(f"it is incomplete: tensor {name} is missing")
        if tensor.dtype not in dtypes:
            raise error(f"tensor {name} is {tensor.dtype}; only {', '.join(dtypes)} can be converted")
        if tensor.shape != shape:
            raise error(f"tensor {name} has shape {tensor.shape}, but config.json implies {shape}")
        return tensor

    def _data(self, weight: Weight, pieces: Sequence[StoredTensor], type_name: str) -> Chunks:
        if isinstance(weight.source, Packed):
            yield from mxfp4.repack(pieces[0], pieces[1], slice(weight.source.part, None, weight.source.parts))
            return
        if isinstance(weight.source, np.ndarray):
            yield encoding.encode(weight.source, type_name)
        for rows in (rows for piece in pieces for rows in _slices(weight, piece)):
            try:
                yield encoding.encode(weight.transform(rows) if weight.transform else rows, type_name)
            except FloatingPointError:
                name = weight.source if isinstance(weight.source, str) else weight.target
                reason = f"tensor {name} has values that {type_name} cannot hold; try BF16"
                raise self._checkpoint.error(reason) from None


def _slices(weight: Weight, tensor: StoredTensor) -> Iterator[Floats]:
    whole = tensor.rows(0, tensor.shape[0]).T if weight.transposed else None
    count, *row = tensor.shape if whole is None else whole.shape
    step = max(1, _SLICE_VALUES // (math.prod(row) * weight.row_group)) * weight.row_group
    for start in range(0, count, step):
        stop = min(start + step, count)
        yield tensor.rows(start, stop) if whole is None else whole[start:stop].copy()


def _follows_type(weight: Weight) -> bool:
    return len(weight.shape) > 1 and not weight.keep_f32 and not isinstance(weight.source, Packed)


def _tensor_type(weight: Weight, type_name: str) -> ggml_types.TensorType:
    if not _follows_type(weight):
        return ggml_types.BY_NAME["MXFP4" if isinstance(weight.source, Packed) else "F32"]
    wanted = ggml_types.BY_NAME[type_name]
    return ggml_types.BY_NAME["F16"] if weight.shape[-1] % wanted.block_values else wanted
