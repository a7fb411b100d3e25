"""Reads a `printf` format. As in Go, a mistake in it is no error but shows in the text, as in `%!d(MISSING)`."""

import re
from collections.abc import Sequence

from ollama_native.chat.gotemplate.faults import Output, TemplateError
from ollama_native.chat.gotemplate.printing import PLAIN, write_value
from ollama_native.chat.gotemplate.strings import rejoin
from ollama_native.chat.gotemplate.values import is_integer, type_of
from ollama_native.chat.gotemplate.verbs import Spec

_MAX_WIDTH = 1_000_000  # Go's own limit

_INDEX = r"\[ (?: [^\]]{0,32} \] )?"
_DIRECTIVE = re.compile(
    rf"""
    % (?P<flags> [-+#0\ ]* )
    (?P<width_index> {_INDEX} )?
    (?P<width> \* | [0-9]{{1,7}} )?
    (?: (?P<point> \. ) (?! \Z ) (?P<precision_index> {_INDEX} )? (?P<precision> \* | [0-9]{{1,7}} )? )?
    (?P<index> {_INDEX} )?
    (?P<verb> . )?
    """,
    re.VERBOSE | re.DOTALL,
)


def sprintf(layout: object, *values: object) -> str:
    if not isinstance(layout, str):
        raise TemplateError(f"expected a string as the format; got {type_of(layout).name}")
    return _Printer(values).format(layout)


class _Printer:
    def __init__(self, values: Sequence[object]) -> None:
        self._values = values
        self._next = 0
        self._reordered = False
        self._bad_index = False
        self._output = Output()

    def format(self, layout: str) -> str:
        end = 0
        for directive in _DIRECTIVE.finditer(layout):
            self._output.write(layout[end : directive.start()])
            self._directive(directive)
            end = directive.end()
        self._output.write(layout[end:])
        if not self._reordered and self._next < len(self._values):
            self._write_extras()
        return rejoin(self._output.text())

    def _directive(self, directive: re.Match[str]) -> None:
        self._bad_index = False
        spec = self._spec(directive)
        if not directive["verb"]:
            self._output.write("%!(NOVERB)")
        elif spec.verb == "%":
            self._output.write("%")
        elif self._bad_index:
            self._output.write(f"%!{spec.verb}(BADINDEX)")
        elif self._next >= len(self._values):
            self._output.write(f"%!{spec.verb}(MISSING)")
        else:
            write_value(self._values[self._next], spec, self._output)
            self._next += 1

    def _spec(self, directive: re.Match[str]) -> Spec:
        flags, verb = directive["flags"], directive["verb"] or "v"
        self._seek(directive["width_index"])
        width = self._number(directive["width"], "%!(BADWIDTH)", -_MAX_WIDTH) or 0
        if width < 0:
            flags += "-"
        if directive["width_index"] and directive["width"] != "*" and (directive["width"] or directive["point"]):
            self._bad_index = True
        precision = None
        if directive["point"]:
            self._seek(directive["precision_index"])
            precision = self._number(directive["precision"] or "0", "%!(BADPREC)", 0)
        self._seek(directive["index"])
        if verb != "v":
            return Spec(verb, flags, abs(width), precision)
        return Spec(verb, re.sub("[+#]", "", flags), abs(width), precision, "+" in flags, "#" in flags)

    def _seek(self, index: str | None) -> None:
        """`[n]` makes the nth value the next one."""
        if index is None:
            return
        self._reordered = True
        digits = index[1:-1]
        if digits.isascii() and digits.isdigit() and 1 <= int(digits) <= len(self._values):
            self._next = int(digits) - 1
        else:
            self._bad_index = True

    def _number(self, text: str | None, complaint: str, lowest: int) -> int | None:
        if text != "*":
            return int(text) if text else None
        if self._next < len(self._values):
            value = self._values[self._next]
            self._next += 1
            if isinstance(value, int) and is_integer(value) and lowest <= value <= _MAX_WIDTH:
                return value
        self._output.write(complaint)
        return None

    def _write_extras(self) -> None:
        for position, value in enumerate(self._values[self._next :]):
            self._output.write(", " if position else "%!(EXTRA ")
            self._output.write("" if value is None else f"{type_of(value).name}=")
            write_value(value, PLAIN, self._output)
        self._output.write(")")
