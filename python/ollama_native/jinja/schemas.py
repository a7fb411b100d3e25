"""Schemas for the templates that describe each argument themselves, and fail on what their authors did not foresee."""

from collections.abc import Mapping
from typing import Any

from ollama_native.chat.reply.parameters import Parameters


def spelled_out(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Each part is an object that names one type, and each array has one schema for its items."""
    return _part(schema, Parameters(schema))


def _part(schema: object, parameters: Parameters) -> dict[str, Any]:
    part = dict(schema) if isinstance(schema, Mapping) else {}
    if not isinstance(part.get("type"), str):
        types = parameters.types(schema)
        kinds = types - {"null", "integer" if "number" in types else ""}
        # Some templates fail on any word but JSON's own types.
        part["type"] = min(kinds) if kinds and "string" not in kinds else "string"
        if "null" in types and len(kinds) == 1:
            part["nullable"] = True
    if part["type"] == "array" or "items" in part:
        part["items"] = _part(part.get("items", True), parameters)
    if "properties" in part:
        named = part["properties"] if isinstance(part["properties"], Mapping) else {}
        part["properties"] = {key: _part(inner, parameters) for key, inner in named.items()}
    if isinstance(other := part.get("additionalProperties"), Mapping):
        part["additionalProperties"] = _part(other, parameters)
    for keyword in ("anyOf", "oneOf"):
        if isinstance(options := part.get(keyword), list):
            part[keyword] = [_part(option, parameters) for option in options]
    return part
