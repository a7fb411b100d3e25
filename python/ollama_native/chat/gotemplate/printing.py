"""Whole values as Go's `fmt` prints them: `[a b]`, `map[k:v]`, `{a b}`."""

from collections.abc import Iterable
from dataclasses import replace

from ollama_native.chat.gotemplate.faults import Output
from ollama_native.chat.gotemplate.strings import rejoin
from ollama_native.chat.gotemplate.values import Byte, Struct, Whole, entries, is_nil, type_of
from ollama_native.chat.gotemplate.verbs import Spec, format_complex, format_float, format_integer, format_string

NO_VALUE = "<no value>"
PLAIN = Spec()


def printed(value: object) -> str:
    """What the action `{{ value }}` writes."""
    return value if isinstance(value, str) else NO_VALUE if value is None else sprint(value)


def sprint(*values: object) -> str:
    output = Output()
    for position, value in enumerate(values):
        if position and not isinstance(value, str) and not isinstance(values[position - 1], str):
            output.write(" ")
        write_value(value, PLAIN, output)
    return rejoin(output.text())


def sprintln(*values: object) -> str:
    output = Output()
    for position, value in enumerate(values):
        output.write(" " if position else "")
        write_value(value, PLAIN, output)
    return output.text() + "\n"


def write_value(value: object, spec: Spec, output: Output) -> None:
    go_type = type_of(value)
    if spec.verb == "T":
        output.write(spec.pad(go_type.name if value is None else go_type.name[: spec.precision]))
    elif "String" in go_type.methods and spec.verb in "vsqxX" and not spec.go_syntax:
        write_value(go_type.methods["String"](value), spec, output)
    elif isinstance(value, list | dict | Struct):
        _write_container(value, spec, output)
    elif (text := _scalar(value, spec)) is not None:
        output.write(text)
    elif value is None:
        output.write(f"%!{spec.verb}(<nil>)")
    else:
        output.write(f"%!{spec.verb}({go_type.name}={_scalar(value, replace(spec, verb='v'))})")


def _scalar(value: object, spec: Spec) -> str | None:
    match value:
        case str():
            return format_string(value, spec)
        case bool():
            return spec.pad(str(value).lower()) if spec.verb in "tv" else None
        case Byte() if spec.go_syntax:
            return format_integer(value, replace(spec, verb="x", flags=spec.flags + "#"))
        case int():
            return format_integer(value, spec)
        case Whole() if spec.verb == "v":
            return format_integer(int(value), spec)
        case float():
            return format_float(value, spec)
        case complex():
            return format_complex(value, spec)
    return spec.pad("<nil>") if spec.verb == "v" else None


def _write_container(value: list[object] | dict[str, object] | Struct, spec: Spec, output: Output) -> None:
    if spec.go_syntax and is_nil(value):
        output.write(f"{type_of(value).name}(nil)")
        return
    items: Iterable[tuple[str | None, object]]
    if isinstance(value, list):
        opener, closer, items = "[", "]", ((None, element) for element in value)
    elif isinstance(value, dict):
        opener, closer, items = "map[", "]", entries(value)
    else:
        opener, closer, items = "{", "}", value.fields.items()
    separator = " "
    if spec.go_syntax:
        opener, closer, separator = type_of(value).name + "{", "}", ", "

    output.write(opener)
    for position, (key, element) in enumerate(items):
        output.write(separator if position else "")
        if isinstance(value, dict):
            write_value(key, spec, output)
            output.write(":")
        elif key and (spec.names_fields or spec.go_syntax):
            output.write(f"{key}:")
        if element is None:
            output.write("interface {}(nil)" if spec.go_syntax else "<nil>")
        else:
            write_value(element, spec, output)
    output.write(closer)
