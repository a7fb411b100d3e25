"""Ollama as a Python package: run GGUF models in this process, or serve them over HTTP."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from ollama_native.errors import (
    ClosedError,
    Error,
    InvalidRequestError,
    ModelFileError,
    NetworkError,
    NotEnoughMemoryError,
    NotFoundError,
    UnsupportedError,
)

__version__ = "0.1.0"

__all__ = [
    "ChatResponse",
    "ClosedError",
    "EmbedResponse",
    "Error",
    "GenerateResponse",
    "InvalidRequestError",
    "Message",
    "Model",
    "ModelFileError",
    "NetworkError",
    "NotEnoughMemoryError",
    "NotFoundError",
    "ProgressResponse",
    "Reply",
    "ResponseError",
    "UnsupportedError",
    "chat",
    "embed",
    "generate",
    "pull",
]

if TYPE_CHECKING:
    from ollama_native.client import chat, embed, generate, pull
    from ollama_native.library import Model, Reply
    from ollama_native.wire.responses import (
        ChatResponse,
        EmbedResponse,
        GenerateResponse,
        Message,
        ProgressResponse,
        ResponseError,
    )
else:
    # The command, the server and every worker import this package, and each needs only a part of it.
    _HOMES = {
        **dict.fromkeys(["chat", "embed", "generate", "pull"], "client"),
        **dict.fromkeys(["Model", "Reply"], "library"),
    }

    class _Package(ModuleType):
        def __getattr__(self, name):
            if name not in __all__:
                raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
            value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES.get(name, 'wire.responses')}"), name)
            return value

        def __setattr__(self, name, value):
            # Importing the subpackage `chat` would otherwise put it in the place of the function.
            if not (name in __all__ and isinstance(value, ModuleType)):
                super().__setattr__(name, value)

        def __dir__(self):
            return sorted({*globals(), *__all__})

    sys.modules[__name__].__class__ = _Package
