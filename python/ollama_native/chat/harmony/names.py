"""What tools are called in a prompt, which declares them as TypeScript types, and in a reply."""

import re
from collections.abc import Iterable
from itertools import chain, count

from ollama_native.chat.reply.syntax import Expected, Tool

BUILT_IN = ("browser.search", "browser.open", "browser.find", "python")
_NOTES = {"title", "description", "default", "examples"}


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
    return [
        (tool, (f"functions.{spelled[tool.name]}", *([tool.name] if tool.name in BUILT_IN else [])))
        for tool in expected.tools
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
