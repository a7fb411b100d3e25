"""The tools that a request offers, and which of them it wants called."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ollama_native import limits
from ollama_native.errors import InvalidRequestError
from ollama_native.request import ToolChoice, json_copy
from ollama_native.sizes import check_text

_CHOICES = '"auto", "none", "required", or {"type": "function", "function": {"name": ...}}'
_FIELD_TYPES = {"description": (str, "a string"), "parameters": (dict, "a schema"), "strict": (bool, "true or false")}


def check_tools(tools: Iterable[object]) -> tuple[dict[str, Any], ...]:
    """Copies in Ollama's shape, with nothing stripped but the null fields of the tool and of its function."""
    tools = list(tools)
    limits.TOOLS.check(len(tools))
    check_text(tools, "the list of tools")
    checked: dict[str, dict[str, Any]] = {}
    for index, given in enumerate(tools):
        tool = _tool(json_copy(given, f"tools[{index}]"), f"tools[{index}]")
        if checked.setdefault(name := tool["function"]["name"], tool) != tool:
            raise InvalidRequestError(f'tools[{index}]: two tools are named "{name}"; rename one')
    return tuple(checked.values())


def check_choice(value: object, tools: Sequence[Mapping[str, Any]], *, parallel: bool = True) -> ToolChoice:
    """From OpenAI's `tool_choice`, in the shapes of both its APIs."""
    kind = value.get("type") if isinstance(value, Mapping) else None
    if isinstance(value, Mapping) and kind == "allowed_tools":
        allowed = value.get("allowed_tools", value)
        if not isinstance(allowed, Mapping) or not isinstance(listed := allowed.get("tools"), list):
            raise InvalidRequestError('tool_choice: "allowed_tools" needs a "mode" and a list of "tools"')
        mode, names = allowed.get("mode") or "auto", tuple(map(_named, listed))
        return choice(mode if names or mode == "required" else "none", names, tools if names else (), parallel)
    if isinstance(value, Mapping):
        return choice("required", (_named(value),), tools, parallel)
    return choice("required" if value == "any" else "auto" if value is None else value, (), tools, parallel)


def choice(mode: object, names: tuple[str, ...], tools: Sequence[Mapping[str, Any]], parallel: bool) -> ToolChoice:
    """Checked against the tools on offer."""
    if not (mode == "auto" or mode == "none" or mode == "required"):
        raise InvalidRequestError(f"invalid tool_choice: {mode!r:.60}; expected {_CHOICES}")
    if mode == "required" and not tools:
        raise InvalidRequestError("tool_choice requires a call, but there are no tools to call")
    for name in set(names) - {tool["function"]["name"] for tool in tools}:
        raise InvalidRequestError(f'tool_choice names "{name:.60}", which is not among the tools')
    return ToolChoice(mode, names, parallel)


def _named(value: object) -> str:
    function = value.get("function", value) if isinstance(value, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(name := function.get("name"), str):
        raise InvalidRequestError(f"invalid tool_choice: {value!r:.60}; expected {_CHOICES}")
    return name


def _tool(tool: object, field: str) -> dict[str, Any]:
    function = tool.get("function") if isinstance(tool, dict) else None
    if not isinstance(tool, dict) or not isinstance(function, dict):
        raise InvalidRequestError(f'{field} must be {{"type": "function", "function": {{"name": ...}}}}')
    if not isinstance(name := function.get("name"), str) or not name.strip() or not name.isprintable():
        raise InvalidRequestError(f"{field}.function.name must be a string on one line, and not empty")
    for key, (kind, wording) in _FIELD_TYPES.items():
        if not isinstance(function.get(key), kind | None):
            raise InvalidRequestError(f"{field}.function.{key} must be {wording}, not {function[key]!r:.60}")
    return {"type": "function", **_without_nulls(tool), "function": _without_nulls(function)}


def _without_nulls(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}
