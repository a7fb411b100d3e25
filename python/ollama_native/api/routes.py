"""The tables of routes, each keyed by the last part of the path.

Importing this loads neither pydantic nor the store's writers. A route imports what it needs when it is called, so
that listing the models and starting the server stay quick.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module

from ollama_native.api import jobs, models
from ollama_native.runtime.jobs import Job
from ollama_native.store.store import Store
from ollama_native.wire import replies
from ollama_native.wire.calls import Call
from ollama_native.wire.replies import Format, Json

NOT_FOUND = "model '{}' not found"
PULL_ADVICE = ", try pulling it first"
NOT_PULLED = 'model "{}" not found' + PULL_ADVICE


@dataclass(frozen=True)
class ModelRoute:
    """A route that a loaded model answers."""

    body: str
    """The name of its class in `wire.bodies`."""
    format: Callable[[Call], Format]
    missing: str
    """The wording of the 404, with `{}` for the name."""

    def parse(self, body: object) -> Call:
        call: Call = getattr(import_module("ollama_native.wire.bodies"), self.body).parse(body).call()
        return call


MODEL_ROUTES: Mapping[str, ModelRoute] = {
    "generate": ModelRoute("GenerateBody", replies.GenerateFormat, NOT_FOUND),
    "chat": ModelRoute("ChatBody", replies.ChatFormat, NOT_FOUND),
    "embed": ModelRoute("EmbedBody", replies.EmbedFormat, NOT_PULLED),
    "embeddings": ModelRoute("OneEmbeddingBody", replies.OneEmbeddingFormat, NOT_PULLED),
    "rerank": ModelRoute("RerankBody", replies.RerankFormat, NOT_PULLED),
    "tokenize": ModelRoute("TokenizeBody", replies.TokensFormat, NOT_FOUND),
    "detokenize": ModelRoute("DetokenizeBody", replies.ContentFormat, NOT_FOUND),
}

STORE_ROUTES: Mapping[str, Callable[[Store, Json], Json]] = {
    "version": models.version,
    "status": models.status,
    "tags": models.tags,
    "show": models.show,
    "copy": models.copy,
    "delete": models.delete,
}
"""These block. An empty reply stands for an empty body."""

JOB_ROUTES: Mapping[str, Callable[[Json], Job]] = {"pull": jobs.pull, "push": jobs.push, "create": jobs.create}
"""These check the body at once, and return the work for `runtime.jobs.Jobs`."""
