"""Values that are spelled alike in chat completions and in the APIs modelled on them. Errors name `field`."""

import json
from collections.abc import Mapping
from typing import Any

from ollama_native.errors import InvalidRequestError
from ollama_native.events import Logprob
from ollama_native.request import Format, Think, ToolCall, check_format
from ollama_native.wire.images import image_bytes
from ollama_native.wire.json_input import check_values
from ollama_native.wire.replies import Json, logprob_json

DEFAULT_SAMPLING = 1.0
"""OpenAI's `temperature` and `top_p`. They override a Modelfile's, as they do in Ollama."""

_EFFORTS: Mapping[str, Think] = {
    "none": False,
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "max",
    "ultra": "max",
    "max": "max",
}


def think_for(effort: str, field: str) -> Think:
    """An effort that names no level leaves thinking unset."""
    if effort.lower() not in ("", "auto", "default", *_EFFORTS):
        raise InvalidRequestError(f"{field} must be one of {', '.join(_EFFORTS)}, not {effort!r:.60}")
    return _EFFORTS.get(effort.lower())


def plain_choice(value: object) -> object:
    """Some clients leave a `tool_choice` blank, and some wrap its mode in an object, as Anthropic's API does."""
    if isinstance(value, Mapping) and value.get("type") in ("auto", "none", "required", "any") and len(value) == 1:
        value = value["type"]
    return "auto" if value in ("", {}) else "required" if value == "any" else value


def verbosity_warnings(verbosity: object, field: str) -> list[str]:
    return [] if verbosity in (None, "", "medium") else [f"{field} has no effect; ask for the length in a message"]


def format_for(kind: str, schema: Mapping[str, Any] | None, field: str) -> Format | None:
    """`kind` is the `type` in `field`."""
    kind = kind or "text"
    if kind not in ("text", "json_object", "json_schema"):
        raise InvalidRequestError(f'{field}.type must be "text", "json_object" or "json_schema", not {kind!r:.60}')
    if schema is None:
        if kind == "json_schema":
            raise InvalidRequestError(f'{field}: the type "json_schema" needs a schema')
        return "json" if kind == "json_object" else None
    if kind == "text":
        raise InvalidRequestError(f'{field}.type must be "json_schema" when a schema is given')
    return check_format(schema)


def json_object(text: str, field: str, what: str) -> dict[str, Any]:
    """The object that a string holds. A blank string and `null` stand for an empty one."""
    try:
        value = json.loads(text.strip() or "null")
    except (ValueError, RecursionError):
        value = text
    if not isinstance(value, dict | None):
        raise InvalidRequestError(f"{field}: invalid {what}; expected a JSON object in a string, not {text!r:.60}")
    check_values(value, (field,))
    return value or {}


def tool_call(name: str, arguments: str | Mapping[str, Any], call_id: str, field: str) -> ToolCall:
    if isinstance(arguments, str):
        arguments = json_object(arguments, field, "tool call arguments")
    return ToolCall(name, arguments, call_id)


def image_for(url: str, field: str) -> bytes:
    if not url.startswith("data:"):
        raise InvalidRequestError(f"{field}: image URLs are not supported, please use base64 encoded data instead")
    return image_bytes(url, field)


def arguments_text(call: ToolCall) -> str:
    return json.dumps(dict(call.arguments), ensure_ascii=False, separators=(",", ":"))


def logprob_entry(logprob: Logprob) -> Json:
    return {"top_logprobs": [], **logprob_json(logprob)}
