"""The fields that turn thinking on and off: OpenAI's, and those of the servers and routers that imitate it."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from ollama_native.errors import InvalidRequestError
from ollama_native.request import Think
from ollama_native.server.openai.values import think_for
from ollama_native.wire.decoding import Body

_Budget = Annotated[int, Field(ge=0, lt=2**31)]


class _Reasoning(Body):
    effort: str = ""
    enabled: bool | None = None
    max_tokens: _Budget | None = None


class _Thinking(Body):
    type: Literal["enabled", "adaptive", "auto", "disabled"] = "enabled"
    budget_tokens: _Budget | None = None


def _as_thinking(value: object) -> object:
    return {"type": "enabled" if value else "disabled"} if isinstance(value, bool) else value


class _TemplateArguments(Body):
    model_config = ConfigDict(extra="allow")

    enable_thinking: bool | None = None
    thinking: bool | None = None
    reasoning_effort: str = ""


class ReasoningFields(Body):
    reasoning_effort: str = ""
    reasoning: _Reasoning = Field(default_factory=_Reasoning)
    thinking: Annotated[_Thinking | None, BeforeValidator(_as_thinking)] = None
    chat_template_kwargs: _TemplateArguments = Field(default_factory=_TemplateArguments)

    def _thinking(self) -> dict[str, Any]:
        """Fields of a `Request`. A switch that is off outweighs an effort, and only OpenAI's effort is a demand."""
        template, thinking = self.chat_template_kwargs, self.thinking
        for name in template.model_extra or ():
            raise InvalidRequestError(
                f"chat_template_kwargs.{name:.60} is not supported; a template takes only enable_thinking,"
                " thinking and reasoning_effort"
            )
        effort = think_for(self.reasoning_effort, "reasoning_effort")
        demanded = _first(think_for(self.reasoning.effort, "reasoning.effort"), effort)
        wished = think_for(template.reasoning_effort, "chat_template_kwargs.reasoning_effort")
        enabled = thinking.type != "disabled" if thinking else None
        switches = (template.enable_thinking, template.thinking, self.reasoning.enabled, enabled)
        think = False if False in switches else _first(demanded, wished, *switches)
        return {
            "think": think,
            "think_if_able": bool(think and not demanded),
            "think_budget": thinking.budget_tokens if thinking else self.reasoning.max_tokens,
        }


def _first(*values: Think) -> Think:
    return next((value for value in values if value is not None), None)
