"""Moves numeric bounds inwards, to where llguidance's doubles and 64-bit integers hold them exactly."""

import math
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any

from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.schemas import declared_types

_LARGEST_EXACT = 2**53 - 1
"""Up to here a double holds each integer and its neighbours."""
_EXACT_DIGITS = Context(prec=15, rounding=ROUND_FLOOR)
"""llguidance may read a fraction with more digits as the next double."""
_EXACT_PLACES = 22
"""It divides the digits by a power of ten, and a double holds none above this one."""
_LARGEST_BOUND = 2**63 - 1024
"""The largest double that is a 64-bit integer."""
_SMALLEST_BOUND = 1e-30
"""Each zero after the point nests llguidance's regular expression deeper."""
_SIDES = (("minimum", "exclusiveMinimum", -1), ("maximum", "exclusiveMaximum", 1))


def is_exact(number: float) -> bool:
    """Whether llguidance reads this number as it is."""
    if not abs(number) <= _LARGEST_EXACT:
        return False
    return number % 1 == 0 or _rounded_down(number) == round(number, _EXACT_PLACES) == number


def narrow_bounds(schema: dict[str, Any], where: str) -> None:
    bounds: dict[str, float] = {}
    has_fractions = "number" in declared_types(schema)
    for inclusive, exclusive, outwards in _SIDES:
        # Draft 4 has a switch where later drafts have a number.
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and inclusive in schema:
            schema[exclusive] = schema.pop(inclusive)
        # Mirrored, so that each is an upper bound. Of two equal ones the exclusive sorts first.
        limits = [
            (outwards * _number(schema.pop(key), key, where), key == inclusive)
            for key in (inclusive, exclusive)
            if key in schema
        ]
        if not limits or min(limits)[0] == math.inf:
            continue
        limit, included = min(limits)
        if limit <= -_LARGEST_BOUND:
            raise RefusalError(f"no {inclusive} beyond 64 bits can be enforced; use a string with a pattern", where)
        if abs(limit) > _LARGEST_EXACT:
            limit, included = _double_below(min(int(limit) - (not included), _LARGEST_BOUND)), True
        elif not included and has_fractions:
            # 0.99999999999999999 is below 1, but whoever parses it gets 1.0. And llguidance finds 0 above 0.
            limit, included = _rounded_down(math.nextafter(limit, -math.inf)), True
        elif not is_exact(limit):
            limit = _rounded_down(limit)
        if 0 < abs(limit) < _SMALLEST_BOUND:
            limit, included = 0 if limit > 0 else -_SMALLEST_BOUND, True
        bounds[inclusive if included else exclusive] = outwards * limit
    if has_fractions and (shorter := _shorter_numbers(bounds)):
        schema["allOf"] = [*schema.get("allOf", ()), {"anyOf": [bounds, {"enum": shorter}]}]
    else:
        schema |= bounds


def _shorter_numbers(bounds: dict[str, float]) -> list[float]:
    """llguidance leaves the starts of a bound out of its range, as 0.9 and 0.99 under a maximum of 0.999."""
    starts = set()
    for bound in bounds.values():
        whole, _, digits = f"{Decimal(repr(bound)):f}".partition(".")
        starts |= {float(f"{whole}.{digits[:count]}") for count in range(1, len(digits))}
    low, high = bounds.get("minimum", -math.inf), bounds.get("maximum", math.inf)
    return sorted(start for start in starts if start % 1 and is_exact(start) and low <= start <= high)


def _number(value: object, key: str, where: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        raise RefusalError(f'"{key}" must be a number, not {value!r:.60}', where)
    return value


def _rounded_down(number: float) -> float:
    return float(_EXACT_DIGITS.create_decimal(repr(number)))


def _double_below(limit: int) -> int:
    """llguidance uses a double's exact value for integers, and its shortest spelling for other numbers."""
    double = float(limit)
    while double > limit or Decimal(repr(double)) > limit:
        double = math.nextafter(double, -math.inf)
    return int(double)
