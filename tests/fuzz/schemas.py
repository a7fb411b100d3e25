"""Regular expressions, JSON schemas, tools and conversations, for the targets that need them."""

from ollama_native.request import Message, ToolCall
from tests.grammar.schemas import MODELS, SCHEMAS

TOOL_NAMES = ["f", "f2", "get-weather", "météo", "name", "parameters", "python", "browser.search", 'a "b"', "1 <x>"]
KEYS = ["a", "b", "code", "name", "é", "$ref", "type"]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]
PATTERN_SCRAPS = [*"^$.|*+?()[]{}-\\", r"\d", r"\W", r"\s", r"\b", r"\1", r"\x41", r"\u00e9", r"\p{L}", r"\Z", r"\0"]
PATTERN_SCRAPS += ["(?:", "(?=", "(?<!", "(?i)", "(?P<n>", "{2}", "{,3}", "{3,1}", "{99999999999}", "[^", "[:alpha:]"]
PATTERN_SCRAPS += [r"\ud83e\udd99", r"\ud800", r"\u{110000}", r"\cA", "&&", "--"]
_FORMATS = ["date", "date-time", "time", "uuid", "uuid4", "ipv4", "ipv6", "email", "uri", "duration", "path", "other"]
_REFERENCES = ["#", "#/$defs/a", "#/$defs/b", "#/properties/a", "#/anyOf/0", "#it", "#/no", "#/type", "#/%", "a.json"]
_COUNTS = ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"]
_BOUNDS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"]
_ONE_SCHEMA = ["items", "additionalProperties", "propertyNames", "not", "contains", "if", "additionalItems"]
_EXAMPLES = [*SCHEMAS.values(), *(model.model_json_schema() for model in MODELS)]


def pattern(chance, depth=2):
    """Valid, and with the same meaning in Python and in JSON Schema for texts of `a`, `b`, `1` and spaces."""

    def atom():
        if depth and chance.one_in(4):
            return f"{chance.choice(['(', '(?:'])}{pattern(chance, depth - 1)})"
        return chance.choice([*"ab1 .", "[ab]", "[^a]", "[a-c1]", r"[\d ]", r"[^\W]", r"\d", r"\w", r"\S", r"\x61"])

    def count():
        return chance.choice(["", "", "", "*", "+", "?", "*?", "{2}", "{0,2}", "{1,}"])

    return "|".join(chance.some(lambda: "".join(chance.some(lambda: atom() + count(), 3)), 2, 1))


def schema(chance):
    drawn = chance.choice(_EXAMPLES) if chance.one_in(4) else _schema(chance, 2)
    for _ in range(chance.choice([0, 0, 1, 2])):
        drawn = chance.spoiled(drawn, [*TYPES, *_REFERENCES, *_COUNTS, *_BOUNDS], valid=True)
    return drawn if isinstance(drawn, dict) else {"properties": {"a": drawn}}


def tool(chance, name):
    parameters = {"type": "object", "properties": _named(chance, 1), "required": chance.sample(KEYS, 1)}
    parameters = chance.choice([parameters, parameters, schema(chance), {}])
    return {"type": "function", "function": {"name": name, "description": "A tool", "parameters": parameters}}


def tools(chance, least=0):
    return [tool(chance, name) for name in chance.sample(TOOL_NAMES, chance.randint(least, 3))]


def messages(chance, scraps=()):
    def call():
        return ToolCall(chance.choice(TOOL_NAMES), chance.object(2, valid=True), chance.choice(["", "call_1"]))

    def message():
        role = chance.choice(["user", "user", "assistant", "assistant", "system", "tool", "other"])
        content, thinking = chance.text(scraps, valid=True), chance.choice(["", "", "Hm."])
        calls = tuple(chance.some(call, 2)) if role == "assistant" else ()
        images, name = (b"\x89PNG",) * chance.one_in(8), chance.choice(["", *TOOL_NAMES])
        return Message(role, content, thinking, images, calls, name, chance.choice(["", "call_1"]))

    return tuple(chance.some(message, 5, 1))


def _named(chance, depth):
    return {key: _schema(chance, depth) for key in chance.sample(KEYS, chance.randint(0, 3))}


def _schema(chance, depth):
    if chance.one_in(12):
        return chance.choice([True, False])
    plain = [
        lambda: {"type": chance.sample(TYPES, 2)},
        lambda: {"enum": chance.some(lambda: chance.json(1, valid=True), 3)},
        lambda: {"const": chance.json(1, valid=True)},
        lambda: {"pattern": f"^{pattern(chance, 1)}$"},
        lambda: {"pattern": chance.mutated(pattern(chance, 1), PATTERN_SCRAPS, valid=True)},
        lambda: {"format": chance.choice(_FORMATS)},
        lambda: {"$ref": chance.choice(_REFERENCES)},
        lambda: {"required": chance.sample(KEYS, 2)},
        lambda: {chance.choice(_COUNTS): chance.randint(0, 4)},
        lambda: {chance.choice(_COUNTS): chance.number(valid=True)},
        lambda: {chance.choice(_BOUNDS): chance.number(valid=True)},
        lambda: {chance.choice(_BOUNDS): chance.number(valid=True), "type": chance.choice(["integer", "number"])},
        lambda: chance.choice([{"uniqueItems": True}, {"nullable": True}, {"$anchor": "it"}, {"title": "T"}]),
    ]
    nested = [
        lambda: {"properties": _named(chance, depth - 1)},
        lambda: {"$defs": {"a": _schema(chance, depth - 1), "b": _schema(chance, depth - 1)}},
        lambda: {"patternProperties": {pattern(chance, 0): _schema(chance, depth - 1)}},
        lambda: {chance.choice(_ONE_SCHEMA): _schema(chance, depth - 1)},
        lambda: {chance.choice(["anyOf", "oneOf", "allOf", "prefixItems"]): chance.some(lambda: _schema(chance, 0), 3)},
    ]
    drawn = {} if chance.one_in(3) else {"type": chance.choice(TYPES)}
    for _ in range(chance.randint(0, 3)):
        drawn |= chance.choice(nested if depth and chance.one_in(2) else plain)()
    return drawn
