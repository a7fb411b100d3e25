"""Functions, free-text tools and namespaces of both, as the one flat list of functions that a model is offered."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from ollama_native.errors import InvalidRequestError
from ollama_native.request import ToolChoice
from ollama_native.server.fields import blank_is, by_type
from ollama_native.server.turns import paragraphs
from ollama_native.tools import check_choice
from ollama_native.wire.decoding import Body, items
from ollama_native.wire.replies import Json

CUSTOM_INPUT = "input"
"""The one argument of the function that stands for a free-text tool."""

# Codex offers these unless its user turns them off, and works without them. Some have dated versions.
_LEFT_OUT = ("web_search", "image_generation", "tool_search")


class _Hosted(Body):
    """As it stands, a tool that OpenAI runs or defines."""

    type: str


Tool = Annotated[_Hosted, by_type(lambda: _KINDS, _Hosted)]


class _Named(_Hosted):
    name: str = Field(min_length=1)
    description: str | None = None


class _Function(_Named):
    type: Annotated[str, blank_is("function")] = "function"
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class _Grammar(Body):
    type: Literal["text", "grammar"]
    syntax: Literal["lark", "regex"] | None = None
    definition: str | None = None


class _Custom(_Named):
    format: _Grammar | None = None


class _Namespace(_Named):
    tools: list[Tool] = items()


_KINDS: dict[str, type[_Hosted]] = {"": _Function, "function": _Function, "custom": _Custom, "namespace": _Namespace}


class Origin(NamedTuple):
    """A tool as the client knows it."""

    name: str
    namespace: str = ""
    is_custom: bool = False


def qualified(namespace: str, name: str) -> str:
    return f"{namespace}.{name}" if namespace else name


class Toolbox:
    def __init__(self, tools: list[Tool]) -> None:
        self.functions: list[Json] = []
        """In Ollama's shape."""
        self.origins: dict[str, Origin] = {}
        self.warnings: list[str] = []
        self._namesakes: dict[str, set[str]] = {}
        self.echo = self.add(tools, "tools")

    def add(self, tools: list[Tool], field: str, namespace: str = "") -> list[Json]:
        """Returns the tools that were taken, as a response echoes them."""
        taken = [self._add(tool, f"{field}[{i}]", namespace) for i, tool in enumerate(tools)]
        return [tool for tool in taken if tool]

    def choice(self, value: object, *, parallel: bool) -> ToolChoice:
        if isinstance(value, Mapping) and isinstance(allowed := value.get("tools"), list):
            value = {**value, "tools": [self._flat(tool) for tool in allowed]}
        return check_choice(self._flat(value), self.functions, parallel=parallel)

    def _flat(self, reference: object) -> object:
        """A tool in a namespace may be named without it, if no other tool has that name."""
        if not isinstance(reference, Mapping) or reference.get("name") is None:
            return reference
        name = qualified(reference.get("namespace") or "", str(reference["name"]))
        namesakes = self._namesakes.get(name, set())
        return {**reference, "name": min(namesakes) if len(namesakes) == 1 and name not in self.origins else name}

    def _add(self, tool: Tool, field: str, namespace: str) -> Json | None:
        if isinstance(tool, _Namespace):
            return self._add_namespace(tool, field, qualified(namespace, tool.name))
        if isinstance(tool, _Function):
            self._offer(tool, namespace, tool.parameters, tool.strict)
            return tool.model_dump()
        if isinstance(tool, _Custom):
            schema = {"type": "object", "properties": {CUSTOM_INPUT: self._text(tool)}, "required": [CUSTOM_INPUT]}
            self._offer(tool, namespace, {**schema, "additionalProperties": False}, None)
            return tool.model_dump(exclude_none=True)
        refusal = f'{field}: the tool type "{tool.type:.60}" is not supported'
        if not tool.type.startswith(_LEFT_OUT):
            raise InvalidRequestError(f"{refusal}; offer it as a function, and run it in the client")
        self.warnings.append(f"{refusal}, and was left out")
        return None

    def _add_namespace(self, group: _Namespace, field: str, namespace: str) -> Json:
        start = len(self.functions)
        members = self.add(group.tools, f"{field}.tools", namespace)
        # No template has a place for a group, so its first tool describes it.
        if group.description and self.functions[start:]:
            first = self.functions[start]["function"]
            first["description"] = paragraphs(group.description, first["description"] or "")
        return {"type": "namespace", "name": group.name, "description": group.description or "", "tools": members}

    def _offer(self, tool: _Named, namespace: str, parameters: Json | None, strict: bool | None) -> None:
        name = qualified(namespace, tool.name)
        self.origins[name] = Origin(tool.name, namespace, isinstance(tool, _Custom))
        self._namesakes.setdefault(tool.name, set()).add(name)
        function = {"name": name, "description": tool.description or None, "parameters": parameters, "strict": strict}
        self.functions.append({"function": function})

    def _text(self, tool: _Custom) -> Json:
        if not (tool.format and tool.format.definition):
            return {"type": "string"}
        if tool.format.syntax == "regex":
            return {"type": "string", "pattern": f"^(?:{tool.format.definition})$"}
        self.warnings.append(f'the Lark grammar of the tool "{tool.name:.60}" is shown to the model, but not enforced')
        return {"type": "string", "description": f"Text in this Lark grammar:\n{tool.format.definition}"}
