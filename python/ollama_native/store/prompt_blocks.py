"""The files of the saved prompt cache: one for each block of a prompt, least recently used out first."""

import logging
import os
import re
import struct
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import filelock

log = logging.getLogger(__name__)

VERSION = 1
_MAGIC = b"ONPC"
_HEADER = struct.Struct("<4sI32sQI")
"""The magic, the version, the block's digest, and the size and CRC-32 of what follows."""
_FILE_NAME = re.compile(r"[0-9a-f]{64}-(\d+)\.kv", re.ASCII)
_LOCK_S = 5.0


class _File(NamedTuple):
    """They sort in the order of removal: the least recently used, and of one prompt the last block."""

    used_ns: int
    minus_index: int
    size_bytes: int
    path: str


class BlockFolder:
    """Threads and processes may share a folder. A fault of the disk is a block that is missing or not saved.

    A `chain` has the digest of each of a prompt's blocks. A block is useless without those before it, so it is never
    marked as used later than they are.
    """

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._folder = folder
        self._most_bytes = most_bytes
        self._warned = False

    def has(self, chain: list[bytes], index: int) -> bool:
        return os.path.exists(self._path(chain, index))

    def read(self, chain: list[bytes], index: int) -> bytes | None:
        try:
            with self._path(chain, index).open("rb", buffering=0) as file:
                stat = os.fstat(file.fileno())
                # A checksum is no defence against what another user has put there.
                if hasattr(os, "geteuid") and stat.st_uid != os.geteuid():
                    return None
                header = file.read(_HEADER.size)
                state = file.read() if stat.st_size <= self._most_bytes else b""
        except (OSError, MemoryError):
            return None
        if header == _header(chain[index], state):
            return state
        self.discard(chain, index)
        return None

    def discard(self, chain: list[bytes], index: int) -> None:
        with suppress(OSError):
            self._path(chain, index).unlink()

    def use(self, chain: list[bytes]) -> list[int]:
        """Mark the blocks as used, and return the indices of those that are missing."""
        missing, now_ns = [], time.time_ns()
        for index in range(len(chain)):
            try:
                os.utime(path := self._path(chain, index), ns=(now_ns, now_ns))
            except OSError:
                if not os.path.exists(path):
                    missing.append(index)
        return missing

    def write(self, chain: list[bytes], index: int, state: bytes) -> bool:
        """False if the block was not saved, and so those after it need not be offered."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with filelock.FileLock(self._folder / "blocks.lock", timeout=_LOCK_S, mode=0o600):
                return self._path(chain, index).exists() or self._add(chain, index, state)
        except (OSError, NotImplementedError) as error:  # The second, where a file system has no locks.
            if not self._warned:
                self._warned = True
                log.warning("prompts cannot be saved in %s: %s", self._folder, error)
            return False

    def _add(self, chain: list[bytes], index: int, state: bytes) -> bool:
        try:
            used_ns = self._path(chain, index - 1).stat().st_mtime_ns if index else time.time_ns()
        except FileNotFoundError:
            return False
        path = self._path(chain, index)
        if not self._make_room(_File(used_ns, -index, _HEADER.size + len(state), str(path))):
            return False
        # Under the lock one name is enough, and so what a killed process leaves is gone with the next block.
        pending = self._folder / "block.pending"
        pending.unlink(missing_ok=True)
        try:
            with open(pending, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(_header(chain[index], state))
                file.write(state)
            os.utime(pending, ns=(used_ns, used_ns))
            os.replace(pending, path)
        finally:
            pending.unlink(missing_ok=True)
        return True

    def _make_room(self, new: _File) -> bool:
        """False if `new` is itself the first that should go, as the end of a prompt that exceeds the bound is."""
        if new.size_bytes > self._most_bytes:
            return False
        files = sorted([*self._files(), new])
        excess = sum(file.size_bytes for file in files) - self._most_bytes
        fits = True
        for file in files:
            if excess <= 0:
                break
            excess -= file.size_bytes
            fits &= file is not new
            Path(file.path).unlink(missing_ok=True)
        return fits

    def _files(self) -> list[_File]:
        files, now_ns = [], time.time_ns()
        with os.scandir(self._folder) as entries:
            for entry in entries:
                if match := _FILE_NAME.fullmatch(entry.name):
                    with suppress(FileNotFoundError):
                        stat = entry.stat()
                        # After the clock is set back, files from its future would never make way.
                        used_ns = stat.st_mtime_ns if stat.st_mtime_ns < now_ns + 60 * 10**9 else 0
                        files.append(_File(used_ns, -int(match[1]), stat.st_size, entry.path))
        return files

    def _path(self, chain: list[bytes], index: int) -> Path:
        return self._folder / f"{chain[index].hex()}-{index}.kv"


def _header(digest: bytes, state: bytes) -> bytes:
    return _HEADER.pack(_MAGIC, VERSION, digest, len(state), zlib.crc32(state))
