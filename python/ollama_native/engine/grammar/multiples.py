"""Charges for "multipleOf". llguidance walks all the remainders, without fuel, and cannot be interrupted."""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from decimal import Decimal
from typing import Any

from ollama_native.engine.grammar.document import Document, Schema, children

_BEYOND = 2**64


def divisor(schema: Mapping[str, Any]) -> int:
    """The digits of its "multipleOf", or 1. llguidance refuses the values that are no fit."""
    step = schema.get("multipleOf")
    if not isinstance(step, int | float) or not 0 < abs(step) < _BEYOND:
        return 1
    return int(abs(step)) if step % 1 == 0 else int("".join(map(str, Decimal(repr(step)).as_tuple().digits)))


def charge(document: Document, root: Schema, definitions: Mapping[str, Schema], merged: Set[int]) -> None:
    """Divisors that meet on one value cost as their common multiple. Any of those in `merged` may meet."""
    multiples = {_common(merged)}
    pending = [root, *definitions.values()]
    while pending:
        if isinstance(part := pending.pop(), dict):
            pending += children(part)
            multiples.add(_common(map(divisor, _of_one_value(document, part, definitions))))
    document.spend(sum(map(_steps, multiples)), 'use a smaller "multipleOf", or fewer')


def _of_one_value(document: Document, schema: Schema, definitions: Mapping[str, Schema]) -> Iterator[dict[str, Any]]:
    pending, seen = [schema], set()
    while pending:
        if isinstance(part := pending.pop(), dict) and id(part) not in seen:
            seen.add(id(part))
            document.spend()
            yield part
            pending += [*part.get("anyOf", ()), *part.get("allOf", ()), definitions.get(part.get("$ref", ""), True)]


def _common(divisors: Iterable[int]) -> int:
    multiple = 1
    for each in divisors:
        if (multiple := math.lcm(multiple, each)) > _BEYOND:
            return _BEYOND
    return multiple


def _steps(multiple: int) -> int:
    """As measured, each zero at the end but the first cuts the work to a third or less."""
    zeros = len(str(multiple)) - len(str(multiple).rstrip("0"))
    return int(multiple // 3 ** max(zeros - 1, 0))
