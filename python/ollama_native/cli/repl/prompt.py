"""Reads one message, which may have several lines."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.filters import is_searching
from prompt_toolkit.formatted_text import FormattedText
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from ollama_native.cli.repl.history import History
from ollama_native.cli.terminal import print_error
from ollama_native.errors import Error
from ollama_native.platforms import command_words

_QUOTES = '"""'
_OPENING = re.compile(rf"\s*(/set\s+system\s+)?{_QUOTES}")
_PLACEHOLDER = FormattedText([("fg:ansibrightblack", "Send a message (/? for help)")])


class _EditorWanted(Exception):
    """Ends the prompt, since the editor needs the terminal."""


class Prompt:
    def __init__(self, history: History) -> None:
        self._session: PromptSession[str] = PromptSession(
            ">>> ",
            multiline=True,
            prompt_continuation="... ",
            placeholder=_PLACEHOLDER,
            history=history,
            key_bindings=_keys(),
            enable_suspend=True,
            # Replies may be going to a pipe.
            output=create_output(always_prefer_tty=True),
        )

    def read(self) -> str:
        """Ctrl-C starts again. Raises `EOFError` on Ctrl-D."""
        draft = ""
        while True:
            try:
                # A byte that is no character arrives as a lone surrogate, which no tokenizer takes.
                return self._session.prompt(default=draft).encode(errors="replace").decode()
            except KeyboardInterrupt:
                draft = ""
                if not self._session.default_buffer.text:
                    print("Use Ctrl + d or /bye to exit.", flush=True)
            except _EditorWanted:
                draft = self._session.default_buffer.text
                try:
                    draft = _edited(draft)
                except (Error, OSError) as error:
                    print_error(error)


def first_word(text: str) -> tuple[str, str]:
    """And the rest, with its inner space as it was typed."""
    word, rest, *_ = [*text.strip().split(maxsplit=1), "", ""]
    return word, rest


def unquoted(text: str) -> str:
    """What lies between triple quotes, exactly; or else the text without the space around it."""
    text = text.strip()
    is_quoted = text.startswith(_QUOTES) and text[len(_QUOTES) :].endswith(_QUOTES)
    return text[len(_QUOTES) : -len(_QUOTES)] if is_quoted else text


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def send_unless_quoted(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        opening = _OPENING.match(buffer.text)
        if opening and not buffer.text[opening.end() :].rstrip().endswith(_QUOTES):
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter", filter=~is_searching)
    def add_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("c-g", filter=~is_searching)
    def edit(event: KeyPressEvent) -> None:
        event.app.exit(exception=_EditorWanted())

    return keys


def _edited(text: str) -> str:
    chosen = (os.environ.get(name, "").strip() for name in ("OLLAMA_EDITOR", "VISUAL", "EDITOR"))
    editor = next(filter(None, chosen), "notepad" if os.name == "nt" else "vi")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "message.txt")
        path.write_text(text, "utf-8", errors="replace")
        try:
            status = subprocess.call([*command_words(editor), path])
        except (OSError, ValueError):
            raise Error(f"cannot start the editor {editor!r}; name one in OLLAMA_EDITOR") from None
        if status:
            raise Error(f"the editor {editor!r} ended with status {status}; the message is unchanged")
        return path.read_text("utf-8-sig", errors="replace").rstrip("\n")
