"""What every dialect's request becomes on its way to the runtime."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ollama_native import settings
from ollama_native.options import LoadOptions
from ollama_native.request import AnyRequest, ModelSpec, Request
from ollama_native.wire.hosted import local_name


@dataclass
class Call:
    model: str
    """The name as it was sent, which replies echo."""
    request: AnyRequest | None
    """`None` only loads the model, or unloads it."""
    options: Mapping[str, Any] = field(default_factory=dict)
    keep_alive_s: float | None = None
    stream: bool = False
    started_ns: int = field(default_factory=time.perf_counter_ns)
    load_ns: int = 0
    top_n: int | None = None
    """How many of the best documents a reranking returns. `None` is all."""
    return_documents: bool = False
    name: str = field(init=False)
    """The model to look for: `model` without a `:local`."""

    def __post_init__(self) -> None:
        self.name = local_name(self.model)

    @property
    def unloads(self) -> bool:
        return self.request is None and self.keep_alive_s == 0

    def load_options(self, spec: ModelSpec) -> LoadOptions:
        options = LoadOptions.of(spec.preset.options, self.options)
        # Or a client that spells out the default window and one that does not would reload the model in turns.
        return replace(options, num_ctx=options.num_ctx or settings.context_length())

    def request_for(self, spec: ModelSpec) -> AnyRequest | None:
        """Names that share weights share a loaded model, so the name's preset travels with the request."""
        return replace(self.request, preset=spec.preset) if isinstance(self.request, Request) else self.request

    def elapsed_ns(self) -> int:
        return time.perf_counter_ns() - self.started_ns

    def mark_loaded(self) -> None:
        self.load_ns = self.elapsed_ns()
