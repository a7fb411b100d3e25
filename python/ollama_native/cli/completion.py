"""What Typer's shell completion lacks: model names, and Bash's habit of splitting them."""

import io
import os
from collections.abc import Callable
from contextlib import redirect_stdout, suppress

from ollama_native.errors import Error


def stored_names(incomplete: str) -> list[str]:
    return _names("tags", incomplete)


def running_names(incomplete: str) -> list[str]:
    return _names("ps", incomplete)


def _names(route: str, start: str) -> list[str]:
    from ollama_native.cli.connection import Connection
    from ollama_native.store.names import Name

    with suppress(Error, OSError), Connection.find() as connection:
        # Zsh evaluates what it is given, so nothing but a well-formed name may come from a server.
        names = (model["name"] for model in connection.models(route))
        return [name for name in names if name.startswith(start) and Name.match(name)]
    return []


def asked_by_bash() -> bool:
    return os.environ.get("_OLLAMA_NATIVE_COMPLETE") == "complete_bash"


def answer_bash(complete: Callable[[], object]) -> None:
    """Bash sends `name:tag` as three words, and replaces only what follows the last colon."""
    pieces = os.environ.get("COMP_WORDS", "").split("\n")[: int(os.environ.get("COMP_CWORD", "0")) + 1]
    words = pieces[:1]
    for piece in pieces[1:]:
        if piece == ":" or words[-1].endswith(":"):
            words[-1] += piece
        else:
            words.append(piece)
    os.environ.update(COMP_WORDS="\n".join(words), COMP_CWORD=str(len(words) - 1))
    with redirect_stdout(io.StringIO()) as candidates, suppress(SystemExit):
        complete()
    kept = words[-1].rfind(":") + 1
    for candidate in candidates.getvalue().split():
        print(candidate[kept:])
