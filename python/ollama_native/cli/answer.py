"""Prints a reply as it comes, then what the user should know about it."""

import os
import shutil
import sys
from collections.abc import Generator
from contextlib import closing

from ollama_native.cli.preferences import Preferences
from ollama_native.cli.spinner import Spinner
from ollama_native.cli.terminal import can_draw, print_model_text, print_note
from ollama_native.cli.wrapping import Wrapper
from ollama_native.client.transport import Json
from ollama_native.errors import NetworkError
from ollama_native.printable import harmless
from ollama_native.wire import units

_NARROWEST_WRAP = 10
_GREY = "\x1b[38;5;245m"


class Answer:
    """One reply. After an interruption, `text` and `thinking` hold what had come."""

    def __init__(self, preferences: Preferences) -> None:
        self.text = ""
        self.thinking = ""
        self._preferences = preferences
        # A line break within a string would spoil JSON that is copied from the screen.
        wraps = preferences.word_wrap and preferences.format is None and can_draw(sys.stdout)
        self._wrapper = Wrapper() if wraps else None
        self._shows_thinking = False
        self._is_line_open = False

    def show(self, parts: Generator[Json, None, None]) -> Json:
        """Print the stream of a generate or a chat, and return its last part."""
        part: Json = {}
        try:
            with Spinner() as spinner, closing(parts):
                for part in parts:
                    self._take(part, spinner)
        finally:
            # Also before an error, or the shell's prompt after Ctrl-C.
            self._end_line()
        if not part.get("done"):
            raise NetworkError("the server ended the reply before it was complete")
        self._end_thinking()
        self._print_notes(part)
        return part

    def _take(self, part: Json, spinner: Spinner) -> None:
        message = part.get("message") or part
        thinking, text = message.get("thinking", ""), message.get("content") or message.get("response", "")
        self.text += text
        self.thinking += thinking
        if thinking and not self._preferences.hide_thinking:
            spinner.stop()
            if not self._shows_thinking:
                self._shows_thinking = True
                self._print("Thinking...\n", grey=True)
            self._print(thinking, grey=True)
        if text:
            spinner.stop()
            self._end_thinking()
            self._print(text)

    def _end_thinking(self) -> None:
        if self._shows_thinking:
            self._shows_thinking = False
            self._end_line()
            self._print("...done thinking.\n\n", grey=True)

    def _end_line(self) -> None:
        if self._is_line_open:
            self._print("\n")

    def _print(self, text: str, *, grey: bool = False) -> None:
        self._is_line_open = not text.endswith("\n")
        if not can_draw(sys.stdout):
            print_model_text(text, end="")
            return
        text = harmless(text)
        if self._wrapper and (columns := shutil.get_terminal_size().columns) >= _NARROWEST_WRAP:
            text = self._wrapper.wrap(text, columns)
        print(f"{_GREY}{text}\x1b[0m" if grey and not os.environ.get("NO_COLOR") else text, end="", flush=True)

    def _print_notes(self, last: Json) -> None:
        if cut := last.get("prompt_truncated_count"):
            print_note(
                f"{cut} tokens of the prompt were cut to fit the context; "
                "raise OLLAMA_CONTEXT_LENGTH, or num_ctx in a Modelfile"
            )
        if last.get("done_reason") == "repetition":
            print_note("the reply was stopped because it kept repeating itself")
        if last.get("done_reason") == "length" and self.thinking and not self.text:
            print_note("the reply reached its length limit while the model was still thinking")
        elif last.get("done_reason") == "length" and self._preferences.format is not None:
            print_note("the reply reached its length limit before its format was complete")


def print_timings(last: Json, backend: str | None) -> None:
    """Ollama's lines, which scripts parse, followed by ours."""
    seconds = {step: last.get(f"{step}_duration", 0) / 1e9 for step in ("total", "load", "prompt_eval", "eval")}
    lines = {f"{step} duration": units.duration(seconds[step]) for step in ("total", "load")}
    if "embeddings" not in last:
        read, cached, written = (last.get(f"{step}_count", 0) for step in ("prompt_eval", "prompt_eval_cached", "eval"))
        lines |= {
            "prompt eval count": f"{read} token(s)",
            "prompt eval duration": units.duration(seconds["prompt_eval"]),
            "prompt eval rate": _rate(read - cached, seconds["prompt_eval"]),
            "eval count": f"{written} token(s)",
            "eval duration": units.duration(seconds["eval"]),
            "eval rate": _rate(written, seconds["eval"]),
            "prompt cached count": f"{cached} token(s)",
        }
    if backend:
        lines["backend"] = backend
    for label, value in lines.items():
        print(f"{label + ':':<22}{value}", file=sys.stderr)


def _rate(tokens: int, seconds: float) -> str:
    return f"{tokens / seconds if seconds else 0:.2f} tokens/s"
