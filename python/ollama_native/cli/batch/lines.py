"""The input: a JSON object on each line, which is the body of one of Ollama's routes."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ollama_native import limits
from ollama_native.client.transport import Json
from ollama_native.errors import InvalidRequestError
from ollama_native.wire.json_input import check_count, check_values

_ROUTES = {
    "messages": "chat",
    "prompt": "generate",
    "suffix": "generate",
    "images": "generate",
    "input": "embed",
    "documents": "rerank",
}
_KEYS = '"messages", "prompt", "input" or "documents"'


@dataclass(frozen=True)
class Line:
    number: int
    """From 1, as an editor counts."""
    digest: str
    """Of all that its result depends on, so that a later run can tell whether that still stands."""
    text: bytes | None
    """`None` if it was too long to keep."""

    def decode(self) -> Json:
        """With keys in lower case, as a server matches them. Raises `InvalidRequestError`."""
        if self.text is None:
            raise limits.TooLargeError(f"the line has over {limits.BODY.value():,} bytes; {limits.BODY.advice}")
        check_count(self.text, "the line")
        try:
            body = json.loads(self.text.rstrip().decode())
        except (ValueError, RecursionError) as cause:
            reason = f"{cause.msg} (column {cause.colno})" if isinstance(cause, json.JSONDecodeError) else cause
            raise InvalidRequestError(f"the line is not valid JSON: {reason}") from None
        if not isinstance(body, dict):
            raise InvalidRequestError(f"the line must be a JSON object with {_KEYS}")
        body = {key.lower(): value for key, value in body.items() if value is not None}
        if type(body.get("id", "")) not in (str, int):
            raise InvalidRequestError("id must be a string or an integer")
        return body


def route_for(body: Json) -> str:
    """Raises `InvalidRequestError`, also for an empty request, which a server would take for an order to load."""
    check_values(body, ())
    routes = {route for key, route in _ROUTES.items() if body.get(key)}
    if len(routes) != 1:
        fault = f"mixes {' and '.join(sorted(routes))}" if routes else "has nothing to run"
        raise InvalidRequestError(f"the line {fault}; give it one of {_KEYS}")
    if not body.get("model"):
        raise InvalidRequestError('the line names no model; give it a "model", or use --model')
    return routes.pop()


@contextmanager
def open_input(path: Path) -> Iterator[IO[bytes]]:
    """A pipe is copied to disk first, so that it can be counted and never keeps a reply waiting."""
    with ExitStack() as stack:
        file: IO[bytes] = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        if not file.seekable() or file.tell():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        yield file


def read_lines(file: IO[bytes], model: str) -> Iterator[Line]:
    """All but the blank ones, from the start."""
    most = limits.BODY.value()
    file.seek(0)
    start = file.read(len(BOM_UTF8))
    if start.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # as Windows PowerShell writes
        raise InvalidRequestError("the input is in UTF-16; save it as UTF-8")
    if start != BOM_UTF8:
        file.seek(0)
    for number, text in enumerate(iter(lambda: file.readline(most + 1), b""), start=1):
        digest = hashlib.sha256(os.fsencode(model) + b"\n" + text.strip())
        rest = text
        while len(rest) > most and not rest.endswith(b"\n"):
            rest = file.readline(most + 1)
            digest.update(rest.strip())
        is_cut = rest is not text
        if is_cut or text.strip():
            yield Line(number, digest.hexdigest()[:16], None if is_cut else text)
