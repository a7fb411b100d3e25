"""Reads and writes Modelfiles."""

import codecs
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ollama_native import options
from ollama_native.errors import InvalidRequestError, NotFoundError
from ollama_native.events import Progress, Report
from ollama_native.request import Message
from ollama_native.store.recipe import checked_version

_COMMANDS = (
    "from", "license", "template", "system", "adapter", "draft", "renderer", "parser", "parameter", "message",
    "requires",
)  # fmt: skip
_ROLES = ("system", "user", "assistant")
_OBSOLETE = ("penalize_newline", "low_vram", "f16_kv", "logits_all", "vocab_only", "use_mlock", "numa", "tfs_z")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_MAX_BYTES = 16 << 20
_HERE_DOCUMENT = re.compile(r"<<(EOF\d*)\s*")

_Lines = Iterator[tuple[int, str]]


@dataclass
class Modelfile:
    """A model's base and what is added to it. `None` keeps the base's template or system text; "" removes it."""

    source: str
    """What follows the first `FROM`."""
    directory: Path = field(default_factory=Path.cwd)
    """Where relative paths start."""
    template: str | None = None
    system: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    licenses: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    more_sources: list[str] = field(default_factory=list)
    """What follows each further `FROM`: a projector, as a rule."""
    adapters: list[str] = field(default_factory=list)
    draft: str = ""
    renderer: str = ""
    parser: str = ""
    requires: str = ""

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

    def report_warnings(self, report: Report) -> None:
        for warning in self.warnings:
            report(Progress(f"warning: {warning}"))

    def _command(self, line: str, following: _Lines) -> None:
        word, rest = _first_word(line)
        command = word.lower()
        if command not in _COMMANDS:
            raise InvalidRequestError(f"command must be one of {_choices(_COMMANDS)}, not {word!r:.40}")
        key, rest = _first_word(rest) if command in ("parameter", "message") else ("", rest)
        if not rest.strip():
            raise InvalidRequestError(f"{' '.join(line.split())} needs a value")
        value = _value(rest, following)
        if command == "parameter":
            self._parameter(key, value)
        elif command == "message":
            self._message(key, value)
        elif command == "license":
            self.licenses.append(value)
        elif command in ("from", "adapter"):
            self._source(command, value)
        else:
            setattr(self, command, checked_version(value) if command == "requires" else value)

    def _source(self, command: str, value: str) -> None:
        if not value:
            raise InvalidRequestError(f"{command.upper()} needs a value")
        if command == "adapter":
            self.adapters.append(value)
        elif self.source:
            self.more_sources.append(value)
        else:
            self.source = value

    def _message(self, role: str, text: str) -> None:
        if role not in _ROLES:
            raise InvalidRequestError(f"message role must be one of {_choices(_ROLES)}")
        self.messages.append(Message(role, text))

    def _parameter(self, name: str, text: str) -> None:
        if name in _OBSOLETE:
            self.warnings.append(f"parameter {name} is obsolete and was dropped")
        elif name not in options.DEFAULTS:
            raise InvalidRequestError(f"unknown parameter '{name}'")
        elif name == "stop":
            self.parameters[name] = stops = (*self.parameters.get(name, ()), text)
            options.check({name: stops})
        else:
            self.parameters |= options.check({name: typed_parameter(name, text)})


def render(modelfile: Modelfile, name: str = "") -> str:
    """Text that `Modelfile.parse` reads back exactly. With the model's `name`, it starts with a hint to build on it."""
    lines = [f"# To build on this model, replace the FROM lines with:\n# FROM {name}\n"] if name else []
    commands = [
        *(("FROM", source) for source in (modelfile.source, *modelfile.more_sources)),
        *(("ADAPTER", adapter) for adapter in modelfile.adapters),
        ("DRAFT", modelfile.draft or None),
        ("TEMPLATE", modelfile.template),
        ("SYSTEM", modelfile.system),
        ("RENDERER", modelfile.renderer or None),
        ("PARSER", modelfile.parser or None),
        ("REQUIRES", modelfile.requires or None),
        *_parameter_commands(modelfile.parameters),
        *(("LICENSE", text) for text in modelfile.licenses),
        *map(_message_command, modelfile.messages),
    ]
    lines += [f"{command} {_written(value)}" for command, value in commands if value is not None]
    text = "\n".join(lines) + "\n"
    return "\n" + text if _is_from_windows(text) else text


