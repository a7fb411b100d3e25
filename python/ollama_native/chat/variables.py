"""Messages and tools as a Go template sees them: Ollama's fields, with each schema whole and in its own order."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from ollama_native.chat.gotemplate.faults import spend
from ollama_native.chat.gotemplate.marshal import to_json
from ollama_native.chat.gotemplate.printing import sprint
from ollama_native.chat.gotemplate.values import GoType, Map, Slice, Struct, Whole
from ollama_native.request import Message, ToolCall

_TYPESCRIPT = {
    "string": "string",
    "number": "number",
    "integer": "number",
    "boolean": "boolean",
    "array": "any[]",
    "object": "Record<string, any>",
    "null": "null",
}


def messages_value(messages: Sequence[Message]) -> Slice:
    return Slice(_MESSAGES, [_message(message) for message in messages] or None)


def tools_value(tools: Sequence[Mapping[str, Any]]) -> Slice:
    return Slice(_TOOLS, [_tool(tool) for tool in tools] or None)


def _message(message: Message) -> Struct:
    calls = [_tool_call(call, index) for index, call in enumerate(message.tool_calls)]
    fields = {
        "Role": message.role,
        "Content": message.content,
        "Thinking": message.thinking,
        "Images": Slice(_IMAGES, [base64.b64encode(image).decode() for image in message.images] or None),
        "ToolCalls": Slice(_TOOL_CALLS, calls or None),
        "ToolName": message.tool_name,
        "ToolCallID": message.tool_call_id,
    }
    return Struct(_MESSAGE, fields)


def _tool_call(call: ToolCall, index: int) -> Struct:
    arguments = Map(_ARGUMENTS, _plain(call.arguments))
    function = Struct(_CALLED_FUNCTION, {"Index": index, "Name": call.name, "Arguments": arguments})
    return Struct(_TOOL_CALL, {"ID": call.id, "Function": function})


def _tool(tool: Mapping[str, Any]) -> Struct:
    given = _read(tool, "function", Mapping) or {}
    function = {
        "Name": _read(given, "name", str) or "",
        "Description": _read(given, "description", str) or "",
        "Parameters": _parameters(_read(given, "parameters", Mapping) or {}),
    }
    fields = {
        "Type": _read(tool, "type", str) or "",
        "Items": _plain(tool.get("items")),
        "Function": Struct(_FUNCTION, function),
    }
    return Struct(_TOOL, fields)


def _parameters(schema: Mapping[str, Any]) -> Struct:
    kind = _read(schema, "type", str, list, tuple) or ""
    fields = {
        "Type": kind if isinstance(kind, str) else Slice(_TYPE_NAMES, _plain(kind)),
        "Defs": _plain(schema.get("$defs")),
        "Items": _plain(schema.get("items")),
        "Required": Slice(_STRINGS, _plain(_read(schema, "required", list, tuple))),
        "Properties": Map(_PROPERTIES, _properties(schema)),
    }
    return Struct(_PARAMETERS, fields, schema)


def _properties(schema: Mapping[str, Any]) -> dict[str, object] | None:
    given = _read(schema, "properties", Mapping)
    return None if given is None else {str(name): _property(inner) for name, inner in given.items()}


def _property(source: object) -> Struct:
    # `true` and `false` are schemas too, and have no keywords.
    schema = source if isinstance(source, Mapping) else {}
    kind = _read(schema, "type", str, list, tuple)
    choices = _read(schema, "anyOf", list, tuple)
    fields = {
        "AnyOf": Slice(_CHOICES, None if choices is None else [_property(choice) for choice in choices]),
        "Type": Slice(_TYPE_NAMES, [kind] if isinstance(kind, str) else _plain(kind)),
        "Items": _plain(schema.get("items")),
        "Description": _read(schema, "description", str) or "",
        "Enum": Slice(_ANYTHING, _plain(_read(schema, "enum", list, tuple))),
        "Properties": Map(_NESTED_PROPERTIES, _properties(schema)),
        "Required": Slice(_STRINGS, _plain(_read(schema, "required", list, tuple))),
    }
    return Struct(_PROPERTY, fields, source)


def _read(source: Mapping[str, Any], key: str, *kinds: type) -> Any:
    """A keyword of another type than its field leaves that empty, and still shows in the schema's JSON."""
    return value if isinstance(value := source.get(key), kinds) else None


def _plain(value: object) -> Any:
    """JSON data as Go decodes it, where every number is a float. Integers that a float would round stay whole."""
    if isinstance(value, Mapping):
        spend(len(value))
        return Map(_OBJECT, {str(key): _plain(inner) for key, inner in value.items()})
    if isinstance(value, list | tuple):
        spend(len(value))
        return [_plain(inner) for inner in value]
    if isinstance(value, int) and not isinstance(value, bool) and abs(value) <= 2**53:
        return Whole(value)
    return value


def _typescript_type(schema: Struct) -> str:
    fields: Mapping[str, Any] = schema.fields
    spend(1 + len(fields["Type"]))
    if fields["AnyOf"]:
        return " | ".join(map(_typescript_type, fields["AnyOf"]))
    return " | ".join(_TYPESCRIPT.get(str(name), "any") for name in fields["Type"]) or "any"


def _fields_json(struct: Struct) -> Map:
    return Map(_OBJECT, {name.lower(): value for name, value in struct.fields.items() if value is not None})


def _parameters_json(parameters: Struct) -> object:
    return _plain(parameters.source or {"type": "", "properties": None})


def _one_or_list(names: Slice) -> object:
    return names[0] if len(names) == 1 else None if names.is_nil else list(names)


def _to_map(properties: Map) -> Map:
    spend(len(properties))
    return Map(_OBJECT, properties)


def _object_text(entries: Map) -> str:
    return "{}" if entries.is_nil else to_json(entries)


_OBJECT = GoType("map[string]interface {}")
_ANYTHING = GoType("[]interface {}")
_STRINGS = GoType("[]string")
_IMAGES = GoType("[]Image")
_MESSAGES = GoType("[]Message")
_MESSAGE = GoType("Message")
_TOOL_CALLS = GoType("[]ToolCall")
_TOOL_CALL = GoType("ToolCall")
_CALLED_FUNCTION = GoType("ToolCallFunction")
_ARGUMENTS = GoType("Arguments", {"String": _object_text})
_TOOLS = GoType("Tools", {"String": to_json})
_TOOL = GoType("Tool", {"String": to_json}, _fields_json)
# Qwen's templates print `.Function` where JSON belongs. Ollama dumps the struct, without most keywords.
_FUNCTION = GoType("ToolFunction", {"String": to_json}, _fields_json)
_PARAMETERS = GoType("Parameters", {"String": to_json}, _parameters_json)
_PROPERTIES = GoType("Properties", {"String": _object_text}, absent=lambda: _property({}))
_NESTED_PROPERTIES = GoType(
    "Properties",
    {"String": lambda each: "<nil>" if each.is_nil else to_json(each), "Len": len, "ToMap": _to_map},
    absent=_PROPERTIES.absent,
)
_PROPERTY = GoType(
    "Property", {"String": to_json, "ToTypeScriptType": _typescript_type}, lambda schema: _plain(schema.source)
)
_CHOICES = GoType("[]Property")
_TYPE_NAMES = GoType("PropertyType", {"String": lambda names: sprint(_one_or_list(names) or "")}, _one_or_list)
