"""A Harmony reply gives back what was written, loses no text and ignores where chunks break."""

import json
import re
from contextlib import suppress

from ollama_native.chat.harmony.names import identifiers
from ollama_native.errors import InvalidRequestError
from ollama_native.events import Text
from ollama_native.request import ToolCall, ToolChoice
from tests.chat.harmony.samples import ANALYSIS, COMMENTARY, FINAL, HEADERS, NEXT, SYNTAX, after
from tests.chat.replies import expect
from tests.fuzz import schemas
from tests.fuzz.readers import Reply, check_reply, outcome, prose

_SCRAPS = ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>", "<|", "to=", "to=python "]
_SCRAPS += ["assistant", "analysis", "final", "functions.", NEXT, ANALYSIS, FINAL, r"\ud800", "NaN", *'{}"\\']
_HEADER = re.compile(r"(?:\A|(?<=<\|end\|>))(?:(?!<\|end\|>).)*?<\|message\|>", re.DOTALL)
_WORD = re.compile("[\u4e00-\u4e0f]")


def draw(chance):
    tools = schemas.tools(chance, 1)
    spelled = identifiers(tool["function"]["name"] for tool in tools)
    thinking, content = (prose(chance) if chance.one_in(2) else "" for _ in range(2))
    names = chance.some(lambda: chance.choice(list(spelled)), 2)
    calls = tuple(ToolCall(name, chance.object(2, _SCRAPS, valid=True)) for name in names)
    parts = [ANALYSIS + thinking] * bool(thinking) + [chance.choice([COMMENTARY, FINAL]) + content] * bool(content)
    for call in calls:
        header = chance.choice(HEADERS).replace("get_weather", spelled[call.name])
        parts.append(header + json.dumps(call.arguments, ensure_ascii=chance.one_in(2)))
    if chance.one_in(3):
        meant = Text(content, thinking=thinking, tool_calls=calls)
        return Reply("harmony", {"tools": tools, "think": True}, chance.pieces(NEXT.join(parts)), meant)
    parts += [f"<|channel|>analysis to=python code<|message|>{chance.text(valid=True)}"] * chance.one_in(4)
    asked = {
        "tools": tools,
        "messages": schemas.messages(chance, _SCRAPS),
        "think": chance.choice([True, False, "high"]),
        "choice": ToolChoice(chance.choice(["auto", "auto", "none", "required"]), parallel=chance.one_in(2)),
        "format": chance.choice([None, None, "json", ["a"]]),
        "think_budget": chance.choice([None, 0, 5]),
    }
    text = chance.mutated(NEXT.join(parts), _SCRAPS, valid=True)
    return Reply("harmony", asked, chance.pieces(text), None, chance.one_in(4))


def check(reply):
    asked = reply.asked
    prompted = after(asked["messages"], asked["tools"], asked["think"]) if "messages" in asked else {}
    expected = expect(**asked | prompted)
    whole = check_reply(SYNTAX, expected, reply)
    if not whole.tool_calls:
        bodies = _HEADER.sub("", "".join(reply.pieces))
        assert set(_WORD.findall(bodies)) <= set(whole.thinking + whole.text), whole
    with suppress(InvalidRequestError):
        SYNTAX.stages(expected)
    return outcome(whole)
