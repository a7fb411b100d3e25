"""`run`: loads a model in this process, then answers once, embeds or chats."""

import json
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

from ollama_native.cli.answer import Answer, Verbose, print_timings
from ollama_native.cli.conversation import Conversation
from ollama_native.errors import InvalidRequestError
from ollama_native.library import Model
from ollama_native.progress import terminal_progress
from ollama_native.request import check_format
from ollama_native.store import Store, locate


def run_model(
    name: str, words: Sequence[str], *, verbose: bool, format: str, truncate: bool, dimensions: int | None
) -> None:
    wanted = _format(format)
    with terminal_progress(plain=True) as progress:
        spec = locate(name, Store(), progress)
    on_terminal = sys.stdin.isatty()
    prompt = _prompt(words, piped=not on_terminal)

    started = time.perf_counter()
    with Model(spec) as model:
        details = Verbose(model.backend, time.perf_counter() - started) if verbose else None
        if model.is_embedding:
            if wanted is not None:
                raise InvalidRequestError(f"--format is for text models, and {name} is an embedding model")
            if not prompt:
                raise InvalidRequestError(f'embedding models require input text: ollama-native run {name} "your text"')
            started = time.perf_counter()
            vector = model.embed(prompt, truncate=truncate, dimensions=dimensions)
            # Through text, so that a float32 keeps its shortest spelling.
            print(json.dumps([float(str(value)) for value in vector], separators=(",", ":")), flush=True)
            if details:
                print_timings(details, time.perf_counter() - started)
        elif prompt:
            Answer(details, is_json=wanted is not None).show(model.generate(prompt, stream=True, format=wanted))
        elif on_terminal and not words:
            Conversation(model, details, wanted).run()


def _format(text: str) -> str | dict[str, Any] | None:
    if not text.lstrip().startswith("{"):
        return check_format(text)
    try:
        schema = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"--format is not valid JSON: {error}") from None
    return check_format(schema)


def _prompt(words: Sequence[str], *, piped: bool) -> str:
    # Bytes of an argument that are no text arrive as lone surrogates, which no tokenizer takes.
    parts = [os.fsencode(word) for word in words]
    if piped:
        parts.insert(0, sys.stdin.buffer.read())
    return b" ".join(filter(None, parts)).decode(errors="replace")
