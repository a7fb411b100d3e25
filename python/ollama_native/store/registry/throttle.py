"""The limit on the rate of downloads, which all pulls of a process share."""

import threading
import time

from ollama_native import settings
from ollama_native.errors import InvalidRequestError

VARIABLE = "OLLAMA_NATIVE_DOWNLOAD_RATE"

# Time that a late reader may make up for. Without it, each overlong sleep would lower the rate.
_CREDIT_S = 0.05


def configured_rate() -> float:
    """In bytes a second. Zero is no limit."""
    text = settings.text(VARIABLE) or "0"
    rate = settings.size_bytes(text.removesuffix("/s").removesuffix("/S"))
    if rate is None:
        raise InvalidRequestError(f"{VARIABLE} is {text!r:.40}; give bytes a second, as in 500K, 10MB or 1.5MiB")
    return rate


class Throttle:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._paid_until = 0.0

    def delay_s(self, size: int, rate: float) -> float:
        """How long the reader of `size` bytes must wait before it reads more."""
        with self._lock:
            now = time.monotonic()
            self._paid_until = max(self._paid_until, now - _CREDIT_S) + size / rate
            return self._paid_until - now


SHARED = Throttle()
