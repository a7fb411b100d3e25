"""Finds the images and sounds that a prompt names, or that are piped in."""

import base64
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from ollama_native.cli.terminal import print_note
from ollama_native.errors import InvalidRequestError
from ollama_native.printable import harmless

_MAX_BYTES = 100 * 2**20
_LONGEST_PATH = 1024
_START = re.compile(r"""(?<![^\s'"(])(?:[A-Za-z]:|~|\.{1,2})?[/\\]""")
_END = re.compile(r"\.(?:jpe?g|png|webp|gif|bmp|tiff?|heic|avif|wav)\b", re.IGNORECASE)
_SEPARATOR = re.compile(r"""[\s'"(]""")
_URL = re.compile("https?://", re.IGNORECASE)
# How a terminal writes a file that is dropped on it.
_ESCAPED = re.compile(r"\\([^\w\s]| )")


def attach(prompt: str) -> tuple[str, list[str]]:
    """The prompt without the paths of files that exist, and those files in base64."""
    text, paths = _split(prompt)
    return (text.strip(), list(map(_encoded, paths))) if paths else (prompt, [])


def note_unattached(prompt: str, *, takes_files: bool) -> None:
    """A model describes an image of which it got only the name, so the user is told."""
    text, paths = _split(prompt)
    if not takes_files:
        if paths:
            print_note(f"this model reads text only, so it is given the name of {paths[0]} and not the file")
    elif fault := next(_faults(text), None):
        print_note(fault)


def is_attachment(piped: bytes) -> bool:
    """Text has no NUL, and is spared the import."""
    if b"\0" not in piped:
        return False
    from ollama_native.pictures import is_known

    return is_known(piped)


def piped_file(piped: bytes) -> str:
    _check_size("standard input", len(piped))
    return base64.b64encode(piped).decode()


def _split(prompt: str) -> tuple[str, list[Path]]:
    text, paths, done = "", [], 0
    for end in _END.finditer(prompt):
        # A path may hold spaces, so each place where it could start is tried.
        for start in _START.finditer(prompt, max(done, end.start() - _LONGEST_PATH), end.start()):
            if path := _existing(prompt[start.start() : end.end()]):
                before, after = prompt[start.start() - 1 : start.start()], prompt[end.end() : end.end() + 1]
                quotes = int(before == after and before in ("'", '"'))
                text += prompt[done : start.start() - quotes]
                done = end.end() + quotes
                paths.append(path)
                break
    return text + prompt[done:], paths


def _faults(text: str) -> Iterator[str]:
    for end in _END.finditer(text):
        name = _SEPARATOR.split(text[max(end.start() - _LONGEST_PATH, 0) : end.end()])[-1]
        if _URL.match(name):
            yield f"{name} is sent as text, since no URL is fetched; download it and give its path"
        elif _START.match(name):
            yield f"{name} is sent as text, since there is no such file"
        elif _existing(name):
            yield f"{name} is sent as text; to attach the file, write ./{name}"


def _existing(written: str) -> Path | None:
    spellings = (os.path.expanduser(text) for text in (written, _ESCAPED.sub(r"\1", written)))
    return next((Path(text) for text in spellings if os.path.isfile(text)), None)


def _encoded(path: Path) -> str:
    _check_size(str(path), path.stat().st_size)
    content = base64.b64encode(path.read_bytes()).decode()
    print(f"Added {'audio' if path.suffix.lower() == '.wav' else 'image'} '{harmless(str(path))}'", file=sys.stderr)
    return content


def _check_size(name: str, size_bytes: int) -> None:
    if size_bytes > _MAX_BYTES:
        raise InvalidRequestError(f"{name} is too large to attach; the limit is 100 MB")
