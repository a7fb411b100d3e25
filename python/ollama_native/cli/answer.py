"""Prints a reply as it comes, then what the user should know about it."""

import sys
import time
from contextlib import closing
from dataclasses import dataclass

from ollama_native.cli import units
from ollama_native.cli.terminal import print_model_text, print_note
from ollama_native.library import Reply, Stream


@dataclass(frozen=True)
class Verbose:
    """What `--verbose` prints that a reply does not know."""

    backend: str
    load_seconds: float = 0.0


class Answer:
    """One reply. After an interruption, `text` holds what was printed."""

    def __init__(self, verbose: Verbose | None, *, is_json: bool) -> None:
        self.text = ""
        self._is_json = is_json
        self._verbose = verbose

    def show(self, replies: Stream) -> None:
        started = time.perf_counter()
        try:
            with closing(replies):
                for reply in replies:
                    self.text += reply.text
                    print_model_text(reply.text)
        finally:
            # Also before an error, or the shell's prompt after Ctrl-C.
            if self.text and not self.text.endswith("\n"):
                print_model_text("\n")
        if reply.truncated_tokens:
            print_note(
                f"{reply.truncated_tokens} tokens of the prompt were cut to fit the context; "
                "raise OLLAMA_CONTEXT_LENGTH, or num_ctx in a Modelfile"
            )
        if reply.done_reason == "repetition":
            print_note("the reply was stopped because it kept repeating itself")
        if reply.done_reason == "length" and self._is_json:
            print_note("the reply reached its length limit before the JSON was complete")
        if self._verbose:
            print_timings(self._verbose, time.perf_counter() - started, reply)


def print_timings(verbose: Verbose, seconds: float, last: Reply | None = None) -> None:
    """Ollama's lines, which scripts parse, followed by ours."""
    lines = {
        "total duration": units.duration(verbose.load_seconds + seconds),
        "load duration": units.duration(verbose.load_seconds),
    }
    if last:
        lines |= {
            "prompt eval count": f"{last.prompt_tokens} token(s)",
            "prompt eval duration": units.duration(last.prompt_seconds),
            "prompt eval rate": _rate(last.prompt_tokens - last.cached_tokens, last.prompt_seconds),
            "eval count": f"{last.generated_tokens} token(s)",
            "eval duration": units.duration(last.generate_seconds),
            "eval rate": _rate(last.generated_tokens, last.generate_seconds),
            "prompt cached count": f"{last.cached_tokens} token(s)",
        }
    for label, value in {**lines, "backend": verbose.backend}.items():
        print(f"{label + ':':<22}{value}", file=sys.stderr)


def _rate(tokens: int, seconds: float) -> str:
    return f"{tokens / seconds if seconds else 0:.2f} tokens/s"
