"""The settings that are lengths of time."""

import math

from ollama_native import settings
from ollama_native.errors import InvalidRequestError
from ollama_native.wire.keep_alive import keep_alive_s

HANG_TIMEOUT = "OLLAMA_NATIVE_HANG_TIMEOUT"
CLIENT_TIMEOUT = "OLLAMA_NATIVE_CLIENT_TIMEOUT"


def load_timeout_s() -> float:
    return _duration_s("OLLAMA_LOAD_TIMEOUT", 300) or math.inf


def hang_timeout_s() -> float:
    """How long a worker may stand still. A GPU's driver can take minutes to compile for the first request."""
    return _duration_s(HANG_TIMEOUT, 300) or math.inf


def client_timeout_s() -> float:
    """How long a client may stand still in the middle of sending a request or of reading a reply."""
    return _duration_s(CLIENT_TIMEOUT, 600) or math.inf


def drain_timeout_s() -> float:
    """How long requests may go on after SIGTERM. Kubernetes kills a process 30 s after it."""
    return _duration_s("OLLAMA_NATIVE_DRAIN_TIMEOUT", 25)


def _duration_s(name: str, default_s: float) -> float:
    """A duration or seconds. Less than zero is for ever and, as in Ollama, anything unreadable is the default."""
    text = settings.text(name)
    try:
        return keep_alive_s(text + "s" * text[-1:].isdigit()) or 0.0
    except InvalidRequestError:
        return default_s
