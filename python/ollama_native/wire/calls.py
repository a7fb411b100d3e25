"""What every dialect's request becomes on its way to the runtime."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ollama_native.options import LoadOptions, Options
from ollama_native.request import AnyRequest, ModelSpec, Question, Request, check_size

# Large and odd, so that neighbouring seeds share no choice.
_SEED_STEP = 0x9E3779B9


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
    choice: int = 0
    """Its place among several replies to one prompt."""

    def __post_init__(self) -> None:
        """Every dialect comes through here, before a model is loaded or the request is copied to a worker."""
        if self.request is not None and not self.choice:
            check_size(self.request)

    @property
    def unloads(self) -> bool:
        return self.request is None and self.keep_alive_s == 0

    @property
    def as_loaded(self) -> bool:
        """Whether the model will do with any options. Counting tokens between two chats must not cost two reloads."""
        request = self.request
        uncut_prompt = isinstance(request, Request) and request.render_only and not request.truncate
        return uncut_prompt or isinstance(request, Question)

    def load_options(self, spec: ModelSpec) -> LoadOptions:
        return LoadOptions.of(spec.preset.options, self.options)

    def request_for(self, spec: ModelSpec) -> AnyRequest | None:
        """Names that share weights share a loaded model, so the name's preset travels with the request."""
        request = self.request
        if not isinstance(request, Request):
            return request
        # The seed may be the Modelfile's, so only here can each choice be given its own.
        if self.choice and (seed := Options.of(spec.preset.options, request.options).seed) != -1:
            request = replace(request, options={**request.options, "seed": (seed + self.choice * _SEED_STEP) % 2**32})
        return replace(request, preset=spec.preset)

    def elapsed_ns(self) -> int:
        return time.perf_counter_ns() - self.started_ns

    def mark_loaded(self) -> None:
        self.load_ns = self.elapsed_ns()
