"""JSON as Go writes it: compact, and safe inside HTML."""

import json
import math
from collections.abc import Iterable
from decimal import Decimal

from ollama_native.chat.gotemplate.faults import Output
from ollama_native.chat.gotemplate.strings import escape_each, is_stray_byte
from ollama_native.chat.gotemplate.values import Struct, entries, is_nil, type_of


class _NotJsonError(Exception):
    pass


def to_json(value: object) -> str:
    output = Output()
    try:
        _write(value, output)
    except _NotJsonError:
        # Ollama discards the encoder's error.
        return ""
    return output.text()


def _write(value: object, output: Output) -> None:
    if marshal := type_of(value).marshal:
        _write(marshal(value), output)
    elif is_nil(value):
        output.write("null")
    elif isinstance(value, str):
        output.write(_string(value))
    elif isinstance(value, int):
        output.write(json.dumps(value))
    elif isinstance(value, float) and math.isfinite(value):
        output.write(_float(value))
    elif isinstance(value, list):
        output.write("[")
        for position, element in enumerate(value):
            output.write("," if position else "")
            _write(element, output)
        output.write("]")
    elif isinstance(value, dict):
        _write_object(entries(value), output)
    elif isinstance(value, Struct):
        _write_object(value.fields.items(), output)
    else:
        raise _NotJsonError


def _write_object(items: Iterable[tuple[str, object]], output: Output) -> None:
    output.write("{")
    for position, (key, value) in enumerate(items):
        output.write(f"{',' if position else ''}{_string(key)}:")
        _write(value, output)
    output.write("}")


def _string(text: str) -> str:
    return escape_each(json.dumps(text, ensure_ascii=False), _character)


def _character(character: str) -> str:
    if is_stray_byte(character):
        return r"\ufffd"
    return f"\\u{ord(character):04x}" if character in "<>&\u2028\u2029" else character


def _float(number: float) -> str:
    if number == 0 or 1e-6 <= abs(number) < 1e21:
        return format(Decimal(repr(number)), "f").removesuffix(".0")
    return repr(number).replace("e-0", "e-")
