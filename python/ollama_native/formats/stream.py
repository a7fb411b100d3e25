"""Bytes on their way to a file: a copy, a download or a conversion."""

from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ollama_native.errors import ModelFileError

CHUNK_BYTES = 1 << 20
Chunks = Generator[bytes, None, None]


@dataclass(frozen=True)
class Stream:
    """The size comes first, so that the consumer can check for room and show progress before any work is done."""

    size: int
    chunks: Chunks

    @classmethod
    def of_file(cls, path: Path) -> "Stream":
        size = path.stat().st_size
        return cls(size, read_range(path, 0, size))


def open_source(path: Path) -> BinaryIO:
    """With an error of ours, since a bare `OSError` would be taken for a failure of the writer."""
    try:
        return path.open("rb")
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror}") from None


def read_range(path: Path, offset: int, size: int) -> Chunks:
    with path.open("rb") as file:
        file.seek(offset)
        while size:
            chunk = file.read(min(size, CHUNK_BYTES))
            if not chunk:
                raise ModelFileError(f"{path} is incomplete: it shrank while it was being read")
            size -= len(chunk)
            yield chunk
