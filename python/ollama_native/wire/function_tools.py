"""A Python function as a tool, described by its signature and its Google-style docstring."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from pydantic import Field, PydanticUserError, create_model

from ollama_native.errors import InvalidRequestError

_NULL = {"type": "null"}
_SECTION = re.compile(r"^[ \t]*(args|returns|yields|raises):.*$", re.IGNORECASE | re.MULTILINE)
_ARGUMENT = re.compile(r"(\w+)\s*(?:\(.*?\))?\s*:(.*)")


def as_tool(function: Callable[..., Any]) -> dict[str, Any]:
    """A parameter is required unless it has a default or takes `None`, and is a string unless it has a type."""
    try:
        name, schema = function.__name__, _schema(function)
    except (AttributeError, NameError, TypeError, ValueError, PydanticUserError) as cause:
        reason = str(cause).partition("\n")[0]
        raise InvalidRequestError(f"tools: cannot describe {function!r}: {reason}; give a schema instead") from None
    summary, notes = _read_docstring(inspect.getdoc(function) or "", set(schema["properties"]))
    properties = {key: _property(value, notes.get(key, "")) for key, value in schema["properties"].items()}
    required = [key for key in schema.get("required", ()) if _NULL not in schema["properties"][key].get("anyOf", ())]
    parameters = {"type": "object", "required": required, "properties": properties}
    if "$defs" in schema:
        parameters["$defs"] = schema["$defs"]
    return {"type": "function", "function": {"name": name, "description": summary, "parameters": parameters}}


def _schema(function: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    # By alias, since a parameter may have a name that pydantic reserves.
    fields: dict[str, Any] = {
        f"field_{i}": (
            str if p.annotation is p.empty else p.annotation,
            Field(alias=p.name) if p.default is p.empty else Field(alias=p.name, default_factory=lambda: None),
        )
        for i, p in enumerate(parameters)
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    schema: dict[str, Any] = create_model("Parameters", **fields).model_json_schema()
    return schema


def _property(schema: dict[str, Any], note: str) -> dict[str, Any]:
    """Many templates print only `type`, so a union is spelt with that wherever it can be."""
    rest = {key: value for key, value in schema.items() if key not in ("title", "anyOf")}
    choices = [choice for choice in schema.get("anyOf", ()) if choice != _NULL]
    if len(choices) == 1:
        rest = {**choices[0], **rest}
    elif choices and all(choice.keys() == {"type"} for choice in choices):
        rest["type"] = [choice["type"] for choice in choices]
    elif choices:
        rest["anyOf"] = choices
    elif not rest.keys() & {"type", "$ref", "enum", "oneOf"}:
        rest["type"] = "string"
    return {**rest, "description": note or rest.get("description", "")}


def _read_docstring(docstring: str, names: set[str]) -> tuple[str, dict[str, str]]:
    """The text before the first section, and what the Args section says of each parameter."""
    summary, *sections = _SECTION.split(docstring)
    bodies = dict(zip(map(str.lower, sections[::2]), sections[1::2], strict=True))
    notes: dict[str, str] = {}
    name = None
    for line in filter(None, map(str.strip, bodies.get("args", "").splitlines())):
        if (argument := _ARGUMENT.match(line)) and argument[1] in names:
            name, line = argument.groups()
        if name:
            notes[name] = f"{notes.get(name, '')} {line.strip()}".strip()
    return "\n".join(map(str.strip, summary.splitlines())).strip(), notes
