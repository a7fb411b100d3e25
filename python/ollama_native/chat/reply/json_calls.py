"""Tool calls whose arguments are JSON: what a model is held to once one begins."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ollama_native.chat.reply.json_form import ID_CHARACTER, MARKER, Form, Id, Part, Slot, atoms
from ollama_native.chat.reply.json_reader import JsonReader
from ollama_native.chat.reply.syntax import CallReader, Tool
from ollama_native.rules import SPACE, Json, OneOf, Regex, Repeat, Rule, Series, Verbatim, optional, series

_ID = Regex(f"{ID_CHARACTER}{{1,40}}")
_NUMBER = Regex("0|[1-9][0-9]{0,2}")
_TYPE = '"type": "function", '


@dataclass(frozen=True)
class JsonCalls(Form):
    """A `Calls`. Its text is forced, but for the whitespace beside brackets, at line breaks and around calls."""

    def trigger(self, tools: Sequence[Tool]) -> str:
        if self.is_announced:
            return re.escape(self.opening)
        names = OneOf(tuple(map(self._name, tools)))
        return _pattern(_joined([*self._head(), *self._before_name(), names, '"' if self.is_object else ""]))

    def rule(self, tools: Sequence[Tool], *, parallel: bool) -> Rule:
        forms = [self]
        if self.is_object and self.head and self.separator == "" and not self.tail:
            # Granite's template runs the calls together, but its instructions ask for a list.
            forms.append(replace(self, head=self.head + "[", separator=", ", tail="]"))
        return OneOf(tuple(form._rule(tools, parallel) for form in forms))

    def reader(self, tools: Sequence[Tool]) -> CallReader:
        return JsonReader(self, tools)

    def _rule(self, tools: Sequence[Tool], parallel: bool) -> Rule:
        calls = [self._call(tools)]
        if parallel and self.separator is not None:
            # With no tail to turn to, a model that ends its last line would be forced into another call.
            calls += [Repeat(_joined([*self._separator(), *calls])), *([] if self.tail else [SPACE])]
        tail = [SPACE, *_spaced(self.tail, freely=True)] if self.tail else []
        return _joined([*self._head(), *calls, *_trimmed(tail, start=False)])

    def _head(self) -> list[Rule]:
        if not self.head:
            return []
        lead = _spaced(self.head.removeprefix(self.opening), freely=True)
        gap = [SPACE] if self.opening[-1] in "{[" else []
        return [self.opening, *gap, *lead, *self._gap()]

    def _separator(self) -> list[Rule]:
        if not self.head:
            return [SPACE, optional(series(Regex("[,;]"), SPACE))]
        return [SPACE, *_spaced(self.separator or "", freely=True), *self._gap()]

    def _gap(self) -> list[Rule]:
        return [SPACE] if self.is_object else []

    def _call(self, tools: Sequence[Tool]) -> Rule:
        name_at, arguments_at = self.call.index(Slot.NAME), self.call.index(Slot.ARGUMENTS)
        between = list(self._parts(self.call[name_at + 1 : arguments_at]))
        options = (
            _joined([self._name(tool), *between, Json(None if tool.loose else tool.parameters)]) for tool in tools
        )
        after = _trimmed(list(self._parts(self.call[arguments_at + 1 :])), start=False)
        return _joined([*self._before_name(), OneOf(tuple(options)), *after])

    def _name(self, tool: Tool) -> Rule:
        return Verbatim(json.dumps(tool.name, ensure_ascii=False)[1:-1] if self.is_object else tool.name)

    def _before_name(self) -> list[Rule]:
        # Without an announcement, the model writes this part before it is held to anything.
        rules = _trimmed(list(self._parts(self.call[: self.call.index(Slot.NAME)], freely=not self.is_announced)))
        if self.is_object and not self.head and '"type"' not in str(self.call[0]):
            return ["{", SPACE, optional(_joined(_spaced(_TYPE, freely=True))), *_trimmed(rules[1:])]
        return rules

    def _parts(self, parts: Iterable[Part], *, freely: bool = False) -> Iterator[Rule]:
        for part in parts:
            if isinstance(part, Slot):
                yield _NUMBER
            elif isinstance(part, Id):
                yield optional(_joined([*self._parts([part.before]), _ID, *self._parts([part.after])]))
            else:
                yield from _spaced(part, freely=freely) if self.is_object else [part]


HERMES = JsonCalls("<tool_call>", "<tool_call>\n", tail="\n</tool_call>")
LISTED = JsonCalls("<tool_call>", "<tool_call>[", separator=", ", tail="]</tool_call>")


def _spaced(text: str, *, freely: bool) -> list[Rule]:
    """`freely` also frees plain spaces, and the places after colons and commas and between markers."""
    rules: list[Rule] = []
    for before, atom in pairwise(["", *atoms(text)]):
        if atom in ("[", "]", "{", "}"):
            rules += [SPACE, atom, SPACE]
        elif atom.isspace() and (freely or "\n" in atom):
            rules.append(SPACE)
        elif freely and MARKER.fullmatch(before) and MARKER.fullmatch(atom):
            rules += [SPACE, atom]
        else:
            rules += [atom, SPACE] if freely and atom in (":", ",") else [atom]
    return rules


def _trimmed(rules: list[Rule], *, start: bool = True) -> list[Rule]:
    """Without the whitespace at one end."""
    while rules and rules[0 if start else -1] == SPACE:
        rules = rules[1:] if start else rules[:-1]
    return rules


def _joined(rules: Iterable[Rule]) -> Series:
    """Neighbouring texts become one, so that no special token is cut, and so do neighbouring spaces."""
    parts: list[Rule] = []
    for rule in rules:
        if parts and isinstance(rule, str) and isinstance(parts[-1], str):
            parts[-1] += rule
        elif rule != "" and not (parts and rule == parts[-1] == SPACE):
            parts.append(rule)
    return Series(tuple(parts))


def _pattern(rule: Rule) -> str:
    """The regular expression for the start of a call, which holds no JSON value and repeats nothing."""
    match rule:
        case str(text) | Verbatim(text):
            return re.escape(text)
        case Regex(pattern):
            return f"(?:{pattern})"
        case Series(parts):
            return "".join(map(_pattern, parts))
        case OneOf(options):
            return f"(?:{'|'.join(map(_pattern, options))})"
        case Repeat(item, 0, 1):
            return f"(?:{_pattern(item)})?"
    raise TypeError(f"{rule} cannot be part of a trigger")
