"""What the user typed, kept between chats."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import FileHistory

from ollama_native import settings


class History(FileHistory):
    """Ollama's file cannot hold a message of several lines, so it is only read, and ours lies beside it.

    A home that cannot be read or written costs only the history.
    """

    def __init__(self) -> None:
        self._folder = Path(os.path.expanduser("~/.ollama"))
        super().__init__(self._folder / "native_history")
        self.is_saved = not settings.flag("OLLAMA_NOHISTORY")

    def load_history_strings(self) -> Iterable[str]:
        """Newest first."""
        with suppress(OSError):
            yield from super().load_history_strings()
        with suppress(OSError):
            yield from reversed((self._folder / "history").read_text("utf-8", errors="replace").splitlines())

    def store_string(self, string: str) -> None:
        if self.is_saved:
            with suppress(OSError):
                self._folder.mkdir(exist_ok=True)
                os.close(os.open(self.filename, os.O_CREAT | os.O_WRONLY, 0o600))
                super().store_string(_without_surrogates(string))


def _without_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()
