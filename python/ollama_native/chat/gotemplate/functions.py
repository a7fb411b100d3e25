"""Every function that a template can call: Go's own, then Ollama's."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from ollama_native.chat.gotemplate import comparison, escaping, indexing
from ollama_native.chat.gotemplate.faults import TemplateError
from ollama_native.chat.gotemplate.marshal import to_json
from ollama_native.chat.gotemplate.printf import sprintf
from ollama_native.chat.gotemplate.printing import sprint, sprintln
from ollama_native.chat.gotemplate.values import type_of


class _Function(NamedTuple):
    run: Callable[..., object]
    fewest: int
    most: int | None


def _call(callee: object, *_: object) -> object:
    # No value that reaches a template is a function, so this is all that Go's `call` could do as well.
    raise TemplateError(f"non-function of type {type_of(callee).name}")


def _date(days_ago: int, layouts: Sequence[object]) -> str:
    # Ollama accepts a layout and ignores it.
    if not all(isinstance(layout, str) for layout in layouts):
        raise TemplateError("expected string")
    return (date.today() - timedelta(days=days_ago)).isoformat()


def _typescript_type(value: object) -> object:
    method = type_of(value).methods.get("ToTypeScriptType")
    return method(value) if method else "any"


_FUNCTIONS = {
    "not": _Function(lambda value: not value, 1, 1),
    "eq": _Function(comparison.equal, 2, None),
    "ne": _Function(lambda left, right: not comparison.equal(left, right), 2, 2),
    "lt": _Function(comparison.less, 2, 2),
    "le": _Function(comparison.less_or_equal, 2, 2),
    "gt": _Function(lambda left, right: not comparison.less_or_equal(left, right), 2, 2),
    "ge": _Function(lambda left, right: not comparison.less(left, right), 2, 2),
    "len": _Function(indexing.length, 1, 1),
    "index": _Function(indexing.index, 1, None),
    "slice": _Function(indexing.slice_of, 1, 4),
    "print": _Function(sprint, 0, None),
    "println": _Function(sprintln, 0, None),
    "printf": _Function(sprintf, 1, None),
    "html": _Function(escaping.html, 0, None),
    "js": _Function(escaping.js, 0, None),
    "urlquery": _Function(escaping.urlquery, 0, None),
    "call": _Function(_call, 1, None),
    "json": _Function(to_json, 1, 1),
    "currentDate": _Function(lambda *layouts: _date(0, layouts), 0, None),
    "yesterdayDate": _Function(lambda *layouts: _date(1, layouts), 0, None),
    "toTypeScriptType": _Function(_typescript_type, 1, 1),
}

SHORT_CIRCUIT = frozenset({"and", "or"})
"""These decide which of their arguments are evaluated, so the evaluator runs them itself."""

NAMES = SHORT_CIRCUIT | _FUNCTIONS.keys()


def check_count(name: str, count: int) -> None:
    fewest, most = (1, None) if name in SHORT_CIRCUIT else _FUNCTIONS[name][1:]
    if count < fewest or (most is not None and count > most):
        wanted = fewest if fewest == most else f"at least {fewest}" if count < fewest else f"at most {most}"
        raise TemplateError(f"wrong number of args for {name}: want {wanted} got {count}")


def call(name: str, arguments: Sequence[object]) -> object:
    try:
        return _FUNCTIONS[name].run(*arguments)
    except TemplateError as error:
        raise TemplateError(f"error calling {name}: {error.cause}") from None
