"""Reads the header of a GGUF file and checks that the rest of the file is there."""

import math
import mmap
import os
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ollama_native import limits
from ollama_native.errors import ModelFileError, NotFoundError
from ollama_native.formats import ggml_types

MAGIC = b"GGUF"
DEFAULT_ALIGNMENT = 32
INT32, STRING, ARRAY = 5, 8, 9
SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
"""GGUF's numbers for all kinds of value but strings and arrays, with their `struct` codes."""
ARRAY_START = struct.Struct("<IIQ")
"""`ARRAY`, the kind of its items, and their number."""
SPLIT_NAME = re.compile(r"(?P<stem>.*)-(?P<part>\d{5})-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.IGNORECASE)

_MAX_DIMENSIONS = 4
_SHORT_BYTES = 1024


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: tuple[int, ...]
    """In ggml's order: the length of a row comes first."""
    type: ggml_types.TensorType
    offset: int = 0
    """From `Header.data_offset`."""

    @property
    def size(self) -> int:
        return self.type.size(self.shape)


class Metadata(Mapping[str, Any]):
    """Decodes a value when it is asked for, as most readers never look at the vocabulary. Arrays become lists."""

    def __init__(self, encoded: Mapping[str, bytes]) -> None:
        self.encoded = encoded
        """Each value as the file has it, starting with its type."""

    def __getitem__(self, key: str) -> Any:
        cursor = _Cursor(self.encoded[key])
        return cursor.value(cursor.scalar("I"))

    def __contains__(self, key: object) -> bool:
        return key in self.encoded

    def __iter__(self) -> Iterator[str]:
        return iter(self.encoded)

    def __len__(self) -> int:
        return len(self.encoded)

    def length(self, key: str) -> int:
        """Of an array; 0 for anything else. This and the next two decode no more than they must."""
        cursor = _Cursor(self.encoded.get(key, bytes(4)))
        if cursor.scalar("I") != ARRAY:
            return 0
        cursor.skip(4)
        return int(cursor.scalar("Q"))

    def item(self, key: str, index: int) -> Any:
        cursor, kind = self._past(key, index)
        return cursor.value(kind)

    def first(self, key: str, count: int) -> bytes:
        """The encoded array of that many items."""
        cursor, kind = self._past(key, count)
        return ARRAY_START.pack(ARRAY, kind, count) + cursor.data[ARRAY_START.size : cursor.position]

    def _past(self, key: str, items: int) -> tuple["_Cursor", int]:
        cursor = _Cursor(self.encoded[key])
        _, kind, _ = ARRAY_START.unpack_from(cursor.data, cursor.skip(ARRAY_START.size))
        cursor.skip_items(kind, items)
        return cursor, kind


@dataclass(frozen=True)
class Header:
    path: Path
    metadata: Metadata
    tensors: tuple[TensorInfo, ...]
    data_offset: int

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", ""))

    @property
    def part_number(self) -> int:
        """Its place among the parts of a split model, from 0."""
        number = self.metadata.get("split.no")
        return number if isinstance(number, int) else 0

    @property
    def parameters(self) -> int:
        return sum(math.prod(tensor.shape) for tensor in self.tensors)

    @property
    def file_type(self) -> str:
        """A name such as `Q4_K_M`. When the file does not say, the type of its largest tensor."""
        stated = self.metadata.get("general.file_type")
        for name, number in ggml_types.FILE_TYPES.items():
            if number == stated:
                return name
        return max(self.tensors, key=lambda tensor: tensor.size).type.name if self.tensors else "unknown"


def read_header(path: str | os.PathLike[str]) -> Header:
    """Raises `NotFoundError` if there is no such file, and `ModelFileError` if it is cut, damaged or not GGUF."""
    path = Path(path)
    try:
        if path.exists() and not path.is_file():
            raise ModelFileError(f"{path} is not a GGUF file")
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            _check_magic(path, file.read(64))
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                header = _parse(path, _Cursor(data))
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(f"file not found: {path}") from None
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror}") from None
    except EOFError:
        raise ModelFileError(f"{path} is incomplete: it ends within its header; download it again") from None
    except _Damaged as error:
        raise ModelFileError(f"{path} cannot be read as GGUF: {error}") from None
    needed = max((header.data_offset + tensor.offset + tensor.size for tensor in header.tensors), default=0)
    if size < needed:
        raise ModelFileError(f"{path} is incomplete: it has {size:,} of {needed:,} bytes; download it again")
    return header


def parts(path: str | os.PathLike[str]) -> tuple[Path, ...]:
    """All files of the model that `path` belongs to, in order. A split model is known by its file names."""
    path = Path(path)
    if not os.path.exists(path):
        raise NotFoundError(f"file not found: {path}")
    found = tuple(path.with_name(name) for name in part_names(path.name))
    for part in found:
        if not part.exists():
            raise ModelFileError(f"the split model is incomplete: {part} is missing")
    return found


def part_names(name: str) -> list[str]:
    split = SPLIT_NAME.fullmatch(name)
    if not split or not 1 <= int(split["part"]) <= int(split["count"]):
        return [name]
    return [f"{split['stem']}-{n + 1:05}-of-{split['count']}{split['suffix']}" for n in range(int(split["count"]))]


