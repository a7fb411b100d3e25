"""Finds whether a template writes its calls key by key, in a way that our own rules and reader can follow."""

from ollama_native.chat.reply.keyed_calls import KeyedCalls
from ollama_native.chat.reply.syntax import Tool
from ollama_native.jinja.samples import CALLS, Samples, Written, opening_of, shared_end, shared_start
from ollama_native.jinja.sections import Section
from ollama_native.request import ToolCall

_AWKWARD = ToolCall(CALLS[0].name, {"amount": [4217], "subject": 'a <b>\n& "c"'})


def find_keyed(samples: Samples, written: Written) -> KeyedCalls | Section | None:
    """`None` unless it writes just what the template does, for awkward values and for a second call too."""
    _, arguments, tail = _cut(written.text, CALLS[0].name, "north")
    _, between_calls, _ = _cut(samples.turn(calls=CALLS), "north", CALLS[1].name)
    header = shared_end(written.header, between_calls).lstrip()
    own_tail = shared_start(tail, between_calls.removesuffix(header)).rstrip()
    form = _form(header, arguments, own_tail)
    if not all(text.strip() for text in (form.opening, form.before_key, form.after_value, form.closing)):
        return None
    after_first = samples.turn(calls=(_AWKWARD, CALLS[1])).partition(form.write(_AWKWARD))[2]
    if not (after_first.lstrip().startswith(form.write(CALLS[1])) and _reads_back(form)):
        return None
    opening, closing = written.header.removesuffix(header).strip(), tail.removeprefix(own_tail).strip()
    if opening and closing:
        return Section(opening, form, closing)
    return None if opening or closing else form


def _form(header: str, arguments: str, tail: str) -> KeyedCalls:
    """From the texts before the name, from there up to the last value, and after that."""
    before_first, after_key, between, _ = _cut(arguments, "amount", "4217", "subject")
    before_key = shared_end(before_first, between)
    after_value = between.removesuffix(before_key)
    return KeyedCalls(
        opening=opening_of(header),
        before_name=header.removeprefix(opening_of(header)),
        after_name=before_first.removesuffix(before_key),
        before_key=before_key,
        after_key=after_key,
        after_value=after_value,
        closing=tail.removeprefix(after_value),
    )


def _reads_back(form: KeyedCalls) -> bool:
    reader = form.reader([Tool(_AWKWARD.name, {"properties": {"amount": {"type": "array"}}})])
    return (reader.feed(form.write(_AWKWARD)) or reader.finish()).calls == (_AWKWARD,)


def _cut(text: str, *needles: str) -> list[str]:
    parts = []
    for needle in needles:
        part, _, text = text.partition(needle)
        parts.append(part)
    return [*parts, text]
