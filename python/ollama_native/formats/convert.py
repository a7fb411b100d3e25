"""Converts a safetensors checkpoint to GGUF, a slice of a tensor at a time."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ollama_native.errors import ModelFileError
from ollama_native.formats import encoding, ggml_types, gguf_writer, mxfp4
from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families import family_of
from ollama_native.formats.families.family import Floats, Packed, Part, Rows, Stack, Weight
from ollama_native.formats.gguf_file import TensorInfo
from ollama_native.formats.safetensors_file import DTYPES, StoredTensor, read_tensors
from ollama_native.formats.stream import Chunks, Stream
from ollama_native.formats.towers import tower_of
from ollama_native.formats.towers.tower import Tower
from ollama_native.formats.vocabulary import convert_vocabulary

# Half a megabyte of floats, so that the several passes of quantising stay in the second-level cache.
_SLICE_VALUES = 1 << 17
_QUANTIZATION_VERSION = 2
_KEEP_MXFP4 = ("MXFP4_MOE", *ggml_types.ONE_PASS_TYPES)
_VISION = re.compile(r"(model\.)?(vision_tower|vision_model|multi_modal_projector|connector|visual)\.")
_TEXT_ONLY = "so the model will read text only"

_Matched: TypeAlias = list[tuple[Weight, list[StoredTensor]]]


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
        self.warnings: list[str] = []
        self._sees = "vision_config" in checkpoint.config
        self._tower = self._checked_tower() if self._sees else None

    def _checked_tower(self) -> tuple[Tower, dict[str, bytes]] | None:
        """With its metadata. The text model is of use without it, so it is not refused for its tower's sake."""
        checkpoint = replace(self._checkpoint, label=f"the vision tower of {self._checkpoint.label}")
        try:
            with checkpoint.reading():
                if tower := tower_of(checkpoint, self._family):
                    metadata = {"general.name": Path(self._checkpoint.label).name, **tower.metadata()}
                    return tower, {key: gguf_writer.encode(value) for key, value in metadata.items()}
            self.warnings.append(f"the vision tower is left out, {_TEXT_ONLY}")
        except ModelFileError as error:
            self.warnings.append(f"{error}; it is left out, {_TEXT_ONLY}")
        return None

    @property
    def default_type(self) -> str:
        return "Q8_0" if self._family.pooling is None else self._family.embedding_type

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
        stored = self._stored(shards, self._family)
        if self._family.has_dense_layers:
            for folder, path in self._checkpoint.module_weights().items():
                stored |= {f"{folder}/{name}": tensor for name, tensor in read_tensors(path).items()}
        with self._checkpoint.reading():
            weights = self._match(self._family, stored)
        type_name = type_name or _stored_type(weights)
        file_type = "MXFP4_MOE" if self._family.quantization else type_name
        return self._write(self._metadata, weights, type_name, file_type)

    def projector(self, shards: Collection[Path], text_type: str | None = None) -> Stream | None:
        """The vision tower as a GGUF file of its own, if there is one. It is never quantised.

        A tower in a 16-bit type keeps it. Any other gets `text_type` if that is a type of floats, else F16.
        """
        if self._tower is None:
            return None
        tower, metadata = self._tower
        stored = self._stored(shards, tower)
        if not stored:  # Text-only fine-tunes often keep the config of their base.
            self.warnings.append(f"the checkpoint has no weights for its vision tower, {_TEXT_ONLY}")
            return None
        stored |= {name: each for name, each in self._stored(shards, self._family).items() if name in tower.borrowed}
        with self._checkpoint.reading():
            weights = self._match(tower, stored)
        if (type_name := _stored_type(weights)) == "F32":
            type_name = text_type if text_type in ggml_types.FLOATS else "F16"
        return self._write(metadata, weights, type_name, type_name)

    def _stored(self, shards: Collection[Path], part: Part) -> dict[str, StoredTensor]:
        """Each tensor is either the tower's or the text model's."""
        return {
            part.source_name(name): tensor
            for path in shards
            for name, tensor in read_tensors(path).items()
            if bool(self._sees and _VISION.match(name)) == isinstance(part, Tower)
        }

    def _write(self, metadata: Mapping[str, bytes], weights: _Matched, type_name: str, file_type: str) -> Stream:
        tensors = []
        for weight, pieces in weights:
            info = TensorInfo(weight.target, weight.shape[::-1], _tensor_type(weight, type_name))
            tensors.append((info, self._data(weight, pieces, info.type.name)))
        stated = {"general.file_type": gguf_writer.encode(ggml_types.FILE_TYPES[file_type])}
        return gguf_writer.write({**metadata, **stated}, tensors)

    def _match(self, part: Part, stored: Mapping[str, StoredTensor]) -> _Matched:
        """Pair each weight with its tensors. One that is left over would be a part of the model silently lost."""
        unused = dict(stored)

        def take(name: str, shape: tuple[int, ...], dtypes: Collection[str] = DTYPES) -> StoredTensor:
            unused.pop(name, None)
            return self._checked(name, stored.get(name), shape, dtypes)

        matched: _Matched = []
        for weight in part.weights():
            source = weight.source
            if isinstance(source, Stack):
                count, rows, columns = weight.shape
                telltale, shape = source.telltale
                if telltale in stored and stored[telltale].shape == shape:
                    fused = take(source.fused, (count, columns, source.parts * rows))
                    pieces = [fused.matrix(expert, columns) for expert in range(count)]
                    weight = replace(weight, transposed=True)
                elif source.fused in stored:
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
            if not re.fullmatch(part.ignored, name):
                reason = f"tensor {name} has no place in a {part.name} model with this config.json"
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
    if whole is not None and isinstance(weight.source, Stack):
        whole = np.split(whole, weight.source.parts)[weight.source.part]
    count, *row = tensor.shape if whole is None else whole.shape
    step = max(1, _SLICE_VALUES // (math.prod(row) * weight.row_group)) * weight.row_group
    for start in range(0, count, step):
        stop = min(start + step, count)
        yield tensor.rows(start, stop) if whole is None else whole[start:stop].copy()


def _stored_type(weights: _Matched) -> str:
    """The smallest type that loses nothing."""
    dtypes = {tensor.dtype for weight, pieces in weights for tensor in pieces if _follows_type(weight)}
    return dtypes.pop() if len(dtypes) == 1 else "F32"


def _follows_type(weight: Weight) -> bool:
    return len(weight.shape) > 1 and not weight.keep_f32 and not isinstance(weight.source, Packed)


def _tensor_type(weight: Weight, type_name: str) -> ggml_types.TensorType:
    if not _follows_type(weight):
        return ggml_types.BY_NAME["MXFP4" if isinstance(weight.source, Packed) else "F32"]
    wanted = ggml_types.BY_NAME[type_name]
    return ggml_types.BY_NAME["F16"] if weight.shape[-1] % wanted.block_values else wanted
