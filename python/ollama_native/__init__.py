"""Ollama as a Python package: run GGUF models in this process, or serve them over HTTP."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from ollama_native.errors import (
    BusyError,
    ClosedError,
    Error,
    InvalidRequestError,
    ModelFileError,
    NetworkError,
    NotEnoughMemoryError,
    NotFoundError,
    UnsupportedError,
    WorkerError,
)

__version__ = "0.1.0"

# `list` and `copy` are public too, but `import *` must not hide the built-in and the module of those names.
__all__ = [
    "AsyncClient",
    "BusyError",
    "ChatResponse",
    "Client",
    "ClosedError",
    "DetokenizeResponse",
    "EmbedResponse",
    "EmbeddingsResponse",
    "Error",
    "GenerateResponse",
    "Image",
    "InvalidRequestError",
    "ListResponse",
    "Message",
    "Model",
    "ModelFileError",
    "NetworkError",
    "NotEnoughMemoryError",
    "NotFoundError",
    "Options",
    "ProcessResponse",
    "ProgressResponse",
    "Reply",
    "RequestError",
    "RerankResponse",
    "ResponseError",
    "ShowResponse",
    "StatusResponse",
    "SystemOneAnswer",
    "SystemOneChoiceAnswer",
    "SystemOneChoiceQuestion",
    "SystemOneContent",
    "SystemOneNoulAnswer",
    "SystemOneNoulQuestion",
    "SystemOneQuestion",
    "SystemOneRequest",
    "SystemOneResponse",
    "SystemOneScoreAnswer",
    "SystemOneScoreQuestion",
    "SystemOneUsage",
    "TokenizeResponse",
    "Tool",
    "UnsupportedError",
    "WebFetchResponse",
    "WebSearchResponse",
    "WorkerError",
    "chat",
    "create",
    "delete",
    "detokenize",
    "embed",
    "embeddings",
    "generate",
    "ps",
    "pull",
    "push",
    "rerank",
    "show",
    "systemone",
    "tokenize",
    "web_fetch",
    "web_search",
]

if TYPE_CHECKING:
    from ollama_native.client.clients import AsyncClient, Client
    from ollama_native.client.default import (
        chat,
        create,
        delete,
        detokenize,
        embed,
        embeddings,
        generate,
        ps,
        pull,
        push,
        rerank,
        show,
        systemone,
        tokenize,
        web_fetch,
        web_search,
    )
    from ollama_native.client.default import copy as copy
    from ollama_native.client.default import list as list
    from ollama_native.client.failures import RequestError, ResponseError
    from ollama_native.library import Model, Reply
    from ollama_native.wire.responses import (
        ChatResponse,
        DetokenizeResponse,
        EmbeddingsResponse,
        EmbedResponse,
        GenerateResponse,
        Image,
        ListResponse,
        Message,
        Options,
        ProcessResponse,
        ProgressResponse,
        RerankResponse,
        ShowResponse,
        StatusResponse,
        TokenizeResponse,
        Tool,
        WebFetchResponse,
        WebSearchResponse,
    )
    from ollama_native.wire.systemone import (
        SystemOneAnswer,
        SystemOneChoiceAnswer,
        SystemOneChoiceQuestion,
        SystemOneContent,
        SystemOneNoulAnswer,
        SystemOneNoulQuestion,
        SystemOneQuestion,
        SystemOneRequest,
        SystemOneResponse,
        SystemOneScoreAnswer,
        SystemOneScoreQuestion,
        SystemOneUsage,
    )
else:
    _PUBLIC = frozenset([*__all__, "copy", "list"])
    # The command, the server and every worker import this package, and each needs only a part of it.
    _HOMES = {
        **{name: "client.default" if name.islower() else "wire.responses" for name in _PUBLIC},
        **{name: "wire.systemone" for name in _PUBLIC if name.startswith("SystemOne")},
        **dict.fromkeys(["AsyncClient", "Client"], "client.clients"),
        **dict.fromkeys(["RequestError", "ResponseError"], "client.failures"),
        **dict.fromkeys(["Model", "Reply"], "library"),
    }

    class _Package(ModuleType):
        def __getattr__(self, name):
            if name not in _PUBLIC:
                raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
            value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
            return value

        def __setattr__(self, name, value):
            # Importing the subpackage `chat` would otherwise put it in the place of the function.
            if not (name in _PUBLIC and isinstance(value, ModuleType)):
                super().__setattr__(name, value)

        def __dir__(self):
            return sorted({*globals(), *_PUBLIC})

    sys.modules[__name__].__class__ = _Package
