"""Cuts a template into tokens. Comments and the whitespace that `{{-` and `-}}` trim end here."""

import re
from collections.abc import Generator, Iterator
from typing import NamedTuple

from ollama_native.chat.gotemplate.faults import TemplateError
from ollama_native.chat.gotemplate.strings import quote

_SPACE = " \t\r\n"
_OPEN = re.compile(r"\{\{(-[ \t\r\n])?")
_CLOSE = re.compile(r"[ \t\r\n]-\}\}[ \t\r\n]*|\}\}")
_TOKEN = re.compile(
    r"""
      (?P<space>     (?: [ \t\r\n] (?! -\}\} ) )+ )
    | (?P<string>    " (?: [^"\\\n] | \\. )* " | ` [^`]* ` )
    | (?P<character> ' (?: [^'\\\n] | \\. )* ' )
    | (?P<number>    (?: [-+0-9] | \.[0-9] ) (?: [\w.] | (?<= [\w.] ) [-+] )* )
    | (?P<variable>  \$ \w* )
    | (?P<field>     \. \w+ )
    | (?P<word>      \w+ | \. )
    | (?P<symbol>    := | [=|(),] )
    """,
    re.VERBOSE,
)
_AFTER_NAME = re.compile(r"[ \t\r\n.,|:()]|\}\}|\Z")
_UNTERMINATED = {'"': "quoted string", "`": "raw quoted string", "'": "character constant"}


class Token(NamedTuple):
    kind: str
    """`text`, `end of template`, a group of `_TOKEN`, or for delimiters and symbols the token itself."""
    text: str
    line: int


def tokenize(source: str) -> Iterator[Token]:
    position, line = 0, 1
    while opening := _OPEN.search(source, position):
        text = source[position : opening.start()]
        if kept := text.rstrip(_SPACE) if opening[1] else text:
            yield Token("text", kept, line)
        line += text.count("\n")
        if source.startswith("/*", opening.end()):
            position = _skip_comment(source, opening.end(), line)
        else:
            yield Token("{{", "{{", line)
            position = yield from _action(source, opening.end(), line + opening[0].count("\n"))
        line += source.count("\n", opening.start(), position)
    if position < len(source):
        yield Token("text", source[position:], line)
    yield Token("end of template", "", line + source.count("\n", position))


def _skip_comment(source: str, start: int, line: int) -> int:
    end = source.find("*/", start + 2)
    if end < 0:
        raise TemplateError("unclosed comment", line)
    closing = _CLOSE.match(source, end + 2)
    if not closing:
        raise TemplateError("comment ends before closing delimiter", line)
    return closing.end()


def _action(source: str, position: int, line: int) -> Generator[Token, None, int]:
    """Yields the tokens up to and including `}}`, and returns where the next text starts."""
    first_line = line
    while not (closing := _CLOSE.match(source, position)):
        if position == len(source):
            raise TemplateError("unclosed action", first_line)
        match = _TOKEN.match(source, position)
        if not match:
            character = source[position]
            if character in _UNTERMINATED:
                raise TemplateError(f"unterminated {_UNTERMINATED[character]}", line)
            raise TemplateError(f"unexpected {quote(character)} in action", line)
        kind, text, position = str(match.lastgroup), match[0], match.end()
        if kind in ("variable", "field", "word") and not _AFTER_NAME.match(source, position):
            raise TemplateError(f"bad character {quote(source[position])} after {text}", line)
        yield Token(text if kind == "symbol" else kind, text, line)
        line += text.count("\n")
    yield Token("}}", "}}", line)
    return closing.end()
