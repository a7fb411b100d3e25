"""Go strings are bytes. Ours are `str`, with each byte that is not valid UTF-8 held as a lone surrogate."""

import re
from collections.abc import Callable

from ollama_native.chat.gotemplate.faults import spend

_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPES = {"\a": r"\a", "\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\v": r"\v", "\\": r"\\"}


def to_bytes(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        # Half of a UTF-16 pair, which JSON can carry. Go's decoder replaces it too.
        return _SURROGATE.sub("\ufffd", text).encode()


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def is_stray_byte(character: str) -> bool:
    return "\ud800" <= character <= "\udfff"


def rejoin(text: str) -> str:
    """Put together the characters that `slice` cut apart and that now stand side by side again."""
    return text if text.isascii() or not _SURROGATE.search(text) else from_bytes(to_bytes(text))


def to_unicode(text: str) -> str:
    """Text that is safe to encode: each stray byte becomes U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", rejoin(text))


def from_code_point(code: int) -> str:
    return chr(code) if 0 <= code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF else "\ufffd"


def escape_each(text: str, escape: Callable[[str], str]) -> str:
    # Asking once for each distinct character keeps a long text from costing a Python call for every one.
    distinct = set(text)
    spend((len(distinct) + len(text) // 4) // 8)
    return text.translate({ord(character): escape(character) for character in distinct})


def quote(text: str, mark: str = '"', ascii_only: bool = False) -> str:
    """The text as a Go literal."""

    def escape(character: str) -> str:
        code = ord(character)
        if character == mark:
            return "\\" + mark
        if character in _ESCAPES:
            return _ESCAPES[character]
        if character.isprintable() and (code < 0x80 or not ascii_only):
            return character
        if code < 0x80 or is_stray_byte(character):
            return f"\\x{code & 0xFF:02x}"
        return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"

    return mark + escape_each(text, escape) + mark
