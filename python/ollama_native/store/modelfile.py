"""Reads Modelfiles."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ollama_native import options
from ollama_native.errors import InvalidRequestError, NotFoundError
from ollama_native.request import Message

_COMMANDS = ("from", "license", "template", "system", "parameter", "message")
_UNSUPPORTED = ("adapter", "draft", "renderer", "parser", "requires")
_ROLES = ("system", "user", "assistant")
_OBSOLETE = ("penalize_newline", "low_vram", "f16_kv", "logits_all", "vocab_only", "use_mlock", "numa", "tfs_z")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_MAX_BYTES = 16 << 20

_Lines = Iterator[tuple[int, str]]


@dataclass
class Modelfile:
    """A model's base and what is added to it. `None` keeps the base's template or system text; "" removes it."""

    source: str
    """What follows `FROM`."""
    directory: Path = field(default_factory=Path.cwd)
    """Where a relative `source` starts."""
    template: str | None = None
    system: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    licenses: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Modelfile":
        path = Path(os.path.expanduser(path))
        try:
            with path.open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
        except FileNotFoundError:
            raise NotFoundError(f"file not found: {path}") from None
        except OSError as error:
            raise InvalidRequestError(f"cannot read {path}: {error.strerror}") from None
        if data.startswith(b"GGUF") or len(data) > _MAX_BYTES:
            raise InvalidRequestError(f'{path} is not a Modelfile; for a model, write one with the line "FROM {path}"')
        return cls.parse(_decode(data), path.absolute().parent)

    @classmethod
    def parse(cls, text: str, directory: str | os.PathLike[str] = ".") -> "Modelfile":
        """Raises `InvalidRequestError`, with the number of the line at fault."""
        modelfile = cls("", Path(directory).absolute())
        lines = enumerate(_lines(text), start=1)
        for number, line in lines:
            if line.strip() and not line.lstrip().startswith("#"):
                try:
                    modelfile._command(line, lines)
                except InvalidRequestError as error:
                    raise InvalidRequestError(f"(line {number}): {error}") from None
        if not modelfile.source:
            raise InvalidRequestError("no FROM line")
        return modelfile

    def _command(self, line: str, following: _Lines) -> None:
        word, rest = _first_word(line)
        command = word.lower()
        if command in _UNSUPPORTED:
            way_out = "; name a stored model with PARAMETER draft_model" if command == "draft" else ""
            raise InvalidRequestError(f"{command.upper()} is not supported{way_out}")
        if command not in _COMMANDS:
            raise InvalidRequestError(f"command must be one of {_choices(_COMMANDS)}, not {word!r:.40}")
        key, rest = _first_word(rest) if command in ("parameter", "message") else ("", rest)
        if not rest.strip():
            raise InvalidRequestError(f"{' '.join(line.split())} needs a value")
        value = _value(rest, following)
        if command == "from":
            if self.source:
                raise InvalidRequestError("a second FROM is not supported; for a split model, name any one part")
            self.source = value
        elif command == "template":
            self.template = value
        elif command == "system":
            self.system = value
        elif command == "license":
            self.licenses.append(value)
        elif command == "parameter":
            self._parameter(key, value)
        elif key in _ROLES:
            self.messages.append(Message(key, value))
        else:
            raise InvalidRequestError(f"message role must be one of {_choices(_ROLES)}")

    def _parameter(self, name: str, text: str) -> None:
        if name in _OBSOLETE:
            self.warnings.append(f"parameter {name} is obsolete and was dropped")
        elif name not in options.DEFAULTS:
            raise InvalidRequestError(f"unknown parameter '{name}'")
        elif name == "stop":
            self.parameters[name] = (*self.parameters.get(name, ()), text)
        else:
            self.parameters |= options.check({name: _typed(name, text)})


def _decode(data: bytes) -> str:
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        text = data[: error.start].decode(encoding) + "\0"
    if "\0" in text:
        line = text.partition("\0")[0].count("\n") + 1
        raise InvalidRequestError(f"(line {line}): the Modelfile is not UTF-8, or UTF-16 with a BOM; save it as UTF-8")
    return text


def _lines(text: str) -> list[str]:
    """Carriage returns are the editor's if one ends the first line. Otherwise those in quotes belong to the value."""
    text = text.removeprefix("\ufeff")
    if "\n" not in text:
        return text.split("\r")
    from_windows = text.partition("\n")[0].endswith("\r")
    return (text.replace("\r\n", "\n") if from_windows else text).split("\n")


def _first_word(text: str) -> tuple[str, str]:
    word, rest, *_ = [*text.split(maxsplit=1), "", ""]
    return word, rest


def _value(start: str, following: _Lines) -> str:
    """The rest of the line, or all up to the first line that ends with the opening quotes. Nothing is escaped."""
    if not start.startswith('"'):
        return start.strip()
    quotes = '"""' if start.startswith('"""') else '"'
    lines = [start.removeprefix(quotes)]
    while not lines[-1].rstrip().endswith(quotes):
        numbered = next(following, None)
        if numbered is None:
            raise InvalidRequestError(f"unexpected EOF: no line ends with the {quotes} that would close this value")
        lines.append(numbered[1])
    return "\n".join(lines).rstrip().removesuffix(quotes)


def _typed(name: str, text: str) -> Any:
    kind = type(options.DEFAULTS[name])
    try:
        if kind is str:
            return text
        if kind is bool:
            return _BOOLEANS[text.lower()]
        if kind is dict:
            value = json.loads(text)
            json.dumps(value, allow_nan=False)  # It is stored as JSON, which has no infinity.
            return value
        if re.search(r"[^ -~]|_", text):  # Python would read more spellings of a number than Ollama does.
            raise ValueError(text)
        return kind(text)
    except (KeyError, ValueError):
        raise InvalidRequestError(
            f"invalid {'JSON' if kind is dict else kind.__name__} value [{text}] for {name}"
        ) from None


def _choices(words: tuple[str, ...]) -> str:
    return ", ".join(f'"{word}"' for word in words[:-1]) + f', or "{words[-1]}"'
