"""What passes between a process and its child: pickles, each after its length.

The parent sends a function that builds a host, then `(id, request, stream)` to submit and `(id,)` to cancel.
The child answers `(READY, [])` or `(READY, [Failed])` once, and then `(id, events)`.
While it builds, it may send `(ASKING, [question])`, and wait for `(ASKING, answer)`.
It sends `(RUNNING, [id])` as it takes up a request, and `(QUEUED, [id])` if that has to wait again for its turn.
To each `(PULSE,)` it answers `(PULSE, [count])`, with the number of pulses for which some work has stood still.
"""

import os
import pickle
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ollama_native.events import Progress, Text

QUEUED = -4
RUNNING = -3
PULSE = -2
ASKING = -1
READY = 0
PULLED = Progress("success")

_LENGTH = struct.Struct("<Q")
_PIPE_BYTES = 65536


@dataclass(frozen=True)
class Asking:
    """Marks a function that builds a host and takes one argument: a function that asks the parent a question."""

    build: Callable[[Callable[[Any], Any]], object]


def is_last(event: object) -> bool:
    return event == PULLED if isinstance(event, Progress) else not isinstance(event, Text)


def frame(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(data)) + data


def write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


class Reader:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._buffer = bytearray()

    def read(self) -> list[Any] | None:
        """The messages that one system call completes, or `None` once the other side has gone."""
        data = os.read(self._fd, _PIPE_BYTES)
        if not data:
            return None
        buffer = self._buffer
        buffer += data
        messages = []
        while len(buffer) >= _LENGTH.size and len(buffer) >= (end := _LENGTH.size + _LENGTH.unpack_from(buffer)[0]):
            messages.append(pickle.loads(buffer[_LENGTH.size : end]))
            del buffer[:end]
        return messages
