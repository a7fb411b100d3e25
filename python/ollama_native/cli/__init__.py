"""The `ollama-native` command."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import typer

from ollama_native.cli.commands import app
from ollama_native.cli.terminal import print_error
from ollama_native.errors import Error

# Typer does not export it, and takes it from Click in some releases and from a copy of its own in others.
_UsageError: Any = typer.BadParameter.__base__
# Ollama documents this spelling, and Typer's switches take no value.
_SWITCHES = {"--truncate=true": "--truncate", "--truncate=false": "--no-truncate"}


def main() -> NoReturn:
    """Run the command line and exit. Whatever a user can cause ends in one line and status 1."""
    _prepare_streams()
    try:
        # Typer itself ends quietly on Ctrl-C and on a closed pipe.
        status = app(_arguments(sys.argv[1:]), prog_name="ollama-native", standalone_mode=False)
    except _UsageError as error:
        _fail(f"{error.format_message().rstrip('.')} (see --help)")
    except Error as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
    except MemoryError:
        _fail("out of memory")
    sys.exit(status)


def _prepare_streams() -> None:
    # A service manager may start us with one closed, and `print` takes a missing stderr to mean stdout.
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, errors="replace"))  # noqa: SIM115
    # A character that the locale lacks, or a byte that is no character, should not end a conversation.
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")


def _arguments(words: Sequence[str]) -> list[str]:
    end = words.index("--") if "--" in words else len(words)
    return [*(_SWITCHES.get(word, word) for word in words[:end]), *words[end:]] or ["--help"]


def _fail(message: str) -> NoReturn:
    print_error(message)
    # If standard output is what failed, Python would try it again on the way out and complain a second time.
    with suppress(OSError):
        sys.stdout.close()
    sys.exit(1)