def _message_command(message: Message) -> tuple[str, str]:
    if message.role not in _ROLES:  # Stored through the API, and refused by `parse`.
        return f"# MESSAGE {json.dumps(message.role)[1:-1]}", json.dumps(message.content)
    return f"MESSAGE {message.role}", message.content


def _parameter_commands(parameters: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in parameters.items():
        if name not in options.DEFAULTS:  # Stored through the API or by a newer Ollama, and refused by `parse`.
            yield f"# PARAMETER {json.dumps(name)[1:-1]}", json.dumps(value)
        elif value is not None:
            for item in value if isinstance(value, list | tuple) else [value]:
                whole = isinstance(item, float) and (item.is_integer() or type(options.DEFAULTS[name]) is int)
                yield f"PARAMETER {name}", item if isinstance(item, str) else json.dumps(int(item) if whole else item)


def _written(value: str) -> str:
    """In the plainest way that keeps the value."""
    *inner_lines, _ = lines = re.split("[\r\n]", value)
    if not inner_lines and value and value == value.strip() and not re.match('"|<<EOF', value):
        return value
    if '"' not in value:
        return f'"{value}"'
    if not any(line.rstrip().endswith('"""') for line in inner_lines):
        return f'"""{value}"""'
    # Quotes have no escapes, so nothing in Ollama's syntax can hold a line that ends with three of them.
    taken = {line.rstrip() for line in lines}
    end = next(word for number in itertools.count() if (word := f"EOF{number or ''}") not in taken)
    return f"<<{end}\n{value}\n{end}"


def _decode(data: bytes) -> str:
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    try:
        text, fault = data.decode(encoding), "holds a NUL character, so it is not UTF-8 text"
    except UnicodeDecodeError as error:
        text, fault = data[: error.start].decode(encoding) + "\0", "is not UTF-8, or UTF-16 with a BOM"
    if "\0" in text:
        line = text.partition("\0")[0].count("\n") + 1
        raise InvalidRequestError(f"(line {line}): the Modelfile {fault}; save it as UTF-8")
    return text


def _lines(text: str) -> list[str]:
    """Carriage returns are the editor's if one ends the first line. Otherwise those in quotes belong to the value."""
    text = text.removeprefix("\ufeff")
    if "\n" not in text:
        return text.split("\r")
    return (text.replace("\r\n", "\n") if _is_from_windows(text) else text).split("\n")


def _is_from_windows(text: str) -> bool:
    return text.partition("\n")[0].endswith("\r")


def _first_word(text: str) -> tuple[str, str]:
    word, rest, *_ = [*text.split(maxsplit=1), "", ""]
    return word, rest


def _value(start: str, following: _Lines) -> str:
    """The rest of the line, or all up to the first line that ends with the opening quotes. Nothing is escaped."""
    if here := _HERE_DOCUMENT.fullmatch(start):
        return _lines_until(here[1], following)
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


def _lines_until(end: str, following: _Lines) -> str:
    lines: list[str] = []
    for _, line in following:
        if line.rstrip() == end:
            return "\n".join(lines)
        lines.append(line)
    raise InvalidRequestError(f"unexpected EOF: no line holds only the {end} that would close this value")


def typed_parameter(name: str, text: str) -> Any:
    """The value that `text` spells for a known option other than `stop`. Its range is not checked."""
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
    except (KeyError, RecursionError, ValueError):
        raise InvalidRequestError(
            f"invalid {'JSON' if kind is dict else kind.__name__} value [{text:.120}] for {name}"
        ) from None


def _choices(words: tuple[str, ...]) -> str:
    return ", ".join(f'"{word}"' for word in words[:-1]) + f', or "{words[-1]}"'
