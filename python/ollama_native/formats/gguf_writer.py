"""Writes GGUF as a stream, so that no more than a slice of one tensor is ever in memory."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from ollama_native.formats.gguf_file import (
    ARRAY,
    ARRAY_START,
    DEFAULT_ALIGNMENT,
    INT32,
    MAGIC,
    SCALARS,
    STRING,
    Header,
    TensorInfo,
)
from ollama_native.formats.stream import Chunks, Stream, source_range

Value: TypeAlias = str | bytes | bool | int | float | list[str] | list[int] | list[float]
"""Numbers get the 32-bit types that llama.cpp asks for: integers are unsigned alone and signed in a list."""

_VERSION = 3
_UINT8, _UINT32, _FLOAT32, _BOOL = 0, 4, 6, 7


def encode(value: Value) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", STRING) + _string(value)
    if isinstance(value, bytes):
        return ARRAY_START.pack(ARRAY, _UINT8, len(value)) + value
    if not isinstance(value, list):
        kind = _BOOL if isinstance(value, bool) else _UINT32 if isinstance(value, int) else _FLOAT32
        return struct.pack(f"<I{SCALARS[kind]}", kind, value)
    if not value or isinstance(value[0], str):
        return ARRAY_START.pack(ARRAY, STRING, len(value)) + b"".join(_string(str(item)) for item in value)
    kind = INT32 if isinstance(value[0], int) else _FLOAT32
    return ARRAY_START.pack(ARRAY, kind, len(value)) + struct.pack(f"<{len(value)}{SCALARS[kind]}", *value)


def encode_header(metadata: Mapping[str, bytes], tensors: Sequence[TensorInfo]) -> bytes:
    """Of a file with this `encode`d metadata. The tensors' offsets are worked out here."""
    header = bytearray(MAGIC + struct.pack("<IQQ", _VERSION, len(tensors), len(metadata)))
    for key, value in metadata.items():
        header += _string(key) + value
    offset = 0
    for tensor in tensors:
        rank = len(tensor.shape)
        header += _string(tensor.name) + struct.pack(f"<I{rank}QIQ", rank, *tensor.shape, tensor.type.number, offset)
        offset += tensor.size + len(_padding(tensor.size))
    return bytes(header + _padding(len(header)))


def write(metadata: Mapping[str, bytes], tensors: Sequence[tuple[TensorInfo, Iterable[bytes]]]) -> Stream:
    """A file of `encode`d metadata and of tensors, each with its data."""
    header = encode_header(metadata, [tensor for tensor, _ in tensors])

    def chunks() -> Chunks:
        yield header
        for tensor, data in tensors:
            yield from data
            yield _padding(tensor.size)

    return Stream(len(header) + sum(tensor.size + len(_padding(tensor.size)) for tensor, _ in tensors), chunks())


def merge(parts: Sequence[Header]) -> Stream:
    """The parts of a split model as one file. A whole file is passed on byte for byte, to keep its digest."""
    if len(parts) == 1:
        return Stream.of_file(parts[0].path)
    tensors = [
        (tensor, source_range(part.path, part.data_offset + tensor.offset, tensor.size))
        for part in parts
        for tensor in part.tensors
    ]
    return write(portable(parts[0].metadata.encoded), tensors)


def portable(metadata: Mapping[str, bytes]) -> dict[str, bytes]:
    """Without the keys that say how the old file was laid out."""
    return {key: value for key, value in metadata.items() if not key.startswith(("split.", "general.alignment"))}


def _string(text: str) -> bytes:
    data = text.encode()
    return struct.pack("<Q", len(data)) + data


def _padding(size: int) -> bytes:
    return bytes(-size % DEFAULT_ALIGNMENT)
