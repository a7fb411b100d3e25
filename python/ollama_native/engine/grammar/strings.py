"""Turns the format of a string into a pattern."""

from typing import Any

from ollama_native import limits
from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.engine.grammar.formats import FORMATS
from ollama_native.engine.grammar.regex import in_rust_syntax, longest_demand
from ollama_native.schemas import constants, declared_types

LONGEST_DEMAND = 200_000
"""In characters. llguidance works out all that is forced at once, and cannot be interrupted."""
_ANNOTATIONS = ("", "binary", "password", "path", "file-path", "directory-path")


def check_length(pattern: str, where: str = "#", subject: str = "JSON schema") -> None:
    if pattern and len(pattern) > (most := limits.PATTERN_LENGTH.value()):
        reason = f"a pattern has {len(pattern)} characters; the limit is {most}; {limits.PATTERN_LENGTH.advice}"
        raise RefusalError(reason, where, subject)
    if longest_demand(pattern) > LONGEST_DEMAND:
        raise RefusalError(f"a pattern demands over {LONGEST_DEMAND} characters; lower its counts", where, subject)


def narrow_strings(schema: dict[str, Any], where: str) -> None:
    for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
        check_length(pattern, where)
    if "pattern" in schema:
        schema["pattern"] = in_rust_syntax(schema["pattern"])
    if keyed := schema.get("patternProperties"):
        schema["patternProperties"] = {in_rust_syntax(pattern): part for pattern, part in keyed.items()}
        if len(schema["patternProperties"]) < len(keyed):
            raise RefusalError('"patternProperties" has one pattern in two spellings; remove one', where)
    name = schema.pop("format", None)
    if name is None or name in _ANNOTATIONS or "string" not in declared_types(schema):
        return
    if name in FORMATS:
        schema["allOf"] = [*schema.get("allOf", ()), {"pattern": FORMATS[name]}]
    # zod has many names of its own, and says with a pattern what each means.
    elif constants(schema) is None and not any(map(_has_pattern, (schema, *schema.get("allOf", ())))):
        raise RefusalError(f'Unknown format: {name:.60}; describe it with a "pattern"', where)


def _has_pattern(schema: object) -> bool:
    return isinstance(schema, dict) and "pattern" in schema


def is_decimal_text(schema: object) -> bool:
    """Whether this is the string that pydantic offers beside a number for a `Decimal`. Its pattern looks ahead."""
    return isinstance(schema, dict) and str(schema.get("pattern")).startswith("^(?!^[-+.]*$)[+-]?0*")
