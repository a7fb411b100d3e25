"""The fields that turn thinking on and off: OpenAI's, and those of the servers and routers that imitate it."""

from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from ollama_native.request import Think
from ollama_native.server.fields import Budget, Thinking
from ollama_native.server.openai.values import think_for
from ollama_native.wire.decoding import Also, Body


class _Reasoning(Body):
    effort: str = ""
    enabled: bool | None = None
    max_tokens: Budget | None = None


def _as_thinking(value: object) -> object:
    if isinstance(value, bool):
        value = "enabled" if value else "disabled"
    return {"type": value} if isinstance(value, str) else value


class _TemplateArguments(Body):
    model_config = ConfigDict(extra="allow")

    enable_thinking: bool | None = None
    thinking: bool | None = None
    reasoning_effort: str = ""


class ReasoningFields(Body):
    reasoning_effort: str = ""
    reasoning: _Reasoning = Field(default_factory=_Reasoning)
    thinking: Annotated[Thinking | None, BeforeValidator(_as_thinking), Also(bool | str)] = None
    chat_template_kwargs: _TemplateArguments = Field(default_factory=_TemplateArguments)

    def _thinking(self) -> dict[str, Any]:
        """Fields of a `Request`. A switch that is off outweighs an effort, and only OpenAI's effort is a demand."""
        template, thinking = self.chat_template_kwargs, self.thinking
        effort = think_for(self.reasoning_effort, "reasoning_effort")
        demanded = _first(think_for(self.reasoning.effort, "reasoning.effort"), effort)
        wished = think_for(template.reasoning_effort, "chat_template_kwargs.reasoning_effort")
        enabled = thinking.type != "disabled" if thinking else None
        switches = (template.enable_thinking, template.thinking, self.reasoning.enabled, enabled)
        think = False if False in switches else _first(demanded, wished, *switches)
        budget = thinking.budget_tokens if thinking else None
        return {
            "think": think,
            "think_if_able": bool(think and not demanded),
            "think_budget": self.reasoning.max_tokens if budget is None else budget,
        }

    def _unused_arguments(self) -> list[str]:
        taken = "a template takes only enable_thinking, thinking and reasoning_effort"
        unused = self.chat_template_kwargs.model_extra or ()
        return [f"chat_template_kwargs.{name:.60} has no effect; {taken}" for name in unused]


def _first(*values: Think) -> Think:
    return next((value for value in values if value is not None), None)
