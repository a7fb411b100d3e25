"""Rules for calls whose arguments are typed by how they are written, as in JSON, but with other signs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ollama_native.chat.reply.json_form import as_json
from ollama_native.chat.reply.syntax import Tool
from ollama_native.errors import InvalidRequestError
from ollama_native.jinja.outline import LIMITS, Outline, outline_of, refuse
from ollama_native.request import ToolCall
from ollama_native.rules import Bare, Json, OneOf, Regex, Repeat, Rule, Verbatim, one_of, optional, series

_FREE_KEY = Regex("[A-Za-z_][A-Za-z0-9_]*")
_FREE_DEPTH = 3
"""Of the containers in a value that the schema leaves free, since a rule cannot hold itself."""
_LARGEST_COUNT = 2**31 - 1
_SCALARS: list[Outline] = [{"type": kind} for kind in ("string", "number", "boolean", "null")]


@dataclass(frozen=True)
class Notation(ABC):
    """What Gemma 4 and LFM2 share: a name, and then keys and values between brackets."""

    opening: str
    before_name: str
    brackets: str
    assigns: str
    separator: str
    closing: str

    def rule(self, tools: Sequence[Tool], *, parallel: bool) -> Rule:
        return series(self.opening + self.before_name, self._calls(self._call(tools), parallel), self.closing)

    def _calls(self, call: Rule, parallel: bool) -> Rule:
        return call

    def _key(self, key: str) -> Rule:
        return Verbatim(key)

    @abstractmethod
    def _value(self, outline: Outline) -> Rule: ...

    def _ordered(self, keys: Sequence[str]) -> Sequence[str]:
        return keys

    def _outline(self, tool: Tool) -> Outline:
        return outline_of(tool, LIMITS)

    def _call(self, tools: Sequence[Tool]) -> Rule:
        opening, closing = self.brackets[0], self.brackets[1]
        return OneOf(
            tuple(series(Verbatim(tool.name), opening, self._members(self._outline(tool)), closing) for tool in tools)
        )

    def _members(self, outline: Outline) -> Rule:
        if "properties" not in outline:
            member = series(_FREE_KEY, self.assigns, self._value(outline["additionalProperties"]))
            return Repeat(member, separator=self.separator)
        named, required = outline["properties"], outline["required"]
        members = [
            (series(self._key(key), self.assigns, self._value(named[key])), key in required)
            for key in self._ordered(list(named))
        ]
        if not members:
            return ""
        return self._some(members) if required else optional(self._some(members))

    def _some(self, members: Sequence[tuple[Rule, bool]]) -> Rule:
        """One or more, in order. Halving them keeps the rule small."""
        if len(members) == 1:
            return members[0][0]
        early, late = members[: len(members) // 2], members[len(members) // 2 :]
        following = [Repeat(series(self.separator, rule), int(is_required), 1) for rule, is_required in late]
        starts_early = series(self._some(early), *following)
        return starts_early if any(is_required for _, is_required in early) else one_of(starts_early, self._some(late))


class _Pythonic(Notation):
    """A list of Python's calls. Upstream reads JSON for a value too, and only that can be held to a whole schema."""

    _QUOTED = Regex(r"'(?:[^'\\]|\\['\\nrt])*'")

    def write(self, calls: Sequence[ToolCall]) -> str:
        written = (f"{call.name}({self._pairs(call.arguments)})" for call in calls)
        return f"{self.opening}{self.before_name}{self.separator.join(written)}{self.closing}"

    def _outline(self, tool: Tool) -> Outline:
        outline = super()._outline(tool)
        if "properties" in outline or re.fullmatch(r"[A-Za-z_][\w.]*", tool.name, re.ASCII):
            return outline
        # Upstream reads free keys only after a name that Python would take.
        if not tool.loose:
            raise InvalidRequestError("this model can write free keys only for a name of letters, digits and _")
        return {"properties": {}, "required": []}

    def _pairs(self, arguments: Mapping[str, object]) -> str:
        pairs = (f"{key}={as_json(value)}" for key, value in arguments.items())
        return self.separator.join(pairs)

    def _calls(self, call: Rule, parallel: bool) -> Rule:
        return Repeat(call, 1, separator=self.separator) if parallel else call

    def _value(self, outline: Outline) -> Rule:
        words: dict[str, Rule] = {"string": self._QUOTED, "boolean": one_of("True", "False"), "null": "None"}
        options = outline.get("anyOf", [outline]) if outline else _SCALARS
        as_python = (rule for kind, rule in words.items() if {"type": kind} in options)
        return one_of(Json(outline or {"type": ["object", "array", *(each["type"] for each in _SCALARS)]}), *as_python)


class _Gemma(Notation):
    """Strings stand between two special tokens with no escapes, and keys have no quotes and are sorted."""

    _QUOTE = '<|"|>'

    def _key(self, key: str) -> Rule:
        is_plain = re.fullmatch(r"[\w$@.-]([^:}]*[^:}\s])?", key)
        return Verbatim(key) if is_plain else series(self._QUOTE, Verbatim(key), self._QUOTE)

    def _ordered(self, keys: Sequence[str]) -> Sequence[str]:
        return sorted(keys, key=str.lower)

    def _value(self, outline: Outline) -> Rule:
        if "type" not in outline:
            return OneOf(tuple(map(self._value, (outline or _free(_FREE_DEPTH))["anyOf"])))
        if outline["type"] == "string":
            return series(self._QUOTE, Bare(outline, self._QUOTE))
        if outline["type"] == "array":
            return series("[", Repeat(self._value(outline["items"]), *_counts(outline), self.separator), "]")
        return series("{", self._members(outline), "}") if outline["type"] == "object" else Json(outline)


PYTHONIC = _Pythonic("<|tool_call_start|>", "[", "()", "=", ", ", "]<|tool_call_end|>")
GEMMA = _Gemma("<|tool_call>", "call:", "{}", ":", ",", "<tool_call|>")


def _free(depth: int) -> Outline:
    if not depth:
        return {"anyOf": _SCALARS}
    inner = _free(depth - 1)
    return {"anyOf": [*_SCALARS, {"type": "array", "items": inner}, {"type": "object", "additionalProperties": inner}]}


def _counts(array: Outline) -> tuple[int, int | None]:
    least, most = array.get("minItems", 0), array.get("maxItems")
    if type(least) is not int or least < 0:
        refuse("minItems")
    if most is not None and (type(most) is not int or most < least):
        refuse("maxItems")
    return least, most and min(most, _LARGEST_COUNT)
