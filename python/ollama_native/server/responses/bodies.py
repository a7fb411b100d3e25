"""The body of a request for a response, and its translation."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ollama_native import options
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, Request
from ollama_native.server.fields import TokenLimit, blank_is
from ollama_native.server.openai.values import DEFAULT_SAMPLING, format_for, plain_choice, think_for, verbosity_warnings
from ollama_native.server.responses.items import STATELESS, AdditionalTools, Items
from ollama_native.server.responses.tools import Tool, Toolbox
from ollama_native.server.turns import conversation
from ollama_native.tools import check_tools
from ollama_native.wire.bodies import alternatives
from ollama_native.wire.decoding import Body, Number, TextOrObject, items
from ollama_native.wire.replies import Json

_WAYS_OUT = {
    "previous_response_id": STATELESS,
    "conversation": STATELESS,
    "background": "this server keeps no responses, so wait for the reply or stream it",
    "prompt": "this server keeps no prompts, so send its text in instructions",
    "context_management": 'with truncation "auto", the oldest turns go when the context is full',
    "moderation": "leave it out",
}
_SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty")
_ECHOED = {
    *_SAMPLING,
    *("model", "instructions", "tool_choice", "parallel_tool_calls", "max_output_tokens", "max_tool_calls"),
    *("reasoning", "truncation", "top_logprobs", "metadata", "safety_identifier", "prompt_cache_key"),
}


class _Reasoning(Body):
    effort: str | None = None
    summary: str | None = None


class _Format(Body):
    type: Annotated[str, blank_is("text")] = "text"
    name: str | None = None
    description: str | None = None
    value: dict[str, Any] | None = Field(None, alias="schema")
    strict: bool | None = None


class _Text(Body):
    format: _Format = Field(default_factory=lambda: _Format.parse({}))
    verbosity: Any = None


class ResponseBody(Body):
    model: str = Field(min_length=1)
    instructions: str | None = None
    input: Items = items()
    tools: list[Tool] = items()
    tool_choice: Annotated[TextOrObject, BeforeValidator(plain_choice)] = "auto"
    parallel_tool_calls: bool = True
    reasoning: _Reasoning | None = None
    text: _Text = Field(default_factory=_Text)
    max_output_tokens: TokenLimit | None = None
    truncation: Annotated[Literal["auto", "disabled"], blank_is("auto")] = "auto"
    include: list[str] = items()
    top_logprobs: int = 0
    stream: bool = False
    # `options.check` judges these.
    temperature: Number = DEFAULT_SAMPLING
    top_p: Number = DEFAULT_SAMPLING
    presence_penalty: Number = None
    frequency_penalty: Number = None
    # These are only echoed. The first limits hosted tools.
    max_tool_calls: int | None = None
    metadata: Any = Field(default_factory=dict)
    safety_identifier: Any = None
    prompt_cache_key: Any = None
    # These are refused.
    previous_response_id: Any = None
    conversation: Any = None
    background: Any = None
    prompt: Any = None
    context_management: Any = None
    moderation: Any = None

    def toolbox(self) -> Toolbox:
        toolbox = Toolbox(self.tools)
        for i, item in enumerate(self.input):
            if isinstance(item, AdditionalTools):
                toolbox.add(item.tools, f"input[{i}].tools")
        return toolbox

    def request(self, toolbox: Toolbox) -> Request:
        for name, way_out in _WAYS_OUT.items():
            if getattr(self, name):
                raise InvalidRequestError(f"{name} is not supported; {way_out}")
        sampling = {name: getattr(self, name) for name in _SAMPLING}
        return Request(
            messages=self._conversation(),
            tools=check_tools(toolbox.functions),
            tool_choice=toolbox.choice(self.tool_choice, parallel=self.parallel_tool_calls),
            format=format_for(self.text.format.type, self.text.format.value, "text.format"),
            think=think_for((self.reasoning and self.reasoning.effort) or "", "reasoning.effort"),
            options=options.check({"num_predict": self.max_output_tokens, **sampling}),
            truncate=self.truncation == "auto",
            top_logprobs=alternatives("message.output_text.logprobs" in self.include or None, self.top_logprobs),
        )

    def warnings(self, toolbox: Toolbox) -> list[str]:
        return [*toolbox.warnings, *verbosity_warnings(self.text.verbosity, "text.verbosity")]

    def settings(self, toolbox: Toolbox) -> Json:
        """What a response repeats of its request."""
        wanted = self.text.format.model_dump(by_alias=True, exclude_none=True)
        return {
            **self.model_dump(include=_ECHOED),
            "presence_penalty": self.presence_penalty or 0,
            "frequency_penalty": self.frequency_penalty or 0,
            "tools": toolbox.echo,
            "text": {"format": {"name": "response", **wanted} if "schema" in wanted else wanted},
            "previous_response_id": None,
            "store": False,
            "background": False,
            "service_tier": "default",
        }

    def _conversation(self) -> tuple[Message, ...]:
        system = [Message("system", self.instructions)] if self.instructions else []
        parts = (item.translate(f"input[{i}]") for i, item in enumerate(self.input))
        if not (turns := conversation([*system, *filter(None, parts)])):
            raise InvalidRequestError("input must hold a message, or else instructions must be given")
        return turns
