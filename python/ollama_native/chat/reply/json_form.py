"""The text that stands around the name and the JSON arguments of a tool call, as plain data."""

import json
import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

MARKER = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
"""What looks like a special token."""
ID_CHARACTER = r"[A-Za-z0-9_-]"

_ATOM = re.compile(rf"{MARKER.pattern}|\s+|`+|</?\w+|\w+|.")
_ANNOUNCEMENT = re.compile(rf"{MARKER.pattern}|\A<\w|\w\s*\[\Z")


class Slot(Enum):
    NAME = auto()
    ARGUMENTS = auto()
    NUMBER = auto()
    """The call's place in the reply."""


@dataclass(frozen=True)
class Id:
    """An id and its label. Templates show one in the history, but many models never write it."""

    before: str = ""
    after: str = ""


Part: TypeAlias = str | Slot | Id


def envelope(name_key: str = "name", arguments_key: str = "arguments") -> tuple[Part, ...]:
    """A call as one JSON object."""
    return (f'{{"{name_key}": "', Slot.NAME, f'", "{arguments_key}": ', Slot.ARGUMENTS, "}")


@dataclass(frozen=True)
class Form:
    """`head`, then a `call` or several with a `separator` between them, then `tail`."""

    opening: str
    """The start of `head`, or "{" if there is no head."""
    head: str = ""
    call: tuple[Part, ...] = envelope()
    """A JSON object, or else the text from the first slot to the last. The name comes before the arguments."""
    separator: str | None = None
    """`None` if each call has a head and a tail of its own."""
    tail: str = ""

    @property
    def anywhere(self) -> bool:
        return self.opening not in ("{", "[")

    @property
    def is_announced(self) -> bool:
        """Whether the opening means a call. A bracket, a word or a code fence is also found in ordinary answers."""
        return bool(_ANNOUNCEMENT.search(self.opening)) and not self.opening.startswith("`")

    @property
    def is_object(self) -> bool:
        return isinstance(self.call[0], str) and self.call[0].startswith("{")


def as_json(value: object) -> str:
    """As the vendors' templates write it."""
    return json.dumps(value, ensure_ascii=False, default=dict)


def atoms(text: str) -> list[str]:
    """Markers, words, runs of whitespace and single signs, which together are the text."""
    return _ATOM.findall(text)


def words(text: str) -> list[str]:
    """The atoms that are not whitespace."""
    return [atom for atom in atoms(text) if not atom.isspace()]
