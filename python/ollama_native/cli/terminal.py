"""Prints text that others wrote without letting it steer the terminal."""

import os
import sys
from typing import TextIO

# A terminal obeys these, up to setting the clipboard. Without its ESC a sequence is plain text, however the stream
# was cut. C0 codes have pictures; the carriage return is dropped because replies often pair it with a line feed.
_HARMLESS = {
    **{code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\n\t"},
    **dict.fromkeys(range(0x7F, 0xA0), "\N{REPLACEMENT CHARACTER}"),
    ord("\r"): "",
}


def harmless(text: str) -> str:
    return text.translate(_HARMLESS)


def can_draw(stream: TextIO) -> bool:
    """Whether it understands colours and cursor movements."""
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def print_model_text(text: str, end: str = "\n") -> None:
    """Pipes and files get the text unchanged."""
    print(harmless(text) if sys.stdout.isatty() else text, end=end, flush=True)


def print_note(message: str) -> None:
    print("Note:", _one_line(message), file=sys.stderr)


def print_error(error: Exception) -> None:
    print("Error:", _one_line(reason(error)), file=sys.stderr)


def reason(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    # A `ResponseError` would add its HTTP status.
    return str(getattr(error, "error", error))


def _one_line(message: str) -> str:
    # Messages quote model files and servers.
    return harmless(" ".join(line.strip() for line in message.splitlines()))
