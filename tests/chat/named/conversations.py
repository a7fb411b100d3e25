"""Conversations for the named renderers, and what the vendors' templates make of them."""

import json
from functools import cache

from jinja2.sandbox import ImmutableSandboxedEnvironment

from ollama_native.request import Message, ToolCall
from tests.upstream import template

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The weather in a city.",
        "parameters": {
            "type": "object",
            "required": ["city"],
            "properties": {"city": {"type": "string", "description": "Its name"}},
        },
    },
}
RICH = {
    "type": "function",
    "function": {
        "description": " Finds <things> & 東京.\n",
        "name": "find.it",
        "strict": True,
        "parameters": {
            "properties": {
                "z": {"maximum": 9007199254740993, "type": ["integer", "null"], "default": None},
                "a": {"$ref": "#/$defs/Place", "description": " Where. "},
                "m": {"oneOf": [{"const": "é"}, {"type": "array", "items": {"minimum": 0.5}}], "title": "M"},
                "any": True,
            },
            "$defs": {"Place": {"enum": ["b", "a"]}},
            "additionalProperties": False,
            "type": "object",
        },
    },
}
CLOCK = {"type": "function", "function": {"name": "clock"}}
CALL = ToolCall("weather", {"city": "Oslo"})
CALLS = [
    CALL,
    ToolCall("clock", {}),
    ToolCall("find.it", {"z": 9007199254740993, "m": [1.5, {"b": None, "a": "ü<"}], "a": ' two\n"lines" & 🦙\n'}),
]
TEXTS = ["Hi.", "Grüße, 世界 🦙", " padded \n", "\ntwo\n\nlines\n", "a < b & {{ c }}", "Quick /nothink"]

SYSTEM, USER, RESULT = Message("system", "S"), Message("user", "U"), Message("tool", "R")


def assistant(content="", thinking="", calls=()):
    return Message("assistant", content, thinking, tool_calls=tuple(calls))


def random_chat(chance):
    """Messages that end with a query or a result, and tools."""

    def text(*more):
        return chance.choice([*TEXTS, *more])

    def reply(calls):
        if chance.random() < 0.15:
            return assistant(f"<think>\n{text()}\n</think>\n\n{text('')}", calls=calls)
        return assistant(text("", "", ""), text("", "", ""), calls)

    messages = [Message("system", text())] * chance.randint(0, 1)
    for _ in range(chance.randint(1, 3)):
        messages.append(Message("user", text("")))
        for _ in range(chance.randint(0, 2)):
            calls = chance.sample(CALLS, chance.randint(1, 3))
            results = [Message("tool", text("")) for _ in calls]
            as_user = [Message("user", "<tool_response>\nR\n</tool_response>")]
            messages += [reply(calls), *(as_user if chance.random() < 0.15 else results)]
        messages.append(reply(()))
    return messages[:-1], chance.sample([WEATHER, RICH, CLOCK], chance.randint(0, 3))


def vendor_prompt(name, messages, tools, **variables):
    return _compiled(name).render(
        messages=list(map(_as_dict, messages)), tools=tools, **{"add_generation_prompt": True, **variables}
    )


@cache
def _compiled(name):
    """As transformers sets Jinja up."""
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value, ensure_ascii=False: json.dumps(value, ensure_ascii=ensure_ascii)
    return environment.from_string(template(name))


def _as_dict(message):
    calls = [{"function": {"name": call.name, "arguments": call.arguments}} for call in message.tool_calls]
    thinking = {"reasoning_content": message.thinking} if message.thinking else {}
    return {"role": message.role, "content": message.content, "tool_calls": calls, **thinking}
