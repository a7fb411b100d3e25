"""Turns the format of a string into a pattern."""

from typing import Any

from ollama_native.engine.grammar.document import constants, declared_types
from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.engine.grammar.formats import FORMATS
from ollama_native.engine.grammar.regex import LONGEST_PATTERN

_ANNOTATIONS = ("binary", "password", "path", "file-path", "directory-path")


def narrow_strings(schema: dict[str, Any], where: str) -> None:
    for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
        if len(pattern) > LONGEST_PATTERN:
            raise RefusalError(f"a pattern has {len(pattern)} characters; the limit is {LONGEST_PATTERN}", where)
    name = schema.pop("format", None)
    if name is None or name in _ANNOTATIONS or "string" not in declared_types(schema):
        return
    if name in FORMATS:
        schema["allOf"] = [*schema.get("allOf", ()), {"pattern": FORMATS[name]}]
    # zod has many names of its own, and says with a pattern what each means.
    elif "pattern" not in schema and constants(schema) is None:
        raise RefusalError(f'Unknown format: {name:.60}; describe it with a "pattern"', where)


def is_decimal_text(schema: object) -> bool:
    """Whether this is the string that pydantic offers beside a number for a `Decimal`. Its pattern looks ahead."""
    return isinstance(schema, dict) and str(schema.get("pattern")).startswith("^(?!^[-+.]*$)[+-]?0*")
