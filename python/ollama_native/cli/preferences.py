"""What the flags of `run` and the chat's `/set` decide."""

import json
from dataclasses import dataclass, field
from typing import Any

from ollama_native.errors import InvalidRequestError
from ollama_native.request import THINK_LEVELS, check_format
from ollama_native.wire.keep_alive import keep_alive_s

_THINK: dict[str, bool | str | None] = {
    "": None,
    "true": True,
    "false": False,
    **{level: level for level in THINK_LEVELS},
}


@dataclass
class Preferences:
    format: str | dict[str, Any] | list[str] | None = None
    think: bool | str | None = None
    keep_alive: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    verbose: bool = False
    hide_thinking: bool = False
    word_wrap: bool = True

    def fields(self) -> dict[str, Any]:
        """Those of a request. What is unset is left to the model and the server."""
        fields = {"format": self.format, "think": self.think, "keep_alive": self.keep_alive, "options": self.options}
        return {name: value for name, value in fields.items() if value is not None}


def read_format(text: str) -> str | dict[str, Any] | list[str] | None:
    """Checked now, and left as the JSON that a server takes."""
    try:
        format = json.loads(text) if text.lstrip().startswith(("{", "[")) else text
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"the format is not valid JSON: {error}") from None
    return None if check_format(format) is None else format


def read_think(text: str) -> bool | str | None:
    if text not in _THINK:
        raise InvalidRequestError(f'invalid value for think: "{text}" (must be true, false, high, medium, low, or max)')
    return _THINK[text]


def read_keep_alive(text: str) -> str | None:
    """Checked now, so that a slip does not show only after a download."""
    keep_alive_s(text or None)
    return text or None
