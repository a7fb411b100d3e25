"""Reads safetensors files by rows. The `safetensors` package cannot give BF16 to NumPy, and maps whole files."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ollama_native import limits
from ollama_native.errors import ModelFileError
from ollama_native.formats.stream import reading_source


class _Types(Mapping[str, np.dtype[Any]]):
    """Importing `ml_dtypes` can take over half a second, which no load of a model should pay."""

    def __init__(self, **codes: str) -> None:
        self._codes = codes

    def __getitem__(self, name: str) -> np.dtype[Any]:
        if name == "BF16":
            import ml_dtypes  # noqa: F401 (teaches NumPy the name)
        return np.dtype(self._codes[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._codes)

    def __len__(self) -> int:
        return len(self._codes)


DTYPES = _Types(F32="<f4", F16="<f2", BF16="bfloat16")
_READABLE = _Types(F32="<f4", F16="<f2", BF16="bfloat16", U8="u1")
_MOST_DIMENSIONS, _MOST_VALUES = 32, 2**60
"""Of an array of F32 in NumPy."""


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def rows(self, start: int, stop: int) -> NDArray[np.float32]:
        return self.raw(start, stop).astype(np.float32, copy=False)

    def raw(self, start: int, stop: int) -> NDArray[Any]:
        dtype, row_values = _READABLE[self.dtype], math.prod(self.shape[1:])
        count = (stop - start) * row_values
        with reading_source(self.path):
            values = np.fromfile(self.path, dtype, count, offset=self.offset + start * row_values * dtype.itemsize)
        if values.size != count:
            raise ModelFileError(f"{self.path} is incomplete: it shrank while it was being read")
        return values.reshape(stop - start, *self.shape[1:])

    def run(self, rows: range) -> "StoredTensor":
        offset = self.offset + rows.start * math.prod(self.shape[1:]) * DTYPES[self.dtype].itemsize
        return StoredTensor(self.path, offset, self.dtype, (len(rows), *self.shape[1:]))

    def matrix(self, index: int, rows: int) -> "StoredTensor":
        """One of the matrices of `rows` rows that lie one after the other in this tensor."""
        size = rows * self.shape[-1] * DTYPES[self.dtype].itemsize
        return StoredTensor(self.path, self.offset + index * size, self.dtype, (rows, self.shape[-1]))


def read_tensors(path: Path) -> dict[str, StoredTensor]:
    with reading_source(path), path.open("rb") as file:
        size, start = path.stat().st_size, file.read(8)
        if start == b"version ":
            raise ModelFileError(f"{path} is incomplete: it is a Git LFS pointer; fetch the file with `git lfs pull`")
        header_size = int.from_bytes(start, "little")
        if header_size > limits.SAFETENSORS_HEADER.ceiling:
            raise ModelFileError(f"{path} is not a safetensors file")
        if size < 8 + header_size:
            raise ModelFileError(f"{path} is incomplete: it ends within its header; download it again")
        _check(path, header_size, "bytes in its header", limits.SAFETENSORS_HEADER)
        text = file.read(header_size)
    _check(path, text.count(b'"data_offsets"'), "tensors", limits.SAFETENSORS_TENSORS)
    try:
        entries = {name: entry for name, entry in json.loads(text).items() if name != "__metadata__"}
        tensors = {name: _tensor(path, 8 + header_size, entry) for name, entry in entries.items()}
        needed = 8 + header_size + max((entry["data_offsets"][1] for entry in entries.values()), default=0)
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        raise ModelFileError(f"{path} is not a safetensors file: its header is damaged") from None
    if size < needed:
        raise ModelFileError(f"{path} is incomplete: it has {size:,} of {needed:,} bytes; download it again")
    return tensors


def _check(path: Path, count: int, unit: str, limit: limits.Limit) -> None:
    if count > (most := limit.value()):
        raise ModelFileError(f"{path} has {count:,} {unit}, and {most:,} are allowed; {limit.advice}")


def _tensor(path: Path, data_offset: int, entry: dict[str, Any]) -> StoredTensor:
    start, stop = _counts(entry["data_offsets"])
    dtype, shape = entry["dtype"], _counts(entry["shape"])
    # A length of 0 would hide any others, and no array can have them.
    if not isinstance(dtype, str) or math.prod(filter(None, shape)) > _MOST_VALUES:
        raise ValueError("no type or shape of a tensor")
    if stop < start or (dtype in _READABLE and stop - start != math.prod(shape) * _READABLE[dtype].itemsize):
        raise ValueError("the offsets do not fit the shape")
    return StoredTensor(path, data_offset + start, dtype, shape)


def _counts(values: object) -> tuple[int, ...]:
    if not isinstance(values, list) or len(values) > _MOST_DIMENSIONS:
        raise ValueError("no short list")
    if not all(type(value) is int and 0 <= value < 2**64 for value in values):
        raise ValueError("no list of counts")
    return tuple(values)
