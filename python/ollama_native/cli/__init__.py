"""The `ollama-native` command."""

import io
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from ollama_native import platforms
from ollama_native.cli.terminal import print_error
from ollama_native.errors import Error

# Without flags these need no parser, and importing Typer takes longer than all that `list` does.
# Each has its module, its function and the most arguments that it takes.
_DIRECT = {
    "list": ("listing", "print_stored", 1),
    "ls": ("listing", "print_stored", 1),
    "ps": ("listing", "print_running", 1),
    "serve": ("serving", "serve", 0),
    "start": ("serving", "serve", 0),
}


def main() -> NoReturn:
    """Run the command line and exit. Whatever a user can cause ends in one line and status 1."""
    _prepare_streams()
    try:
        status = _dispatch(sys.argv[1:])
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        _fail(None)
    except (Error, OSError, MemoryError) as error:
        _fail(error)
    sys.exit(status)


def _dispatch(words: list[str]) -> int:
    if words and words[0] in _DIRECT and not any(word.startswith("-") for word in words):
        module, function, most = _DIRECT[words[0]]
        if len(words) - 1 <= most:
            getattr(import_module(f"{__name__}.{module}"), function)(*words[1:])
            return 0
    from ollama_native.cli.commands import parse_and_run

    return parse_and_run(words)


def _prepare_streams() -> None:
    # A service manager may start us with one closed, and `print` takes a missing stderr to mean stdout.
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, errors="replace"))  # noqa: SIM115
    # A character that the locale lacks, or a byte that is no character, should not end a conversation.
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    platforms.prepare_terminal()


def _fail(error: Exception | None) -> NoReturn:
    if error:
        print_error(error)
    # If standard output is what failed, Python would try it again on the way out and complain a second time.
    with suppress(OSError):
        sys.stdout.close()
    sys.exit(1)
