"""What the bodies of chat completions and of completions have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from ollama_native import options
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Request
from ollama_native.server.fields import TokenLimit, blank_is
from ollama_native.server.openai.formats import FormatFields
from ollama_native.server.openai.reasoning import ReasoningFields
from ollama_native.server.openai.values import DEFAULT_SAMPLING, verbosity_warnings
from ollama_native.wire.calls import Call
from ollama_native.wire.decoding import Body

MOST_CHOICES = 128

ChoiceCount = Annotated[int, Field(ge=1, le=MOST_CHOICES), blank_is(1, blank=0)]

_OPTIONS = {**{option.name: option.name for option in fields(options.Options)}, "repetition_penalty": "repeat_penalty"}
_DEFAULTS = {"temperature": DEFAULT_SAMPLING, "top_p": DEFAULT_SAMPLING}
_TEXT_ONLY = "replies are text"
_NO_GRAMMARS = "use a schema, a regular expression or choices"
_UNSUPPORTED: Mapping[str, tuple[str, Sequence[object]]] = {
    "audio": (_TEXT_ONLY, ()),
    "modalities": (_TEXT_ONLY, ([], ["text"])),
    "web_search_options": ("offer the search as a tool", ()),
    "moderation": ("ask a moderating model in a request of its own", ()),
    "grammar": (_NO_GRAMMARS, ("",)),
    "guided_grammar": (_NO_GRAMMARS, ("",)),
    "structural_tag": (_NO_GRAMMARS, ("",)),
}
"""The way out, and the values that ask for nothing."""


class _StreamOptions(Body):
    include_usage: bool = False


class GenerationBody(FormatFields, ReasoningFields):
    """The fields that `_OPTIONS` and `_UNSUPPORTED` name are kept as extras."""

    model_config = ConfigDict(extra="allow")

    model: str = Field(min_length=1)
    stream: bool = False
    stream_options: _StreamOptions = Field(default_factory=_StreamOptions)
    n: ChoiceCount = 1
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    verbosity: Any = None

    def warnings(self) -> list[str]:
        return [*verbosity_warnings(self.verbosity, "verbosity"), *self._unused_arguments()]

    def _request(self, **own: Any) -> Request:
        extras = self.model_extra or {}
        for name, (way_out, harmless) in _UNSUPPORTED.items():
            if name in extras and extras[name] not in harmless:
                raise InvalidRequestError(f"{name} is not supported; {way_out}")
        chosen = _DEFAULTS | {option: extras[name] for name, option in _OPTIONS.items() if name in extras}
        limit = self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens
        if limit is not None:
            chosen["num_predict"] = limit
        return Request(format=self._format(), options=options.check(chosen), **self._thinking(), **own)

    def _calls(self, request: Request, count: int) -> list[Call]:
        return [Call(self.model, request, request.options, stream=self.stream, choice=i) for i in range(count)]
