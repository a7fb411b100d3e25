"""The tensors of a GGUF file, read in slices of rows and in another type if need be."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ollama_native.errors import ModelFileError
from ollama_native.formats import encoding
from ollama_native.formats.ggml_types import BY_NAME, FLOATS, TensorType
from ollama_native.formats.gguf_file import Header, TensorInfo
from ollama_native.formats.safetensors_file import DTYPES
from ollama_native.formats.stream import source_range

F32, F16 = BY_NAME["F32"], BY_NAME["F16"]

_SLICE_VALUES = 1 << 18
_NOT_FOR_WEIGHTS = ("I8", "I16", "I32", "I64", "F64", "Q8_1", "Q8_K", "F8_E4M3")


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    """In ggml's order."""
    type: TensorType
    path: Path
    offset: int

    @classmethod
    def of(cls, header: Header, info: TensorInfo) -> "Tensor":
        return cls(info.name, info.shape, info.type, header.path, header.data_offset + info.offset)

    def checked(self, shape: tuple[int | None, ...]) -> "Tensor":
        """`None` stands for any length. Writers differ on whether they leave out last dimensions of 1."""
        found = self.shape + (1,) * (len(shape) - len(self.shape))
        wanted = shape + (1,) * (len(found) - len(shape))
        if not all(length and expected in (None, length) for length, expected in zip(found, wanted, strict=True)):
            expected = ", ".join("any" if length is None else str(length) for length in shape)
            raise ModelFileError(f"tensor {self.name} has the shape {list(self.shape)}, not [{expected}]")
        kind = self.type
        if kind.name in _NOT_FOR_WEIGHTS or kind != BY_NAME[kind.name] or found[0] % kind.block_values:
            raise ModelFileError(f"tensor {self.name} cannot have the type {kind.name}")
        return replace(self, shape=found[: len(shape)])

    def row(self, index: int) -> "Tensor":
        return replace(self, shape=self.shape[:1], offset=self.offset + index * self.type.size(self.shape[:1]))

    def data(self, kind: TensorType) -> Iterator[bytes]:
        return (rows.tobytes() for rows in self.slices(kind))

    def slices(self, kind: TensorType, group_rows: int = 1) -> Iterator[NDArray[np.uint8]]:
        """Bytes in its own type or a float type, by group of rows, row and byte. No group is cut."""
        row_bytes, rows = self.type.size(self.shape[:1]), math.prod(self.shape[1:])
        step = max(1, _SLICE_VALUES // (self.shape[0] * group_rows)) * group_rows
        for start in range(0, rows, step):
            data = b"".join(self.read(start * row_bytes, min(step, rows - start) * row_bytes))
            if kind != self.type:
                data = self._converted(data, kind)
            yield np.frombuffer(data, np.uint8).reshape(-1, group_rows, kind.size(self.shape[:1]))

    def read(self, start: int, size: int) -> Iterator[bytes]:
        return source_range(self.path, self.offset + start, size)

    def _converted(self, data: bytes, kind: TensorType) -> bytes:
        if self.type.name in FLOATS:
            values = np.frombuffer(data, DTYPES[self.type.name]).astype(np.float32)
        else:
            from ollama_native.native import core

            values = core.dequantize(self.type.number, data)
        try:
            return encoding.encode(values, kind.name)
        except FloatingPointError:
            raise ModelFileError(f"tensor {self.name} has a value that {kind.name} cannot hold") from None


def common_type(tensors: Iterable[Tensor]) -> TensorType:
    """For tensors that become one. F16 rounds far less than quantising did, but lacks the range of BF16."""
    kinds = {tensor.type for tensor in tensors}
    if len(kinds) == 1:
        return kinds.pop()
    return F32 if kinds & {F32, BY_NAME["BF16"]} else F16
