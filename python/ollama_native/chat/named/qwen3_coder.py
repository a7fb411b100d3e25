"""Qwen3-Coder, which reads its tools as XML, writes a call key by key, and does not think."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ollama_native.chat.layout import Tools
from ollama_native.chat.named import chatml
from ollama_native.chat.named.history import split_prefill
from ollama_native.chat.reply.json_form import as_json
from ollama_native.chat.reply.keyed_calls import QWEN
from ollama_native.chat.reply.tagged import Tagged
from ollama_native.request import Message, Think, ToolCall

PARSER = Tagged(calls=QWEN)

_DEFAULT_SYSTEM = "You are Qwen, a helpful AI assistant that can interact with a computer to solve tasks."
_HOW_TO_CALL = """\
If you choose to call a function ONLY reply in the following format with NO suffix:

<tool_call>
<function=example_function_name>
<parameter=example_parameter_1>
value_1
</parameter>
<parameter=example_parameter_2>
This is the value for the second parameter
that can span
multiple lines
</parameter>
</function>
</tool_call>

<IMPORTANT>
Reminder:
- Function calls MUST follow the specified format: an inner <function=...></function> block must be nested within \
<tool_call></tool_call> XML tags
- Required parameters MUST be specified
- You may provide optional reasoning for your function call in natural language BEFORE the function call, but NOT after
- If there is no function call available, answer the question like normal with your current knowledge and do not \
tell the user about function calls
</IMPORTANT>"""


def render(messages: Sequence[Message], tools: Tools, think: Think) -> str:
    finished, prefill = split_prefill(messages)
    system, rest = chatml.split_system(finished)
    if tools:
        listed = [line for tool in tools for line in _function(tool["function"])]
        system = f"{system or _DEFAULT_SYSTEM}\n\n{instructions(listed)}"
    history = chatml.history(rest, lambda message, _: _reply(message))
    return (chatml.turn("system", system) if system else "") + history + chatml.ASSISTANT + _reply(prefill)


def instructions(listed: Sequence[str]) -> str:
    lines = ["# Tools", "", "You have access to the following functions:", "", "<tools>", *listed, "</tools>", ""]
    return "\n".join([*lines, _HOW_TO_CALL])


def answer(content: str, calls: Sequence[ToolCall]) -> str:
    return "\n\n".join(filter(None, [content, "\n".join(map(QWEN.write, calls))]))


def _reply(message: Message) -> str:
    return answer(message.content.strip(), message.tool_calls) if message.tool_calls else message.content


def _function(function: Mapping[str, Any]) -> Iterator[str]:
    parameters = function.get("parameters", {})
    properties = parameters.get("properties")
    yield "<function>"
    yield _element("name", function["name"])
    yield from _description(function)
    yield "<parameters>"
    for name, schema in properties.items() if isinstance(properties, Mapping) else ():
        yield from _parameter(name, schema if isinstance(schema, Mapping) else {})
    yield from _others(parameters, "type", "properties")
    yield "</parameters>"
    yield from _others(function, "type", "name", "description", "parameters")
    yield "</function>"


def _parameter(name: str, schema: Mapping[str, Any]) -> Iterator[str]:
    yield "<parameter>"
    yield _element("name", name)
    if "type" in schema:
        yield _element("type", str(schema["type"]))
    yield from _description(schema)
    yield from _others(schema, "name", "type", "description")
    yield "</parameter>"


def _description(fields: Mapping[str, Any]) -> list[str]:
    return [_element("description", str(fields["description"]).strip())] if "description" in fields else []


def _others(fields: Mapping[str, Any], *shown: str) -> list[str]:
    return [_element(key, value) for key, value in fields.items() if key not in shown]


def _element(tag: str, value: object) -> str:
    """The model was trained on Python's spelling of a lone value, such as `None`."""
    return f"<{tag}>{as_json(value) if isinstance(value, Mapping | list) else value}</{tag}>"
