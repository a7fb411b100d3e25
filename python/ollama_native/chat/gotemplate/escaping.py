"""`html`, `js` and `urlquery`."""

import re
from urllib.parse import quote_plus

from ollama_native.chat.gotemplate.printing import NO_VALUE, sprint
from ollama_native.chat.gotemplate.strings import is_stray_byte, to_bytes

_HTML = str.maketrans({"\0": "\ufffd", '"': "&#34;", "'": "&#39;", "&": "&amp;", "<": "&lt;", ">": "&gt;"})
_JS_SPECIAL = re.compile("[\\\\'\"<>&=]|[^ -\x7f]")


def html(*values: object) -> str:
    return _text(values).translate(_HTML)


def js(*values: object) -> str:
    def escape(match: re.Match[str]) -> str:
        character = match[0]
        if character in "\\'\"":
            return "\\" + character
        if not character.isascii() and (character.isprintable() or is_stray_byte(character)):
            return character
        return f"\\u{ord(character):04X}"

    return _JS_SPECIAL.sub(escape, _text(values))


def urlquery(*values: object) -> str:
    return quote_plus(to_bytes(_text(values)))


def _text(values: tuple[object, ...]) -> str:
    return sprint(*(NO_VALUE if value is None else value for value in values))
