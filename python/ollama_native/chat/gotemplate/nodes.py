"""The tree that a template parses into."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Constant:
    value: bool | int | float | complex | str | None


@dataclass(frozen=True)
class Dot:
    pass


@dataclass(frozen=True)
class Variable:
    name: str


@dataclass(frozen=True)
class Function:
    name: str


@dataclass(frozen=True)
class Fields:
    """`.A.B`, `$x.A.B` or `(pipeline).A.B`."""

    base: Operand
    names: tuple[str, ...]


@dataclass(frozen=True)
class Pipeline:
    """Commands, each a head and its arguments. In a body it is an action, which prints unless it sets a variable."""

    line: int
    commands: tuple[tuple[Operand, ...], ...]
    variables: tuple[str, ...] = ()
    assigns: bool = False
    """`=` rather than `:=`."""


@dataclass(frozen=True)
class Text:
    line: int
    text: str


@dataclass(frozen=True)
class Block:
    line: int
    keyword: Literal["if", "with", "range"]
    pipeline: Pipeline
    body: Body
    otherwise: Body


@dataclass(frozen=True)
class Jump:
    line: int
    keyword: Literal["break", "continue"]


@dataclass(frozen=True)
class Include:
    """`{{ template "name" pipeline }}`."""

    line: int
    name: str
    pipeline: Pipeline | None


Operand = Constant | Dot | Variable | Function | Fields | Pipeline
Statement = Text | Pipeline | Block | Jump | Include
Body = tuple[Statement, ...]


def walk(nodes: Iterable[Statement | Operand]) -> Iterator[Statement | Operand]:
    """The nodes and everything inside them, in the order of the source."""
    for node in nodes:
        yield node
        match node:
            case Fields():
                yield from walk([node.base])
            case Pipeline():
                yield from walk(operand for command in node.commands for operand in command)
            case Block():
                yield from walk([node.pipeline, *node.body, *node.otherwise])
            case Include(pipeline=Pipeline() as pipeline):
                yield from walk([pipeline])
