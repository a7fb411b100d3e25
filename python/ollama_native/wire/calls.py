"""What every dialect's request becomes on its way to the runtime."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ollama_native.options import LoadOptions
from ollama_native.request import AnyRequest, ModelSpec, Question, Request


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

    @property
    def unloads(self) -> bool:
        return self.request is None and self.keep_alive_s == 0

    @property
    def as_loaded(self) -> bool:
        """Whether the model will do with any options. Counting tokens between two chats must not cost two reloads."""
        return isinstance(self.request, Question)

    def load_options(self, spec: ModelSpec) -> LoadOptions:
        return LoadOptions.of(spec.preset.options, self.options)

    def request_for(self, spec: ModelSpec) -> AnyRequest | None:
        """Names that share weights share a loaded model, so the name's preset travels with the request."""
        return replace(self.request, preset=spec.preset) if isinstance(self.request, Request) else self.request

    def elapsed_ns(self) -> int:
        return time.perf_counter_ns() - self.started_ns

    def mark_loaded(self) -> None:
        self.load_ns = self.elapsed_ns()
