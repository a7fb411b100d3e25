"""The settings that are lengths of time. Less than zero is for ever."""

import math

from ollama_native.wire.keep_alive import setting_s

HANG_TIMEOUT = "OLLAMA_NATIVE_HANG_TIMEOUT"
CLIENT_TIMEOUT = "OLLAMA_NATIVE_CLIENT_TIMEOUT"


def load_timeout_s() -> float:
    return setting_s("OLLAMA_LOAD_TIMEOUT", 300) or math.inf


def hang_timeout_s() -> float:
    """How long a worker may stand still. A GPU's driver can take minutes to compile for the first request."""
    return setting_s(HANG_TIMEOUT, 300) or math.inf


def client_timeout_s() -> float:
    """How long a client may stand still in the middle of sending a request or of reading a reply."""
    return setting_s(CLIENT_TIMEOUT, 600) or math.inf


def drain_timeout_s() -> float:
    """How long requests may go on after SIGTERM. Kubernetes kills a process 30 s after it."""
    return setting_s("OLLAMA_NATIVE_DRAIN_TIMEOUT", 25)
