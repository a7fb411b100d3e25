"""A file that arrives out of order, and the record that lets a later process carry on with it."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]
"""From the first byte to just after the last."""

FORMAT_VERSION = 1

_DATA = "data"
_RECORD = "progress.json"
# Chunks this close to the reader stay in memory for it. It covers a piece for each of the usual streams.
_WINDOW_BYTES = 160 << 20
# The reader takes large blocks, as it must win back the GIL after each.
_MIN_BLOCK_BYTES = 1 << 20
_MAX_BLOCK_BYTES = 8 << 20


class Partial:
    """Any thread may write, and one may read in order. No byte is written twice, so what was read stays true."""

    def __init__(self, folder: Path, size: int) -> None:
        self.size = size
        self.path = folder / _DATA
        self._record = folder / _RECORD
        self._held = recorded(folder, size)
        if not self._held:
            self.discard()
        folder.mkdir(parents=True, exist_ok=True)
        self._file = self.path.open("r+b" if self._held else "xb", buffering=0)
        self._changed = threading.Condition(threading.Lock())
        self._unread: dict[int, bytes] = {}
        self._read_to = 0
        self.complete = threading.Event()
        if self.received == size:
            self.complete.set()

    @property
    def received(self) -> int:
        return sum(end - start for start, end in self._held)

    def gaps(self, start: int, end: int) -> list[Span]:
        """What is missing between the two offsets."""
        found = []
        for held_start, held_end in self._held:
            if held_start >= end:
                break
            if held_start > start:
                found.append((start, held_start))
            start = max(start, held_end)
        return [*found, (start, end)] if start < end else found

    def write(self, offset: int, chunk: bytes) -> None:
        with self._changed:
            for start, end in self.gaps(offset, min(offset + len(chunk), self.size)):
                self._put(start, chunk[start - offset : end - offset])
            if self._readable():
                self._changed.notify()

    def next_block(self, timeout_s: float) -> bytes | None:
        """The next bytes in order, which are none if they do not come in time. `None` is the end of the file."""
        with self._changed:
            if self._read_to == self.size:
                return None
            if not self._changed.wait_for(self._readable, timeout_s):
                return b""
            start, limit = self._read_to, min(self._held[0][1], self._read_to + _MAX_BLOCK_BYTES)
            chunks = list(self._take_unread(limit))
            if not chunks:
                self._read_to = min([limit, *self._unread])
        return b"".join(chunks) or self._read_back(start, self._read_to)

    def checkpoint(self) -> None:
        """Record what has reached the disk, so that the record is true even after a power cut."""
        held = self._held
        with self.path.open("rb+") as file:
            os.fsync(file.fileno())
        with self._changed:
            if not self._file.closed:
                self._save(held)

    def close(self) -> None:
        """Does not wait for the disk, since a cancel must be prompt. The digest would expose what got lost."""
        with self._changed:
            self._file.close()
            self._unread.clear()
            with suppress(OSError):  # On a full disk the last checkpoint must do.
                self._save(self._held)

    def discard(self) -> None:
        # Never emptied in place: the data may be linked to a stored blob.
        self._record.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)

    def _put(self, start: int, chunk: bytes) -> None:
        self._file.seek(start)
        written = 0
        while written < len(chunk):
            written += self._file.write(chunk[written:])
        if start < self._read_to + _WINDOW_BYTES:
            self._unread[start] = chunk
        # Replaced, never changed, so that it can be read without the lock.
        self._held = _joined([*self._held, (start, start + len(chunk))])
        if self._held[0] == (0, self.size):
            self.complete.set()

    def _readable(self) -> bool:
        in_order = self._held[0][1] if self._held and self._held[0][0] == 0 else 0
        return in_order >= min(self._read_to + _MIN_BLOCK_BYTES, self.size)

    def _take_unread(self, limit: int) -> Iterator[bytes]:
        while self._read_to < limit and (chunk := self._unread.pop(self._read_to, None)):
            self._read_to += len(chunk)
            yield chunk

    def _read_back(self, start: int, end: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read(end - start)

    def _save(self, held: list[Span]) -> None:
        pending = self._record.with_suffix(".new")
        pending.write_text(json.dumps({"version": FORMAT_VERSION, "size": self.size, "held": held}))
        os.replace(pending, self._record)


def recorded(folder: Path, size: int) -> list[Span]:
    """What an earlier download left. Nothing, if its record is missing, damaged or of another version."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        held = [(int(start), int(end)) for start, end in record["held"]]
        length = (folder / _DATA).stat().st_size
        if (record["version"], record["size"]) != (FORMAT_VERSION, size):
            return []
    except (KeyError, OSError, OverflowError, TypeError, ValueError):
        return []
    return _joined(held) if all(0 <= start < end <= length <= size for start, end in held) else []


def _joined(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined
