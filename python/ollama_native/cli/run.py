"""`run`: answers once, embeds or chats."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import closing

from ollama_native.cli.answer import Answer, print_timings
from ollama_native.cli.attachments import attach, is_attachment, note_unattached, piped_file
from ollama_native.cli.preferences import Preferences
from ollama_native.cli.spinner import Spinner
from ollama_native.cli.target import Target
from ollama_native.errors import InvalidRequestError


def run_model(
    name: str, words: Sequence[str], preferences: Preferences, *, insecure: bool, truncate: bool, dimensions: int | None
) -> None:
    with closing(Target.find(name, pull=True, insecure=insecure)) as target:
        on_terminal = sys.stdin.isatty()
        piped = b"" if on_terminal else sys.stdin.buffer.read()
        files = [piped_file(piped)] if is_attachment(piped) else []
        prompt = _prompt(words, b"" if files else piped)
        if target.embeds:
            if files:
                raise InvalidRequestError(f"standard input is not text, and {target.name} embeds only text")
            _embed(target, prompt, preferences, truncate, dimensions)
        elif prompt or files:
            note_unattached(_prompt(words), takes_files=target.takes_files)
            _answer(target, prompt, files, preferences)
        elif on_terminal and not words:
            from ollama_native.cli.repl.loop import chat

            chat(target, preferences)
        else:
            target.load(preferences)


def _prompt(words: Sequence[str], piped: bytes = b"") -> str:
    # Bytes of an argument that are no text arrive as lone surrogates, which no tokenizer takes.
    parts = [piped, *map(os.fsencode, words)]
    return b" ".join(filter(None, parts)).decode(errors="replace")


def _answer(target: Target, prompt: str, files: list[str], preferences: Preferences) -> None:
    prompt, named = attach(prompt) if target.takes_files else (prompt, [])
    last = Answer(preferences).show(
        target.stream("generate", {"prompt": prompt, "images": files + named, **preferences.fields()})
    )
    if preferences.verbose:
        print_timings(last, target.backend(preferences))


def _embed(target: Target, text: str, preferences: Preferences, truncate: bool, dimensions: int | None) -> None:
    import numpy as np

    for flag, value in ("--format", preferences.format), ("--think", preferences.think):
        if value not in (None, False):
            raise InvalidRequestError(f"{flag} is for text models, and {target.name} is an embedding model")
    if not text:
        raise InvalidRequestError(f'embedding models require input text: ollama-native run {target.name} "your text"')
    fields = {"input": text, "truncate": truncate, "dimensions": dimensions, "keep_alive": preferences.keep_alive}
    with Spinner():
        reply = target.call("embed", fields)
    # Through text, so that a float32 keeps its shortest spelling.
    vector = [float(str(np.float32(value))) for value in reply["embeddings"][0]]
    print(json.dumps(vector, separators=(",", ":")), flush=True)
    if preferences.verbose:
        print_timings(reply, target.backend(preferences))
