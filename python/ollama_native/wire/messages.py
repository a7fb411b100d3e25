"""The messages that `Model` takes and gives. They have Ollama's shape, but nothing in them is ignored."""

from collections.abc import Mapping, Sequence
from typing import Any

from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, ToolCall, json_copy
from ollama_native.wire.images import read_images

_TEXTS = ("role", "content", "thinking", "tool_name", "tool_call_id")
_FIELDS = (*_TEXTS, "images", "tool_calls")
_CALL = '{"function": {"name": ..., "arguments": {...}}}'


def read_message(given: object) -> Message:
    fields = _unwrapped(given)
    if not isinstance(fields, Mapping) or fields.get("role") is None:
        raise InvalidRequestError(f'a message must be a mapping with "role" and "content", not {given!r:.60}')
    for name, value in fields.items():
        if name not in _FIELDS:
            raise InvalidRequestError(f'unknown message field "{name}"; the fields are {", ".join(_FIELDS)}')
        if name in _TEXTS and not isinstance(value, str | None):
            raise InvalidRequestError(f'a message\'s "{name}" must be a string, not {value!r:.60}')
    calls = fields.get("tool_calls") or ()
    if not isinstance(calls, list | tuple):
        raise InvalidRequestError(f'a message\'s "tool_calls" must be a list, not {calls!r:.60}')
    texts: dict[str, Any] = {name: fields.get(name) or "" for name in _TEXTS} | {"role": fields["role"].lower()}
    return Message(**texts, images=read_images(fields.get("images")), tool_calls=tuple(map(_read_call, calls)))


def assistant_message(content: str, thinking: str, calls: Sequence[ToolCall]) -> dict[str, Any]:
    written = [{"id": call.id, "function": {"name": call.name, "arguments": dict(call.arguments)}} for call in calls]
    optional = {"thinking": thinking, "tool_calls": written}
    return {"role": "assistant", "content": content} | {name: value for name, value in optional.items() if value}


def _read_call(given: object) -> ToolCall:
    if isinstance(given, ToolCall):
        given = {"id": given.id, "function": {"name": given.name, "arguments": given.arguments}}
    match json_copy(_unwrapped(given), "tool_calls"):
        case {"function": {"name": str(name), **function}, **call}:
            arguments, id = function.get("arguments") or {}, call.get("id") or ""
            if isinstance(arguments, dict) and isinstance(id, str):
                return ToolCall(name, arguments, id)
    raise InvalidRequestError(f'each of a message\'s "tool_calls" must be {_CALL}, not {given!r:.60}')


def _unwrapped(value: Any) -> Any:
    """The `ollama` package's objects, and this package's, are pydantic models."""
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value
