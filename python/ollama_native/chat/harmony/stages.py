"""What a Harmony reply is held to."""

import re

from ollama_native.chat.harmony.markers import (
    ANALYSIS,
    ASSISTANT,
    CHANNEL,
    CONSTRAIN,
    END,
    FINAL,
    MESSAGE,
    beginning,
)
from ollama_native.chat.harmony.names import code_parameter, recipients
from ollama_native.chat.reply.syntax import Expected, Tool
from ollama_native.rules import SPACE, Bound, Exit, Free, Json, Regex, Rule, Stages, one_of, optional, series

_IN_HEADER = rf"(?:(?!{re.escape(MESSAGE)})[\s\S]){{0,80}}?"
_OPENED = rf"<\|(?:start|channel|constrain)\|>{_IN_HEADER}"
_ADDRESSED = rf"\A\s*(?:{_OPENED})?to="
# Refused at its first letters: later, the model could only go on with a misspelling.
_ABOUT_TO_ADDRESS = rf"\A\s*{_OPENED} to"
_ABOUT_TO_THINK = rf"\A\s*(?:{_OPENED})?{re.escape(CHANNEL)}[^cf]"

_CALL_CHANNEL = series(CHANNEL, one_of("commentary", "analysis"))
_KIND = optional(series(one_of(" ", CONSTRAIN, f" {CONSTRAIN}"), one_of("json", "code")))
_CODE = series(SPACE, Regex(r"[^{\s<](?:[^<]|<+[^<|])*"))
"""It does not begin like arguments, and holds no marker."""


def stages(expected: Expected) -> Stages:
    if expected.must_call or expected.format is not None:
        found = _led(expected)
    elif expected.tools or expected.choice.mode == "none" or not _may_think(expected) or _budget(expected):
        found = _watched(expected)
    else:
        return {}
    return {(first := beginning(expected)): found[first], **found}


def _led(expected: Expected) -> Stages:
    """The reply has to reach a call or the format, so it is free only while it thinks."""
    answers: list[Rule] = []
    if expected.tools:
        answers.append(series(optional(_CALL_CHANNEL), " to=", _call(expected)))
    if expected.format is not None and not expected.must_call:
        answers.append(series(f"{CHANNEL}final", _KIND, MESSAGE, expected.format))
    answer = one_of(*answers)
    if beginning(expected) == "content":
        binds_at_once = expected.format if not expected.must_call else None
        return {"content": Bound(series(END + ASSISTANT, answer) if binds_at_once is None else binds_at_once)}
    if not _may_think(expected):
        return {"header": Bound(answer), "thinking": Bound(series(END + ASSISTANT, answer))}
    return {
        "header": Bound(ANALYSIS, "thinking"),
        "thinking": Free((Exit(re.escape(END), "answer"),), may_end=False, budget=_budget(expected), on_end="spent"),
        "spent": Bound(END, "answer"),
        "answer": Bound(series(ASSISTANT, answer)),
    }


def _watched(expected: Expected) -> Stages:
    """The model writes its own headers, until one has a recipient."""
    exits = [Exit(re.escape(MESSAGE), "content")]
    found: dict[str, Free | Bound] = {}
    if expected.tools:
        exits.append(Exit(_ADDRESSED, "call"))
        found["call"] = Bound(_call(expected))
    elif expected.choice.mode == "none":
        exits += [Exit(_ABOUT_TO_ADDRESS, None), Exit(_ADDRESSED, None)]
    # A budget counts within one message, so there may be no second one.
    thinks = _may_think(expected)
    closed = Exit(re.escape(END), "header" if thinks and not _budget(expected) else "answer")
    answer = Free((*exits, closed, Exit(_ABOUT_TO_THINK, None)))
    header = Free((*exits, closed, Exit(re.escape(ANALYSIS), "thinking")))
    spent = Bound(END + ASSISTANT, "answer") if expected.tools else Bound(END + ASSISTANT + FINAL, "content")
    return found | {
        "header": header if thinks else answer,
        "thinking": Free((closed,), budget=_budget(expected)) if thinks else spent,
        "spent": spent,
        "answer": answer,
        "content": Free((closed,)),
    }


def _may_think(expected: Expected) -> bool:
    return expected.think is not False and expected.think_budget != 0


def _budget(expected: Expected) -> tuple[int, str] | None:
    return (expected.think_budget, "spent") if expected.think_budget else None


def _call(expected: Expected) -> Rule:
    """From the recipient on. The channel may come before it or after."""
    rest_of_header = series(optional(_CALL_CHANNEL), _KIND, MESSAGE)
    return one_of(*(series(one_of(*names), rest_of_header, _body(tool)) for tool, names in recipients(expected)))


def _body(tool: Tool) -> Rule:
    arguments = series(SPACE, Json(None if tool.loose else tool.parameters))
    return arguments if code_parameter(tool) is None else one_of(arguments, _CODE)
