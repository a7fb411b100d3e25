"""What `/api/create` asks for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message

_VERSION = re.compile(r"v?(N(\.N(\.N(-[\w.-]+)?(\+[\w.-]+)?)?)?)".replace("N", r"(?:0|[1-9]\d*)"), re.ASCII)


@dataclass(frozen=True)
class Recipe:
    """A model made of a stored one or of uploaded blobs. It never names a path of this machine.

    `files`, `adapters` and `draft_files` map a file's name, which only says what the file is, to its blob's digest.
    """

    source: str = ""
    """The name of the base model."""
    files: Mapping[str, str] = field(default_factory=dict)
    adapters: Mapping[str, str] = field(default_factory=dict)
    draft_files: Mapping[str, str] = field(default_factory=dict)
    template: str | None = None
    """`None` keeps the base's, and "" removes it. The same goes for `system`."""
    system: str | None = None
    licenses: tuple[str, ...] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    messages: tuple[Message, ...] = ()
    renderer: str = ""
    parser: str = ""
    requires: str = ""
    quantize: str | None = None
    draft_quantize: str | None = None
    info: Mapping[str, Any] = field(default_factory=dict)
    """Overrides for what the config says about the model."""


def checked_version(text: str) -> str:
    """The value of `requires`, without a leading "v"."""
    version = _VERSION.fullmatch(text)
    if not version:
        raise InvalidRequestError(f"requires must be a valid semver (e.g. 0.14.0), not {text!r:.40}")
    return version[1]
