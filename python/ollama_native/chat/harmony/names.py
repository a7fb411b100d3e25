"""What tools are called in a prompt, which declares them as TypeScript types, and in a reply."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain, count
from typing import Any

from ollama_native.chat.reply.syntax import Expected, Tool

_NOTES = {"title", "description", "default", "examples"}


def _arguments(*required: str, **types: str | list[str]) -> dict[str, Any]:
    properties = {name: {"type": kind} for name, kind in types.items()}
    return {"type": "object", "properties": properties, "required": list(required)}


BUILT_IN = {
    "browser.search": _arguments("query", query="string", topn="integer", source="string"),
    "browser.open": _arguments(
        id=["integer", "string"],
        cursor="integer",
        loc="integer",
        num_lines="integer",
        view_source="boolean",
        source="string",
    ),
    "browser.find": _arguments("pattern", pattern="string", cursor="integer"),
    "python": _arguments("code", code="string"),
}
"""The tools that the model was trained with, and the arguments that it knows them by."""


def parameters_of(name: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Clients declare a built-in tool by its name alone."""
    is_bare = not any(given.get(keyword) for keyword in given.keys() - _NOTES - {"type"})
    return BUILT_IN.get(name, given) if is_bare else given


def identifiers(names: Iterable[str], former: Iterable[str] = ()) -> dict[str, str]:
    """A different one for each name. `former` are those in the history, which never displace a tool on offer."""
    found: dict[str, str] = {}
    taken: set[str] = set()
    # A name that is valid keeps its spelling, wherever it stands.
    for name in chain(sorted(names, key=lambda name: _valid(name) != name), former):
        if name not in found:
            stem = _valid(name)
            candidates = chain([stem], (f"{stem}_{number}" for number in count(2)))
            found[name] = next(candidate for candidate in candidates if candidate not in taken)
            taken.add(found[name])
    return found


def recipients(expected: Expected) -> list[tuple[Tool, tuple[str, ...]]]:
    """Each tool that may be called, with what may follow `to=` for it."""
    declared = [tool["function"]["name"] for tool in expected.declared]
    spelled = identifiers(declared or [tool.name for tool in expected.tools])
    tools = (replace(tool, parameters=parameters_of(tool.name, tool.parameters)) for tool in expected.tools)
    return [
        (tool, (f"functions.{spelled[tool.name]}", *([tool.name] if tool.name in BUILT_IN else []))) for tool in tools
    ]


def code_parameter(tool: Tool) -> str | None:
    """The argument that a body of plain code stands for, if any code would satisfy the schema."""
    schema = tool.parameters
    if tool.name != "python" or schema.keys() - _NOTES - {"type", "properties", "required", "additionalProperties"}:
        return None
    properties, required = schema.get("properties") or {}, schema.get("required") or []
    if not isinstance(properties, dict) or not isinstance(required, list) or len(required) > 1:
        return None
    name = str(next(iter(required or (["code"] if "code" in properties else properties)), "code"))
    value = properties.get(name, schema.get("additionalProperties", True))
    if isinstance(value, dict):
        return name if value.keys() <= {*_NOTES, "type"} and value.get("type", "string") == "string" else None
    return name if value is True else None


def _valid(name: str) -> str:
    kept = re.sub(r"[^\w$]", "", re.sub(r"[ .-]", "_", name)) or "unnamed"
    return f"_{kept}" if kept[0].isdigit() else kept
