"""Every form of thinking and tool calls gives back what was written, loses no text and ignores where chunks break."""

import json
from string import whitespace

from ollama_native.chat.named import PARSERS
from ollama_native.chat.reply.json_calls import HERMES, JsonCalls
from ollama_native.chat.reply.json_form import Id, Slot
from ollama_native.chat.reply.keyed_calls import KeyedCalls
from ollama_native.chat.reply.tagged import Tagged, Thinking
from ollama_native.errors import InvalidRequestError
from ollama_native.events import Text
from ollama_native.request import Message, ToolCall, ToolChoice
from tests.chat.replies import expect, tool
from tests.chat.test_gosyntax import FAMILIES
from tests.fuzz import schemas
from tests.fuzz.readers import Reply, check_reply, outcome, prose

_NAME, _ARGUMENTS = Slot.NAME, Slot.ARGUMENTS
_MORE_FORMS = {
    "with an id": JsonCalls("[TOOL_CALLS]", "[TOOL_CALLS]", (_NAME, Id("[CALL_ID]"), "[ARGS]", _ARGUMENTS)),
    "numbered": JsonCalls(
        "<|calls|>", "<|calls|>", (_NAME, ":", Slot.NUMBER, "<|with|>", _ARGUMENTS), "<|and|>", "<|.|>"
    ),
    "named by its key": JsonCalls("<|tools|>", "<|tools|>[", ('{"', _NAME, '": ', _ARGUMENTS, "}"), ", ", "]<|end|>"),
    "in a tag": JsonCalls("<function=", "<function=", (_NAME, ">", _ARGUMENTS), tail="</function>"),
    "fenced": JsonCalls("```json", "```json\n", tail="\n```"),
}
SYNTAXES = {
    **PARSERS,
    **{f"template of {name}": family.syntax for name, family in FAMILIES.items()},
    **{name: Tagged(Thinking("[THINK]", "[/THINK]"), calls, trims=True) for name, calls in _MORE_FORMS.items()},
}
_SCRAPS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "</parameter>", "</arg_value>", "<arg_key>", "```json"]
_SCRAPS += ['"name"', '"arguments"', '"function": {', '{"tool_calls":', "NaN", "1e999", r"\ud800", "None", "9" * 5000]
_SCRAPS += ["[" * 300, *'{}[]",:;\\']
_VALUES = {"a": ("string", " x\n"), "b": ("integer", 2**53 + 1), "code": ("array", ["</parameter></arg_value>", 1.5])}


def draw(chance):
    form = chance.choice(list(SYNTAXES))
    syntax, is_valid = SYNTAXES[form], chance.one_in(3)
    names = chance.sample(schemas.TOOL_NAMES, 2)
    plain = {key: kind for key, (kind, _) in _VALUES.items()}
    asked = {
        "tools": [tool(name, **plain) if is_valid else schemas.tool(chance, name) for name in names],
        "think": True,
    }
    calls = tuple(chance.some(lambda: _call(chance, syntax.calls, names, is_valid), 3)) if syntax.calls else ()
    thinking = prose(chance) if syntax.thinking and chance.one_in(2) else ""
    content = prose(chance) if not calls or (syntax.calls.anywhere and chance.one_in(2)) else ""
    text = content + chance.choice(["", "\n"]) + (_written(chance, syntax.calls, calls) if calls else "")
    if thinking:
        opened = chance.one_in(3)
        asked["prompt"] = syntax.thinking.opening * opened
        text = f"{syntax.thinking.opening * (not opened)}\n{thinking}\n{syntax.thinking.closing}\n\n{text}"
    if is_valid:
        return Reply(form, asked, chance.pieces(text), Text(content, thinking=thinking, tool_calls=calls))
    if chance.randrange(4):
        text = chance.mutated(text, _SCRAPS, valid=True)
    return Reply(form, asked | _unusual(chance), chance.pieces(text), None, chance.one_in(4))


def check(reply):
    syntax, expected = SYNTAXES[reply.form], expect(**reply.asked)
    whole = check_reply(syntax, expected, reply)
    if not whole.tool_calls:
        _check_nothing_is_lost(syntax.thinking, "".join(reply.pieces), whole)
    try:
        syntax.stages(expected)
    except InvalidRequestError:
        return f"{outcome(whole)}, without a rule"
    return outcome(whole)


def _unusual(chance):
    prefill = Message("assistant", chance.choice(["", "<think>So", "So"]), chance.choice(["", "So"]))
    return chance.choice(
        [
            {},
            {},
            {"think": False, "prompt": chance.choice(["", "</think>"])},
            {"format": chance.choice(["json", ["a", "<think>"], {"type": "regex", "pattern": " a+"}])},
            {"choice": ToolChoice(chance.choice(["none", "required"]), parallel=chance.one_in(2))},
            {"messages": [prefill], "prompt": prefill.content or prefill.thinking},
            {"think_budget": chance.randrange(3), "may_skip_thinking": chance.one_in(2)},
        ]
    )


def _call(chance, form, names, is_valid):
    if is_valid and isinstance(form, KeyedCalls):
        arguments = {key: value for key, (_, value) in _VALUES.items() if chance.one_in(2)}
    else:
        keys = chance.sample(schemas.KEYS, chance.randrange(3))
        arguments = {key: chance.json(2, _SCRAPS[:10], valid=True) for key in keys}
    return ToolCall(chance.choice(names), arguments)


def _written(chance, form, calls):
    if isinstance(form, KeyedCalls):
        return "\n".join(map(form.write, calls))
    escaped, indent = chance.one_in(2), chance.choice([None, 1])
    # Where the name is the key, the usual form would be a call of the tool "name".
    may_stray = form.is_announced and form.is_object and form.call[0] != '{"'

    def one(call):
        name = json.dumps(call.name, ensure_ascii=escaped)[1:-1] if form.is_object else call.name
        slots = {
            _NAME: name,
            _ARGUMENTS: json.dumps(call.arguments, ensure_ascii=escaped, indent=indent),
            Slot.NUMBER: "0",
        }
        parts = HERMES.call if may_stray and chance.one_in(8) else form.call
        return "".join(f"{p.before}k7{p.after}" if isinstance(p, Id) else slots.get(p, p) for p in parts)

    if form.separator is None:
        return "\n".join(form.head + one(call) + form.tail for call in calls)
    return form.head + form.separator.join(map(one, calls)) + form.tail


def _check_nothing_is_lost(tags, text, whole):
    """Only padding and one pair of tags may go."""
    written, thinking, content = (
        each.translate(dict.fromkeys(whitespace.encode())) for each in (text, whole.thinking, whole.text)
    )
    openings, closings = (["", tags.opening], ["", tags.closing]) if tags else ([""], [""])
    assert written in [opening + thinking + closing + content for opening in openings for closing in closings], whole
