"""`eq`, `lt` and their kin. Go compares only values of one kind: 1 and 1.0 are an error, not equal."""

from typing import Any

from ollama_native.chat.gotemplate.faults import TemplateError
from ollama_native.chat.gotemplate.strings import to_bytes
from ollama_native.chat.gotemplate.values import Struct, is_nil, type_of

# `bool` comes before `int`, its base class.
_KINDS = (str, bool, int, float, complex, list, dict, Struct)


def equal(first: object, *others: object) -> bool:
    return any(_equal(first, other) for other in others)


def less(left: Any, right: Any) -> bool:
    if _shared_kind(left, right) not in (str, int, float):
        raise TemplateError(f"invalid type for comparison: {type_of(left).name}")
    return bool(to_bytes(left) < to_bytes(right) if isinstance(left, str) else left < right)


def less_or_equal(left: object, right: object) -> bool:
    return less(left, right) or _equal(left, right)


def _equal(left: object, right: object) -> bool:
    if left is None or right is None:
        return is_nil(left) and is_nil(right)
    if _shared_kind(left, right) not in (list, dict):
        return left == right
    if is_nil(left) or is_nil(right):
        return is_nil(left) and is_nil(right)
    raise TemplateError(f"non-comparable type {type_of(right).name}")


def _shared_kind(left: object, right: object) -> type:
    for kind in _KINDS:
        if isinstance(left, kind) and isinstance(right, kind):
            return kind
        if isinstance(left, kind) or isinstance(right, kind):
            break
    raise TemplateError(f"incompatible types for comparison: {type_of(left).name} and {type_of(right).name}")
