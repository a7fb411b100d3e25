"""The settings that are lengths of time."""

import math

from ollama_native import settings
from ollama_native.errors import InvalidRequestError
from ollama_native.wire.keep_alive import keep_alive_s

_DEFAULT_LOAD_TIMEOUT_S = 300.0


def load_timeout_s() -> float:
    """`OLLAMA_LOAD_TIMEOUT`: a duration or whole seconds. Zero or less is for ever, and anything else the default."""
    text = settings.text("OLLAMA_LOAD_TIMEOUT")
    try:
        return keep_alive_s(text + "s" * text[-1:].isdigit()) or math.inf
    except InvalidRequestError:
        return _DEFAULT_LOAD_TIMEOUT_S
