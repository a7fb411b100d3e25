"""Measures the text in a request, so that one with too much is refused before anything copies or tokenises it."""

from collections.abc import Mapping
from dataclasses import is_dataclass

from ollama_native import limits

_SLICE = 2**16
_SCALARS = (int, float, bytes)


def check_text(value: object, subject: str = "the request") -> None:
    """Raises `TooLargeError` if the strings in `value` are more than a prompt may hold."""
    most = limits.PROMPT.value()
    if _text_bytes(value, most) > most:
        raise too_much_text(subject)


def too_much_text(subject: str) -> limits.TooLargeError:
    limit = limits.PROMPT
    return limits.TooLargeError(f"{subject} has over {limit.value():,} bytes of text; shorten it; {limit.advice}")


def _text_bytes(value: object, enough: int) -> int:
    """As UTF-8. Counting stops once it is past `enough`."""
    size, pending = 0, [value]
    entered: set[int] = set()  # A caller in this process can pass a dictionary that holds itself.
    while pending and size <= enough:
        item = pending.pop()
        if isinstance(item, str):
            size += len(item) if item.isascii() or len(item) > enough else _encoded_bytes(item)
        elif item and not isinstance(item, _SCALARS) and id(item) not in entered:
            if isinstance(item, list | tuple):
                pending += item
            elif isinstance(item, dict | Mapping):
                pending += [*item, *item.values()]
            elif is_dataclass(item):
                pending += vars(item).values()
            else:
                continue
            entered.add(id(item))
    return size


def _encoded_bytes(text: str) -> int:
    return sum(len(text[at : at + _SLICE].encode(errors="replace")) for at in range(0, len(text), _SLICE))
