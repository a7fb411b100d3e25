"""The bodies of Anthropic's requests, and their translation."""

import json
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from ollama_native import options
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, Request, Think, ToolChoice, check_format
from ollama_native.server.anthropic.blocks import Blocks, parts
from ollama_native.server.fields import Role, Thinking, blank_is
from ollama_native.server.openai.values import think_for
from ollama_native.server.turns import combined, conversation, paragraphs
from ollama_native.tools import check_tools, choice
from ollama_native.wire.decoding import Body, Number, items

# Anthropic runs these itself, and a client does without them. Each type ends with the date of its version.
_HOSTED = ("web_search", "web_fetch", "code_execution", "tool_search_tool", "advisor")


class _Message(Body):
    role: Role
    content: Blocks = items()
    clear_at: Literal["next_user_message", "never"] = "never"

    def translate(self, field: str, warnings: list[str]) -> list[Message]:
        """Results come first, since they answer the turn before."""
        blocks = parts(self.content, f"{field}.content", warnings)
        results = [part for part in blocks if part.role]
        own = [part for part in blocks if not part.role]
        return [*results, combined(self.role, own)] if own or not results else results


class _Tool(Body):
    type: Annotated[str, blank_is("custom")] = "custom"
    name: str = ""
    description: str = ""
    input_schema: dict[str, Any] | None = None
    input_examples: list[dict[str, Any]] = items()
    strict: bool | None = None

    @property
    def is_hosted(self) -> bool:
        return self.type.startswith(_HOSTED) and self.input_schema is None

    def translate(self, field: str) -> dict[str, Any]:
        if self.type != "custom" and self.input_schema is None:
            raise InvalidRequestError(
                f'{field}: the tool type "{self.type:.60}" is not supported; give a tool a name and an input_schema'
            )
        if not self.name:
            raise InvalidRequestError(f"{field}.name: field required")
        examples = (f"Example input: {json.dumps(example, ensure_ascii=False)}" for example in self.input_examples)
        described = {"name": self.name, "description": paragraphs(self.description, *examples) or None}
        return {"function": {**described, "parameters": self.input_schema, "strict": self.strict}}


class _ToolChoice(Body):
    type: Annotated[Literal["auto", "any", "tool", "none"], blank_is("auto")] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False

    def translate(self, tools: tuple[dict[str, Any], ...]) -> ToolChoice:
        if self.type == "tool" and not self.name:
            raise InvalidRequestError("tool_choice.name: field required")
        mode = "required" if self.type in ("any", "tool") else self.type
        return choice(mode, (self.name,) if self.type == "tool" else (), tools, not self.disable_parallel_tool_use)


class _Format(Body):
    type: Literal["json_schema"]
    value: dict[str, Any] = Field(alias="schema")


class _OutputConfig(Body):
    effort: str = ""
    format: _Format | None = None


class _Edit(Body):
    type: str


class _ContextManagement(Body):
    edits: list[_Edit] = items()


class CountBody(Body):
    """All that shapes the prompt."""

    model: str = ""
    messages: list[_Message] = items()
    system: Blocks = items()
    tools: list[_Tool] = items()
    tool_choice: _ToolChoice = Field(default_factory=_ToolChoice)
    thinking: Thinking | None = None
    output_config: _OutputConfig = Field(default_factory=_OutputConfig)
    output_format: _Format | None = None
    context_management: _ContextManagement = Field(default_factory=_ContextManagement)
    mcp_servers: list[Any] = items()
    container: Any = None

    def request(self, warnings: list[str]) -> Request:
        self._check()
        # Claude Code always asks for old thinking to be cleared, which templates do by themselves.
        if not all(edit.type.startswith("clear_thinking") for edit in self.context_management.edits):
            warnings.append("context_management was not applied; the oldest turns go when the context is full")
        tools = self._tools(warnings)
        wanted = self.output_config.format or self.output_format
        return Request(
            messages=self._conversation(warnings),
            tools=tools,
            tool_choice=self.tool_choice.translate(tools),
            format=check_format(wanted.value) if wanted else None,
            think=self._think(),
            think_if_able=True,
            think_budget=self.thinking.budget_tokens if self.thinking else None,
        )

    def _check(self) -> None:
        for name in ("model", "messages"):
            if not getattr(self, name):
                raise InvalidRequestError(f"{name} is required")
        for name in ("mcp_servers", "container"):
            if getattr(self, name):
                raise InvalidRequestError(
                    f"{name} is not supported; run the tools in the client, and list them in tools"
                )

    def _tools(self, warnings: list[str]) -> tuple[dict[str, Any], ...]:
        """Hosted tools alone are refused: Claude Code searches that way, and would take the reply for results."""
        has_own = not all(tool.is_hosted for tool in self.tools)
        offered = []
        for i, tool in enumerate(self.tools):
            if tool.is_hosted and has_own:
                warnings.append(f'tools[{i}]: the tool type "{tool.type:.60}" is not supported, and was left out')
            else:
                offered.append(tool.translate(f"tools[{i}]"))
        return check_tools(offered)

    def _conversation(self, warnings: list[str]) -> tuple[Message, ...]:
        system = combined("system", parts(self.system, "system", warnings))
        turns = [system] if system.content else []
        last_user = max((i for i, message in enumerate(self.messages) if message.role == "user"), default=0)
        for i, message in enumerate(self.messages):
            if message.clear_at == "never" or i >= last_user:
                turns += message.translate(f"messages[{i}]", warnings)
        return conversation(turns)

    def _think(self) -> Think:
        level = think_for(self.output_config.effort, "output_config.effort")
        if self.thinking is None:
            return level
        return self.thinking.type != "disabled" and (level or True)


class MessagesBody(CountBody):
    max_tokens: int = Field(0, lt=2**31)
    stream: bool = False
    stop_sequences: list[str] = items()
    # `options.check` judges these.
    temperature: Number = None
    top_p: Number = None
    top_k: Number = None

    def request(self, warnings: list[str]) -> Request:
        request = super().request(warnings)
        if self.max_tokens <= 0:
            raise InvalidRequestError("max_tokens is required and must be positive")
        sampling = {"temperature": self.temperature, "top_p": self.top_p, "top_k": self.top_k}
        limits = {"num_predict": self.max_tokens, "stop": self.stop_sequences or None}
        return replace(request, options=options.check({**sampling, **limits}))
