"""The string formats that llguidance lacks, or reads more loosely than the programs that parse them."""

from typing import Any

from ollama_native.engine.grammar.faults import refusal

LONGEST_PATTERN = 4096
"""Compiling takes time that grows with the square of the length, and cannot be interrupted."""

_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = rf"(?:{_YEAR}-{_DAY}|(?:\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d{{1,9}})?(?:Z|[+-]{_CLOCK})"
_UUID = "[0-9a-f]{8}-[0-9a-f]{4}-VERSION[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"

_REPLACEMENTS: dict[str, dict[str, Any]] = {
    # llguidance allows the year 0, a 29th of February in any year, and a 61st second in any minute.
    "date": {"pattern": f"^{_DATE}$"},
    "time": {"pattern": f"^{_TIME}$"},
    "date-time": {"pattern": f"^{_DATE}T{_TIME}$"},
    # The rest are pydantic's.
    **{f"uuid{version}": {"pattern": f"^{_UUID.replace('VERSION', str(version))}$"} for version in range(1, 9)},
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
}
_ANNOTATIONS = ("binary", "password", "path", "file-path", "directory-path")


def narrow_strings(schema: dict[str, Any], where: str) -> None:
    for pattern in (schema.get("pattern"), *schema.get("patternProperties", ())):
        if isinstance(pattern, str) and len(pattern) > LONGEST_PATTERN:
            raise refusal(f"a pattern has {len(pattern)} characters; the limit is {LONGEST_PATTERN}", where)
    name = schema.get("format")
    if name in _ANNOTATIONS:
        del schema["format"]
    elif isinstance(name, str) and name in _REPLACEMENTS:
        del schema["format"]
        schema["allOf"] = [*schema.get("allOf", ()), _REPLACEMENTS[name]]


def is_decimal_text(schema: object) -> bool:
    """Whether this is the string that pydantic offers beside a number for a `Decimal`. Its pattern looks ahead."""
    return isinstance(schema, dict) and str(schema.get("pattern")).startswith("^(?!^[-+.]*$)[+-]?0*")
