"""Finds how a template writes tool calls, by having it render some."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ollama_native.chat.layout import Renderer
from ollama_native.chat.reply.json_calls import JsonCalls
from ollama_native.chat.reply.json_form import MARKER, Id, Part, Slot, atoms, envelope, words
from ollama_native.chat.reply.syntax import Tool
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, ToolCall

# Mistral's templates take only ids of nine letters and digits.
_CALLS = (
    ToolCall("sample_alpha", {"subject": "north"}, "k7Qa2Zx9m", 0),
    ToolCall("sample_omega", {"subject": "south"}, "p3Wd8Ly5v", 1),
)
_SCHEMA = {
    "type": "object",
    "properties": {"subject": {"type": "string", "description": "A word"}},
    "required": ["subject"],
}
_TOOLS = [
    {"type": "function", "function": {"name": call.name, "description": "A sample", "parameters": _SCHEMA}}
    for call in _CALLS
]
_QUESTION = Message("user", "A sample question?")
# One sign cannot join the words beside it.
_ANSWER = Message("assistant", "\N{PILCROW SIGN}")
_THANKS = Message("user", "Thanks")

_END_OF_TURN = re.compile(r"<\|(eo[mt](_id)?|end|im_end|calls?)\|>|</s>|<\W?end.of.\w+\W?>", re.IGNORECASE)
_EMPTY_THINKING = re.compile(r"\A.*[<\[][^<>\s]*think[^<>\s]*?[>\]]", re.IGNORECASE | re.DOTALL)
_ABOUT_CALLS = re.compile("tool|call|action|function", re.IGNORECASE)


class _Found(NamedTuple):
    """A call's own text, and where it lies."""

    start: int
    end: int
    text: str


def derive(render: Renderer) -> JsonCalls | None:
    """`None` unless the template shows calls with a JSON object for their arguments, and something opens them."""
    text = _written(render, _CALLS[:1])
    if not (found := _find(text, _CALLS[0])):
        return None
    head, tail = text[: found.start].lstrip(), text[found.end :].rstrip()
    separator, second = _between(_written(render, _CALLS))
    form = JsonCalls(_opening(head), head, _parts(found.text, second), tail=tail)
    if not (head or form.is_object):
        return None
    form = replace(form, separator=_separator(form, separator))
    return form if _reads_back(form, head + found.text + tail) else None


def _written(render: Renderer, calls: Sequence[ToolCall]) -> str:
    """What stands for the calls where another conversation has an answer. Empty if the template refuses them."""
    turn = Message("assistant", tool_calls=tuple(calls))
    with suppress(InvalidRequestError):
        return _difference(_after_question(render, turn, _THANKS), _after_question(render, _ANSWER, _THANKS))
    # Some templates insist on the results. These differ from what follows an answer, so only the turn's end is known.
    with suppress(InvalidRequestError):
        results = [Message("tool", "0", tool_name=call.name, tool_call_id=call.id) for call in calls]
        plain = _after_question(render, _ANSWER, _THANKS)
        text = _difference(_after_question(render, turn, *results), plain)
        end = words("".join(plain).partition(_ANSWER.content)[2])
        return text.partition(end[0])[0] if end else ""
    return ""


def _after_question(render: Renderer, *messages: Message) -> list[str]:
    return atoms(render([_QUESTION, *messages], _TOOLS, False).partition(_QUESTION.content)[2])


def _difference(ours: list[str], plain: list[str]) -> str:
    if _ANSWER.content not in plain:
        return ""
    ours = ours[_shared(ours, plain) :]
    text = "".join(ours[: len(ours) - _shared(ours[::-1], plain[::-1])])
    before, name, after = text.partition(_CALLS[0].name)
    return _EMPTY_THINKING.sub("", before) + name + _END_OF_TURN.split(after)[0]


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    differences = (place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _arguments(call: ToolCall) -> str:
    """A pattern for their JSON."""
    return r"\s*".join(map(re.escape, words(json.dumps(call.arguments))))


def _find(text: str, call: ToolCall) -> _Found | None:
    """The object that holds the name and the arguments, or else the text from the name or the id to the arguments."""
    name, arguments = text.find(call.name), re.search(_arguments(call), text)
    if name < 0 or not arguments:
        return None
    start = text.rfind("{", 0, min(name, arguments.start()))
    if start >= 0 and text[name - 1] == '"':
        with suppress(ValueError):
            end = json.JSONDecoder().raw_decode(text, start)[1]
            return _Found(start, end, text[start:end]) if end > max(name, arguments.end()) else None
        # The template forgot the last brace, as phi4-mini's does. The model does not.
        whole = text[start : arguments.end()] + "}"
        return _Found(start, arguments.end(), whole) if name < arguments.start() else None
    start = min(name, text.find(call.id)) if call.id in text else name
    return _Found(start, arguments.end(), text[start : arguments.end()]) if name < arguments.start() else None


def _between(text: str) -> tuple[str | None, str]:
    """The text between two calls, and the second of them."""
    first = _find(text, _CALLS[0])
    second = first and _find(text[first.end :], _CALLS[1])
    return (text[first.end :][: second.start], second.text) if first and second else (None, "")


def _separator(form: JsonCalls, between: str | None) -> str | None:
    if not form.head:
        return ""
    if words(form.head)[-1] == "[":
        # Many Go templates leave out the comma, which the model knows to write.
        return ", "
    return None if between is None or words(between) == words(form.tail) + words(form.head) else between


def _opening(head: str) -> str:
    if head.startswith("{") or not head:
        return "{"
    start = head.partition("{")[0].strip()
    if marker := MARKER.match(head):
        return marker[0] if _ABOUT_CALLS.search(marker[0]) else start
    # An opening must be spelled exactly, and whitespace is what models vary.
    return start.split()[0]


def _parts(text: str, second: str) -> tuple[Part, ...]:
    """Of the first call's text. What counts up in the second call is its number."""
    call = _CALLS[0]
    before, after = re.split(_arguments(call), text, maxsplit=1)
    if call.name not in before:
        # A rule can hold arguments to a schema only once it knows the name.
        keys = {str(value): key for key, value in json.loads(text).items()}
        return envelope(keys.get(call.name, "name"), keys.get(str(call.arguments), "arguments"))
    numbers = set(re.findall(r"\b\d\b", text)) - set(re.findall(r"\b\d\b", second or text))
    slots: dict[str, Part] = {call.name: Slot.NAME, **dict.fromkeys(numbers, Slot.NUMBER)}
    return (*_split(before, slots), Slot.ARGUMENTS, *_split(after, slots))


def _split(text: str, slots: dict[str, Part]) -> list[Part]:
    sample = _CALLS[0].id
    ids = [rf',\s*"\w+":\s*"{sample}"', rf'"\w+":\s*"{sample}",\s*', rf"(?:{MARKER.pattern})?{sample}"]
    pieces = re.split(f"({'|'.join([*ids, *map(re.escape, slots)])})", text)
    return [Id(*piece.split(sample, 1)) if sample in piece else slots.get(piece, piece) for piece in pieces if piece]


def _reads_back(form: JsonCalls, text: str) -> bool:
    call = _CALLS[0]
    if form.call.count(Slot.NAME) != 1 or call.name in form.tail or call.id in form.tail:
        return False
    reader = form.reader([Tool(call.name, _SCHEMA)])
    return (reader.feed(text) or reader.finish()) == ((ToolCall(call.name, call.arguments),), "", "")
