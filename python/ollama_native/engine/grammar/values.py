"""The rule for a JSON value."""

import re
from collections.abc import Mapping
from typing import Any

from ollama_native.engine.grammar.endless import refuse_endless
from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.engine.grammar.lark import Lark
from ollama_native.engine.grammar.schema import prepare
from ollama_native.engine.grammar.spelled import FINITE_NUMBER, Speller, delegated

# With one way to space a reply, all that lies between two values is forced. It is the way of Python's json.dumps.
_FIXED_SPACING = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
# Without a schema little can be forced, so the model may indent as it likes, but not for ever.
_FREE_SPACE = r"/ |\n[ \t]{0,20}/?"
_ALL_ESCAPES = {"json_allow_general_unicode_escapes": True}
# "\u0061" would pass for a free key, and replace the value of "a" in whatever parses the reply.
_NO_UNICODE_ESCAPES = {"json_allowed_escapes": 'nrbtf\\"'}
# Characters that only such an escape can spell, as they stand in a text or are named in a pattern.
_CONTROL = re.compile(r"[\x00-\x07\x0b\x0e-\x1f\x7f]")
_NAMED_CONTROL = re.compile(r"\\[av]|\\(x|u00|U0{6})([01][0-9a-fA-F]|7[fF])|\\[xuU]\{|\\p\{C|:cntrl:")


def json_rule(schema: Mapping[str, Any], lark: Lark, *, finite: bool) -> str:
    """`finite` keeps plain numbers within a double's range, where that is easy. Raises `RefusalError`."""
    prepared = prepare(schema)
    refuse_endless(prepared)
    # llguidance would leave out the characters that it may not spell.
    if prepared.mixes_keys and _has_control_character([prepared.root, *prepared.definitions.values()]):
        raise RefusalError('control characters cannot be used beside free keys; set "additionalProperties" to false')
    options = _FIXED_SPACING | (_NO_UNICODE_ESCAPES if prepared.mixes_keys else _ALL_ESCAPES)
    return Speller(prepared, options, lark, finite=finite).value(prepared.root)


def any_object(lark: Lark) -> str:
    """llguidance's own free spacing would reach into the rules around this one."""
    options, space, value = _FIXED_SPACING | _ALL_ESCAPES, _FREE_SPACE, lark.reserve()
    key = lark.rule(delegated({"type": "string"}, {}, options))
    scalar = lark.rule(delegated({"type": ["string", "boolean", "null"]}, {}, options))
    member, item = (
        lark.rule(f'{space} {key} {space} ":" {space} {value} {space}'),
        lark.rule(f"{space} {value} {space}"),
    )
    members = lark.rule(f'"{{" ({space} | {member} ("," {member})*) "}}"')
    lark.define(value, f'{scalar} | {FINITE_NUMBER} | {members} | "[" ({space} | {item} ("," {item})*) "]"')
    return members


def _has_control_character(value: object, is_pattern: bool = False) -> bool:
    if isinstance(value, dict):
        return any(
            _has_control_character(key, is_pattern)
            or _has_control_character(item, key in ("pattern", "patternProperties"))
            for key, item in value.items()
        )
    if isinstance(value, list):
        return any(map(_has_control_character, value))
    return isinstance(value, str) and bool(_CONTROL.search(value) or (is_pattern and _NAMED_CONTROL.search(value)))
