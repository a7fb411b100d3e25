"""Prints text that others wrote without letting it steer the terminal."""

import os
import sys
from typing import TextIO

from ollama_native.printable import harmless, one_line


def can_draw(stream: TextIO) -> bool:
    """Whether it understands colours and cursor movements."""
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def print_model_text(text: str, end: str = "\n") -> None:
    """Pipes and files get the text unchanged."""
    print(harmless(text) if sys.stdout.isatty() else text, end=end, flush=True)


def print_note(message: str) -> None:
    print("Note:", one_line(message), file=sys.stderr)


def print_error(error: Exception) -> None:
    print("Error:", one_line(reason(error)), file=sys.stderr)


def reason(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    # A `ResponseError` would add its HTTP status.
    return str(getattr(error, "error", error))
