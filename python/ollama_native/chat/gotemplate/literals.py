"""Reads Go's string, character and number literals."""

import math
import re

from ollama_native.chat.gotemplate.faults import TemplateError
from ollama_native.chat.gotemplate.strings import from_bytes, from_code_point, rejoin

_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|[0-3][0-7]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_SIMPLE = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "\\": "\\"}
_DIGIT_SEPARATOR = re.compile(r"(?<=[0-9a-fx])_(?=[0-9a-f])")
_OLD_OCTAL = re.compile(r"[-+]?0[0-9_]+")


def read_string(literal: str) -> str:
    if literal[0] == "`":
        return literal[1:-1].replace("\r", "")
    return rejoin(_unescape(literal))


def read_character(literal: str) -> int:
    text = _unescape(literal)
    if len(text) != 1:
        raise TemplateError(f"malformed character constant: {literal}")
    # '\xff' is the number 255, which `_unescape` holds as a stray byte.
    return ord(text) & 0xFF if "\udc80" <= text <= "\udcff" else ord(text)


def _unescape(literal: str) -> str:
    def replace(match: re.Match[str]) -> str:
        escape = match[1]
        if escape == literal[0] or escape in _SIMPLE:
            return _SIMPLE.get(escape, escape)
        if len(escape) == 3:
            return from_bytes(bytes([int(escape[1:], 16) if escape[0] == "x" else int(escape, 8)]))
        if len(escape) > 3:
            code = int(escape[1:], 16)
            if ord(from_code_point(code)) == code:
                return chr(code)
        raise TemplateError(f"invalid escape {match[0]} in {literal}")

    return _ESCAPE.sub(replace, literal[1:-1])


def read_number(literal: str) -> int | float | complex:
    try:
        number = _number(literal.lower())
    except (ValueError, OverflowError):
        raise TemplateError(f"bad number syntax: {literal}") from None
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        raise TemplateError(f"{literal} overflows int")
    if isinstance(number, float) and math.isinf(number):
        raise TemplateError(f"{literal} overflows float64")
    return number


def _number(text: str) -> int | float | complex:
    # Python also reads other scripts' digits, "inf" and "nan".
    if not text.isascii() or "n" in text:
        raise ValueError(text)
    if text.endswith("i") and text[-2] not in "+-":
        return complex(text[:-1] + "j")
    if "x" in text:
        return float.fromhex(_DIGIT_SEPARATOR.sub("", text)) if "p" in text else int(text, 0)
    if "." in text or "e" in text:
        return float(text)
    return int(text, 8 if _OLD_OCTAL.fullmatch(text) else 0)