def read_parts(paths: Sequence[Path]) -> list[Header]:
    """The headers of a model's files, once it is clear that they make one whole model."""
    headers = [read_header(path) for path in paths]
    for index, header in enumerate(headers):
        count = header.metadata.get("split.count") or 1
        if count != len(headers):
            raise ModelFileError(
                f"{header.path} is one of {count} parts, but {len(headers)} were found; "
                "the model is incomplete unless all lie in one folder, named NAME-00001-of-0000N.gguf and so on"
            )
        if header.part_number != index:
            raise ModelFileError(f"{header.path} is not part {index + 1} of its model; was it renamed?")
    names = [tensor.name for header in headers for tensor in header.tensors]
    if not len(set(names)) == len(names) == headers[0].metadata.get("split.tensors.count", len(names)):
        raise ModelFileError(f"the tensors of {paths[0]} are repeated or missing; are its parts from one model?")
    return headers


def _check_magic(path: Path, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise ModelFileError(f"{path} is incomplete: it is a Git LFS pointer; fetch the file with `git lfs pull`")
    if not MAGIC.startswith(start[:4]):
        raise ModelFileError(f"{path} is not a GGUF file")
    if len(start) < 4:
        raise EOFError


def _parse(path: Path, cursor: "_Cursor") -> Header:
    cursor.skip(len(MAGIC))
    version = cursor.scalar("I")
    if version not in (2, 3):
        raise _Damaged("it is big-endian" if version >> 24 in (2, 3) else f"its version is {version}, not 2 or 3")
    tensor_count, key_count = (cursor.count(unit, limits.GGUF_ENTRIES) for unit in ("tensors", "keys"))
    encoded = {}
    for _ in range(key_count):
        key, start = cursor.value(STRING), cursor.position
        cursor.skip_value(cursor.scalar("I"))
        encoded[key] = cursor.data[start : cursor.position]
    metadata = Metadata(encoded)
    tensors = tuple(_tensor(cursor) for _ in range(tensor_count))
    alignment = metadata.get("general.alignment", DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment < 1 or alignment & (alignment - 1):
        raise _Damaged(f"its alignment, {alignment!r:.20}, is not a power of two")
    return Header(path, metadata, tensors, cursor.position + -cursor.position % alignment)


def _tensor(cursor: "_Cursor") -> TensorInfo:
    name, dimensions = cursor.value(STRING), cursor.scalar("I")
    if dimensions > _MAX_DIMENSIONS:
        raise _Damaged(f"tensor {name!r:.70} has {dimensions} dimensions")
    shape = tuple(cursor.scalar("Q") for _ in range(dimensions))
    number = cursor.scalar("I")
    if number not in ggml_types.BY_NUMBER:
        raise _Damaged(f"tensor {name!r:.70} has type {number}, which this version of ollama-native does not know")
    return TensorInfo(name, shape, ggml_types.BY_NUMBER[number], cursor.scalar("Q"))


class _Damaged(Exception):
    pass


def _within(count: int, unit: str, limit: limits.Limit) -> int:
    if count > (most := limit.value()):
        raise _Damaged(f"it claims {count:,} {unit}, and {most:,} are allowed; {limit.advice}")
    return count


class _Cursor:
    """Walks over encoded values. Raises `EOFError` when they run past the end of the data."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data
        self.position = 0

    def skip(self, size: int) -> int:
        start, self.position = self.position, self.position + size
        if self.position > len(self.data):
            raise EOFError
        return start

    def scalar(self, code: str) -> Any:
        return struct.unpack_from("<" + code, self.data, self.skip(struct.calcsize(code)))[0]

    def count(self, unit: str, limit: limits.Limit) -> int:
        return _within(self.scalar("Q"), unit, limit)

    def value(self, kind: int) -> Any:
        if kind == STRING:
            # A vocabulary has too many strings to look the limit up for each.
            size = self.scalar("Q")
            start = self.skip(size if size < _SHORT_BYTES else _within(size, "bytes in a string", limits.GGUF_VALUE))
            return self.data[start : self.position].decode(errors="replace")
        if kind == ARRAY:
            kind = self.scalar("I")
            return [self.value(kind) for _ in range(self.scalar("Q"))]
        return self.scalar(SCALARS[kind])

    def skip_value(self, kind: int) -> None:
        items = 1
        if kind == ARRAY:
            kind, items = self.scalar("I"), self.count("items in an array", limits.GGUF_ITEMS)
        self.skip_items(kind, items)

    def skip_items(self, kind: int, items: int) -> None:
        if kind != STRING and kind not in SCALARS:
            raise _Damaged(f"a value has the unknown type {kind}")
        size = self._strings_size(items) if kind == STRING else items * struct.calcsize(SCALARS[kind])
        self.skip(_within(size, "bytes in a value", limits.GGUF_VALUE))

    def _strings_size(self, items: int) -> int:
        # This loop is nearly all of the time that a header takes: a large vocabulary has 300,000 strings.
        length_at, data, end = struct.Struct("<Q").unpack_from, self.data, self.position
        try:
            for _ in range(items):
                end += 8 + length_at(data, end)[0]
        except (struct.error, OverflowError):
            end += 8  # The next length lies past the end of the data, and so does the size that we report.
        return end - self.position
