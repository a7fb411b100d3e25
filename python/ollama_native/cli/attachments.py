"""Finds the images and sounds that a prompt names."""

import base64
import os
import re
import sys
from pathlib import Path

from ollama_native.cli.terminal import harmless
from ollama_native.errors import InvalidRequestError

_MAX_BYTES = 100 * 2**20
_LONGEST_PATH = 1024
_START = re.compile(r"""(?<![^\s'"(])(?:[A-Za-z]:|~|\.{1,2})?[/\\]""")
_END = re.compile(r"\.(?:jpe?g|png|webp|gif|bmp|tiff?|heic|avif|wav)\b", re.IGNORECASE)
# How a terminal writes a file that is dropped on it.
_ESCAPED = re.compile(r"\\([^\w\s]| )")


def attach(prompt: str) -> tuple[str, list[str]]:
    """The prompt without the paths of files that exist, and those files in base64."""
    text, files, done = "", [], 0
    for end in _END.finditer(prompt):
        # A path may hold spaces, so each place where it could start is tried.
        for start in _START.finditer(prompt, max(done, end.start() - _LONGEST_PATH), end.start()):
            if path := _existing(prompt[start.start() : end.end()]):
                before, after = prompt[start.start() - 1 : start.start()], prompt[end.end() : end.end() + 1]
                quotes = int(before == after and before in ("'", '"'))
                text += prompt[done : start.start() - quotes]
                done = end.end() + quotes
                files.append(_encoded(path))
                break
    return ((text + prompt[done:]).strip(), files) if files else (prompt, [])


def _existing(written: str) -> Path | None:
    spellings = (os.path.expanduser(text) for text in (written, _ESCAPED.sub(r"\1", written)))
    return next((Path(text) for text in spellings if os.path.isfile(text)), None)


def _encoded(path: Path) -> str:
    if path.stat().st_size > _MAX_BYTES:
        raise InvalidRequestError(f"{path} is too large to attach; the limit is 100 MB")
    content = base64.b64encode(path.read_bytes()).decode()
    print(f"Added {'audio' if path.suffix.lower() == '.wav' else 'image'} '{harmless(str(path))}'", file=sys.stderr)
    return content
