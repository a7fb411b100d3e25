"""`html`, `js` and `urlquery`."""

from urllib.parse import quote_plus

from ollama_native.chat.gotemplate.printing import NO_VALUE, sprint
from ollama_native.chat.gotemplate.strings import escape_each, is_stray_byte, to_bytes

_HTML = str.maketrans({"\0": "\ufffd", '"': "&#34;", "'": "&#39;", "&": "&amp;", "<": "&lt;", ">": "&gt;"})


def html(*values: object) -> str:
    return _text(values).translate(_HTML)


def js(*values: object) -> str:
    return escape_each(_text(values), _js_character)


def _js_character(character: str) -> str:
    if character in "\\'\"":
        return "\\" + character
    plain = character.isprintable() or character == "\x7f" or is_stray_byte(character)
    return character if plain and character not in "<>&=" else f"\\u{ord(character):04X}"


def urlquery(*values: object) -> str:
    return quote_plus(to_bytes(_text(values)))


def _text(values: tuple[object, ...]) -> str:
    return sprint(*(NO_VALUE if value is None else value for value in values))
