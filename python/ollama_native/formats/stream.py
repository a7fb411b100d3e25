"""Bytes on their way to a file: a copy, a download or a conversion."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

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
        with reading_source(path):
            size = path.stat().st_size
        return cls(size, source_range(path, 0, size))


@contextmanager
def reading_source(path: Path) -> Iterator[None]:
    """Raises an error of ours, since a bare `OSError` would be taken for a failure of the writer."""
    try:
        yield
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror}") from None


def source_range(path: Path, offset: int, size: int) -> Chunks:
    with reading_source(path):
        yield from read_range(path, offset, size)


def read_range(path: Path, offset: int, size: int) -> Chunks:
    """For a caller that has its own words for an `OSError`."""
    with path.open("rb") as file:
        file.seek(offset)
        while size:
            chunk = file.read(min(size, CHUNK_BYTES))
            if not chunk:
                raise ModelFileError(f"{path} is incomplete: it shrank while it was being read")
            size -= len(chunk)
            yield chunk
