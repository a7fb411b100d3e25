"""A regular expression is refused, or compiles. A valid one allows the texts that Python's `re` matches."""

import re

from ollama_native.errors import InvalidRequestError
from ollama_native.rules import Json, Regex
from tests.fuzz import schemas
from tests.grammar.spelling import compiled, spells


def draw(chance):
    pattern = schemas.pattern(chance)
    if chance.one_in(3):
        return pattern, chance.some(lambda: "".join(chance.choices("ab1 ", k=chance.randrange(5))), 12, 12)
    return chance.mutated(pattern, schemas.PATTERN_SCRAPS, valid=True), []


def check(case):
    pattern, texts = case
    outcome = "refused"
    for rule in Regex(pattern), Json({"type": "string", "pattern": pattern}):
        try:
            matcher = compiled(rule)
        except InvalidRequestError:
            continue
        outcome = "compared" if texts else "compiled"
        for text in texts:
            if isinstance(rule, Regex):
                assert spells(matcher, text) == bool(re.fullmatch(pattern, text)), text
            else:
                assert not spells(matcher, f'"{text}"') or re.search(pattern, text), text
    return outcome
