"""What a request asks of its reply, and what is done about a tool whose schema cannot be enforced."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from ollama_native.chat.reply.syntax import Expected, Syntax, Tool
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Format, Request
from ollama_native.rules import Bound, Json, OneOf, Regex, Rule, Stages

_Guide = TypeVar("_Guide")
_NO_ARGUMENTS = {"properties": {}, "additionalProperties": False}
_PLAIN_KEYWORDS = {"type", "title", "description", "$schema"}
_LEFT_OUT: list[tuple[str, object]] = [("type", ""), ("enum", [])]
_DEEPEST = 50
"""No client's types go further, and the stack does not have to."""


def expectation(request: Request) -> Expected:
    """All but what comes of rendering the prompt."""
    choice = request.tool_choice
    declared = () if choice.mode == "none" else request.tools
    tools = (_tool(tool["function"]) for tool in declared)
    return Expected(
        tools=tuple(tool for tool in tools if not choice.names or tool.name in choice.names),
        choice=choice,
        format=_rule(request.format),
        think_budget=request.think_budget,
        may_skip_thinking=request.think is None and request.think_budget is None,
        declared=declared,
    )


def enforced(
    syntax: Syntax, expected: Expected, compile: Callable[[Stages], _Guide], check: Callable[[Rule], None]
) -> tuple[_Guide, Expected, tuple[str, ...]]:
    """The compiled stages, what they hold the reply to, and a warning for each tool that had to be loosened.

    Raises `InvalidRequestError` for a format or a strict tool that cannot be enforced.
    """

    def attempt(tools: tuple[Tool, ...]) -> _Guide:
        return compile(syntax.stages(replace(expected, tools=tools)))

    def fault(tool: Tool) -> str:
        try:
            for stage in syntax.stages(replace(expected, tools=(tool,), format=None)).values():
                if isinstance(stage, Bound):
                    check(stage.rule)
        except InvalidRequestError as error:
            return _reason(error)
        return ""

    try:
        return attempt(expected.tools), expected, ()
    except InvalidRequestError:
        if not expected.tools:
            raise
    # If this fails too, the format is at fault, or the model.
    loosest = attempt(tuple(replace(tool, loose=True) for tool in expected.tools))
    faults = {tool.name: reason for tool in expected.tools if (reason := fault(tool))}
    try:
        guide = attempt(_loosened(expected, faults))
    except InvalidRequestError as error:
        together = f"it is too much together with the other tools: {_reason(error)}"
        guide, faults = loosest, {tool.name: faults.get(tool.name, together) for tool in expected.tools}
    _refuse_strict(expected, faults)
    warnings = (f'the arguments of the tool "{name}" are not held to its schema: {why}' for name, why in faults.items())
    return guide, replace(expected, tools=_loosened(expected, faults)), tuple(warnings)


def _loosened(expected: Expected, faults: Mapping[str, str]) -> tuple[Tool, ...]:
    return tuple(replace(tool, loose=tool.name in faults) for tool in expected.tools)


def _refuse_strict(expected: Expected, faults: Mapping[str, str]) -> None:
    for function in (tool["function"] for tool in expected.declared):
        if function.get("strict") and (reason := faults.get(function["name"])):
            raise InvalidRequestError(
                f'the schema of the tool "{function["name"]}" cannot be enforced: {reason}; change it, or drop "strict"'
            )


def _reason(error: InvalidRequestError) -> str:
    return str(getattr(error, "reason", error))


def _tool(function: Mapping[str, Any]) -> Tool:
    """Arguments are an object, whatever else the schema's type allows. An empty list of properties means none."""
    given = function.get("parameters", {})
    schema = _as_meant(given)
    if "properties" in given:
        schema.setdefault("properties", {})
    constraints = {key: value for key, value in schema.items() if key not in _PLAIN_KEYWORDS and value != []}
    if not schema or constraints == {"properties": {}}:
        schema |= _NO_ARGUMENTS
    return Tool(function["name"], schema | {"type": "object"})


def _as_meant(schema: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """Ollama's clients write null or nothing for a keyword that they leave out, and join types with commas."""
    meant = {
        key: value
        for key, value in schema.items()
        if (value is not None or key in ("const", "default")) and (key, value) not in _LEFT_OUT
    }
    if isinstance(kinds := meant.get("type"), str) and "," in kinds:
        meant["type"] = [kind.strip() for kind in kinds.split(",")]

    def inner(value: object) -> object:
        return _as_meant(value, depth + 1) if isinstance(value, Mapping) and depth < _DEEPEST else value

    if isinstance(properties := meant.get("properties"), Mapping):
        meant["properties"] = {name: inner(value) for name, value in properties.items()}
    return meant | {"items": inner(meant["items"])} if "items" in meant else meant


def _rule(format: Format | None) -> Rule | None:
    if format is None or isinstance(format, Regex | OneOf):
        return format
    return Json() if isinstance(format, str) else Json(format)
