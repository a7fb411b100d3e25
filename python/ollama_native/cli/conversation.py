"""The chat that `run` opens on a terminal."""

import importlib
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ollama_native.cli.answer import Answer, Verbose
from ollama_native.cli.terminal import print_error
from ollama_native.errors import InvalidRequestError
from ollama_native.library import Model

_HELP = """\
  /clear    Forget the conversation
  /bye      Exit (or Ctrl-D)
  /?        Show this help
  Ctrl-C stops a reply."""
# A line that starts with a path, such as /etc/hosts, is a message.
_COMMAND = re.compile(r"/(\?|[a-z]+)(?=\s|$)")


class Conversation:
    def __init__(self, model: Model, verbose: Verbose | None, format: str | dict[str, Any] | None) -> None:
        self._model = model
        self._verbose = verbose
        self._format = format
        self._messages: list[dict[str, str]] = []

    def run(self) -> None:
        # Importing it gives `input` line editing and history. Windows consoles bring their own.
        with suppress(ImportError):
            importlib.import_module("readline")
        print("Send a message (/? for help)")
        while True:
            try:
                if not self._take(input(">>> ").strip()):
                    return
            except KeyboardInterrupt:
                print("\nUse Ctrl-D or /bye to exit.")
            except EOFError:
                print()
                return

    def _take(self, line: str) -> bool:
        """Act on a line, and say whether to go on."""
        command = _COMMAND.match(line)
        match command and command[1]:
            case "bye" | "exit":
                return False
            case "clear":
                self._messages.clear()
                print("Cleared session context")
            case "?" | "help":
                print(_HELP)
            case str(unknown):
                print(f"Unknown command '/{unknown}'. Type /? for help")
            case None if line:
                self._ask({"role": "user", "content": line})
        return True

    def _ask(self, question: dict[str, str]) -> None:
        answer = Answer(self._verbose, is_json=self._format is not None)
        try:
            answer.show(self._model.chat([*self._messages, question], stream=True, format=self._format))
        except KeyboardInterrupt:
            pass
        except InvalidRequestError as error:
            print_error(str(error))
        # The model remembers what the user saw. Many templates refuse a question that has no answer.
        if answer.text:
            self._messages += [question, {"role": "assistant", "content": answer.text}]
        # Only the first reply waited for the model to load.
        self._verbose = self._verbose and replace(self._verbose, load_seconds=0.0)
        print()
