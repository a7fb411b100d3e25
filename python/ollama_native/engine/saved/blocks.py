"""How a prompt is cut into blocks, and what they travel between."""

import hashlib
import threading
from array import array
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol, TypeVar

from ollama_native.engine.sequence import Sequence

BLOCK_TOKENS = 64
"""Fewer than this are computed again after the last block that a prompt shares. A block takes 1 to 20 MB."""

_T = TypeVar("_T")


class Cells(Protocol):
    """The operations of a native context."""

    def export_cells(self, sequence: int, start: int, stop: int) -> bytes: ...
    def import_cells(self, sequence: int, state: bytes, stop: int) -> bool: ...
    def import_state(self, sequence: int, state: bytes, length: int) -> bool: ...


class Disk(Protocol):
    """See `BlockFolder`. Any of these may be slow, so the engine's thread calls none."""

    def has(self, chain: list[bytes], index: int) -> bool: ...
    def read(self, chain: list[bytes], index: int) -> bytes | None: ...
    def discard(self, chain: list[bytes], index: int) -> None: ...
    def use(self, chain: list[bytes]) -> list[int]: ...
    def write(self, chain: list[bytes], index: int, state: bytes) -> bool: ...


@dataclass(frozen=True)
class Blocks:
    cells: Cells
    disk: Disk
    key: bytes
    """Stands for all that shapes the cells' values, apart from the tokens."""
    block_tokens: int
    recurrent: bool = False
    """Then blocks are of use only together with the state at their end. See `state_chain`."""

    def chain(self, sequence: Sequence) -> list[bytes]:
        """A digest for each whole block, of its tokens and of all before them. It ends before any span or image."""
        length = min([len(sequence.tokens), *(s.start for s in sequence.spans), *(s.start for s in sequence.images)])
        chain = [self.key]
        for stop in range(self.block_tokens, length + 1, self.block_tokens):
            tokens = array("i", sequence.tokens[stop - self.block_tokens : stop])
            chain.append(hashlib.sha256(chain[-1] + tokens.tobytes()).digest())
        return chain[1:]

    def stop(self, index: int) -> int:
        """The position after a block's last."""
        return (index + 1) * self.block_tokens


def state_chain(chain: list[bytes], count: int) -> list[bytes]:
    """The recurrent state after `count` blocks is filed as if it were a block that follows them, at index `count`."""
    return [*chain[:count], hashlib.sha256(chain[count - 1] + b"state").digest()]


def in_background(task: Callable[[], _T]) -> Future[_T]:
    """On a daemon thread, since an executor's would keep the interpreter waiting for a disk that hangs.

    For the same reason, `task` must not refer to the model, whose memory it would hold.
    """
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)

    try:
        threading.Thread(target=run, name="ollama-native disk", daemon=True).start()
    except RuntimeError:  # From Python 3.12 on, an exit hook cannot start one.
        run()
    return future
