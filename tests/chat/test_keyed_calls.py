"""Calls that are written key by key: what is read, and what a model is held to."""

import random
import sys
from dataclasses import replace
from functools import partial

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ollama_native.chat.reply.expecting import enforced
from ollama_native.chat.reply.keyed_calls import GLM, GLM_LINES, QWEN
from ollama_native.chat.reply.syntax import Tool
from ollama_native.chat.reply.tagged import Tagged
from ollama_native.engine.grammar import Grammars
from ollama_native.errors import InvalidRequestError
from ollama_native.events import Text
from ollama_native.request import ToolCall, ToolChoice
from tests.chat.replies import allows, expect, guide, read, read_pieces, tool, vocabulary
from tests.grammar.schemas import MODELS, SCHEMAS, record
from tests.grammar.spelling import END, Bytes, allowed

GLM_TAGS = ("<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>")
every_form = pytest.mark.parametrize("form", [QWEN, GLM, GLM_LINES], ids=["qwen", "glm", "glm lines"])

STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
STRINGS = {"type": "array", "items": STRING}
TOOLS = [tool("get", city="string", days="integer"), tool("get_all")]


def taking(parameters, **more):
    return {"type": "function", "function": {"name": "f", "parameters": parameters, **more}}


def call(form, name="f", /, **arguments):
    return form.write(ToolCall(name, arguments))


def value_of(form, parameters, text):
    [found] = read_pieces(Tagged(calls=form), expect([taking(parameters)]), call(form, a=text)).tool_calls
    return found.arguments["a"]


def test_written_forms():
    assert [call(form, a="x", b=[1, None]) for form in (QWEN, GLM, GLM_LINES)] == [
        "<tool_call>\n<function=f>\n<parameter=a>\nx\n</parameter>\n<parameter=b>\n[1, null]\n</parameter>\n"
        "</function>\n</tool_call>",
        "<tool_call>f<arg_key>a</arg_key><arg_value>x</arg_value><arg_key>b</arg_key><arg_value>[1, null]</arg_value>"
        "</tool_call>",
        "<tool_call>f\n<arg_key>a</arg_key>\n<arg_value>x</arg_value>\n<arg_key>b</arg_key>\n"
        "<arg_value>[1, null]</arg_value>\n</tool_call>",
    ]


@every_form
def test_calls_among_text(form):
    text = f"Let me see.\n\n{call(form, 'get', days=2, city='Köln')}\n{call(form, 'get_all')}\n"
    reply = read(Tagged(calls=form), expect(TOOLS), text)
    assert reply == Text(
        "Let me see.", tool_calls=(ToolCall("get", {"days": 2, "city": "Köln"}), ToolCall("get_all", {}))
    )
    assert list(reply.tool_calls[0].arguments) == ["days", "city"]


@pytest.mark.parametrize(
    ("form", "text"),
    [
        (QWEN, "<tool_call><function=get><parameter=city>Oslo</parameter></function></tool_call>"),
        (QWEN, "<tool_call>\n\n <function= get >\n  <parameter= city >\nOslo</parameter>\n\n</function>\n</tool_call>"),
        (QWEN, "<tool_call>\n<function=get>\n<parameter=city>\nOslo\n</parameter>\n</function>"),
        (GLM, call(GLM_LINES, "get", city="Oslo")),
        (GLM_LINES, call(GLM, "get", city="Oslo")),
    ],
)
def test_other_layouts_are_read(form, text):
    assert read(Tagged(calls=form), expect(TOOLS), text) == Text(tool_calls=(ToolCall("get", {"city": "Oslo"}),))


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (STRING, "123", "123"),
        (STRING, "null", "null"),
        (STRING, '"quoted"', '"quoted"'),
        (STRING, "[1]", "[1]"),
        (STRING, "", ""),
        (STRING, "\n\n  x\n\n", "\n\n  x\n\n"),
        (STRING, "a < b && <b>&amp;</b></tool_call></function>", "a < b && <b>&amp;</b></tool_call></function>"),
        (INTEGER, "9007199254740993", 9007199254740993),
        (INTEGER, " 7 ", 7),
        (INTEGER, "seven", "seven"),
        (INTEGER, "1.5", "1.5"),
        ({"type": "number"}, "1.5", 1.5),
        ({"type": "number"}, "1e999", "1e999"),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": "boolean"}, "True", True),
        ({"type": ["integer", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "None", "None"),
        ({"anyOf": [STRING, NULL]}, "123", "123"),
        ({"anyOf": [STRING, {**INTEGER, "minimum": 10}]}, "5", "5"),
        ({"anyOf": [STRING, {**INTEGER, "minimum": 10}]}, "15", 15),
        ({"anyOf": [STRING, {"minimum": 5, "exclusiveMinimum": True, **INTEGER}]}, "5", "5"),
        ({"anyOf": [STRING, {"type": "number", "multipleOf": 0.1}]}, "0.3", 0.3),
        ({"anyOf": [STRING, {"type": "number", "multipleOf": 0.1}]}, "0.35", "0.35"),
        ({"anyOf": [STRING, STRINGS]}, '["a"]', ["a"]),
        ({"anyOf": [STRING, STRINGS]}, "[a]", "[a]"),
        ({"enum": ["1", 2]}, "1", "1"),
        ({"enum": ["1", 2]}, "2", 2),
        ({"enum": ["true", 1, False]}, "true", "true"),
        ({"const": "42"}, "42", "42"),
        ({"$ref": "#/$defs/id"}, "42", "42"),
        ({"allOf": [{"$ref": "#/$defs/count"}]}, "42", 42),
        ({"$ref": "#/$defs/loop"}, "42", 42),
        ({"$ref": "#/nowhere"}, "42", 42),
        (STRINGS, '["</parameter>", "</arg_value>"]', ["</parameter>", "</arg_value>"]),
        (STRINGS, '["a", ', '["a", '),
        (STRINGS, '["a', '["a'),
        ({"type": "object"}, '{"b": 1, "a": {}}', {"b": 1, "a": {}}),
        ({"type": "dict"}, "{}", {}),
        (True, "[1]", [1]),
        ({}, "one", "one"),
    ],
)
@pytest.mark.parametrize("form", [QWEN, GLM], ids=["qwen", "glm"])
def test_values_get_their_declared_type(form, schema, text, value):
    definitions = {"id": STRING, "count": INTEGER, "loop": {"anyOf": [{"$ref": "#/$defs/loop"}, INTEGER]}}
    found = value_of(form, record(a=schema) | {"$defs": definitions}, text)
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    "parameters",
    [
        {"$ref": "#/$defs/all", "$defs": {"all": record(a=STRING)}},
        {"oneOf": [record(b=INTEGER), record(a=STRING)]},
        {"additionalProperties": STRING},
        {"patternProperties": {"^a": STRING}},
    ],
)
def test_a_key_is_found_wherever_it_is_described(parameters):
    assert value_of(QWEN, parameters, "1") == "1"


@pytest.mark.parametrize(
    ("form", "text"),
    [
        (QWEN, call(QWEN, "get_some")),
        (GLM, call(GLM, "get_some")),
        (GLM, call(GLM, "put", city="Oslo")),
        (QWEN, "<tool_call>\n<function=get>\n<parameter=city>\nOslo\n</function>\n</tool_call>"),
        (QWEN, "<tool_call>\n<function=get>\n<parameter=>\nOslo\n</parameter>\n</function>\n</tool_call>"),
        (QWEN, "<tool_call>\n<function=get>\nOslo\n</function>\n</tool_call>"),
        (QWEN, '<tool_call>\n{"name": "get", "arguments": {}}\n</tool_call>'),
        (GLM, "<tool_call>get<arg_key>city<arg_value>Oslo</arg_value></tool_call>"),
        (GLM, "<tool_call>get<arg_key>city</arg_key></tool_call>"),
        (GLM, "Use <tool_call> to call."),
    ],
)
def test_a_broken_call_is_content(form, text):
    assert read(Tagged(calls=form), expect(TOOLS), f"So: {text} Done.") == Text(f"So: {text} Done.")


@every_form
def test_a_call_that_is_cut_off_is_content(form):
    text = call(form, "get", city="Oslo", days=2)
    for cut in range(len(text) - len(form.closing) + len(form.closing.split()[0])):
        assert read_pieces(Tagged(calls=form), expect(TOOLS), [text[:cut]]) == Text(text[:cut])


@every_form
def test_a_call_counts_after_a_broken_one(form):
    reply = read(Tagged(calls=form), expect(TOOLS), call(form, "put") + call(form, "get_all"))
    assert reply == Text(call(form, "put"), tool_calls=(ToolCall("get_all", {}),))


@every_form
def test_text_after_a_stray_opening_is_not_held_back(form):
    reader = Tagged(calls=form).reader(expect(TOOLS))
    assert "".join(part.text for part in reader.feed("<tool_call> is a tag")) == "<tool_call> is a tag"


@every_form
@settings(max_examples=40, deadline=None, derandomize=True)
@given(data=st.data())
def test_any_jumble_is_read_the_same_and_none_of_it_is_lost(form, data):
    start = f"{form.opening}{form.before_name}f{form.after_name}"
    pieces = [start, f"{form.before_key}a{form.after_key}", *vars(form).values(), *'["]<\n x']
    text = start + "".join(data.draw(st.lists(st.sampled_from(pieces), max_size=8)))
    reply = read(Tagged(calls=form), expect([tool("f", a=STRINGS)]), text)
    assert reply.tool_calls or reply.text == text


def work_for(form, text):
    """Calls of functions, while the text arrives in small pieces."""
    count = 0

    def counted(*_):
        nonlocal count
        count += 1

    expected, pieces = expect([tool("f", a=STRINGS)]), [text[at : at + 7] for at in range(0, len(text), 7)]
    sys.setprofile(counted)
    try:
        read_pieces(Tagged(calls=form), expected, pieces)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    "filling",
    ["x", "<", " ", "[", '["', '["\n</parameter>\n<parameter=a>\n', f"</parameter></function>{call(QWEN)[:-23]}"],
)
def test_work_grows_as_the_text_does(filling):
    small, large = (work_for(QWEN, call(QWEN, a=filling * (size // len(filling)))) for size in (2000, 8000))
    assert large < 4.5 * small


def babble(matcher, lexicon, chance):
    """Random tokens, which lean to those that close something and to text that reads as another type."""
    pieces, text = lexicon.pieces(), b""
    while not matcher.complete:
        choices = allowed(matcher)
        likely = [token for token in choices if token > END or token in b'"]},<\n']
        token = chance.choice(likely if likely and chance.random() < 0.6 else choices)
        matcher.accept(token)
        text += pieces[token]
    return text.decode()


VALUES = {
    "optional string": {"anyOf": [STRING, NULL]},
    "long or null": {"type": ["string", "null"], "minLength": 8},
    "short string": {"type": "string", "minLength": 1, "maxLength": 3},
    "pattern": {"type": "string", "pattern": r"^\s*\d+\s*$"},
    "string or bounded": {"anyOf": [STRING, {**INTEGER, "minimum": 10}, {"const": True}]},
    "string or list": {"anyOf": [STRING, {"type": "array", "items": {"type": "boolean"}}, record(b=NULL)]},
    "look-alikes": {"enum": ["1", 2, "true", False, "null", "", "\n", " x\n"]},
    "strings": STRINGS,
    "described": {"description": "Anything."},
} | {name: SCHEMAS[name] for name in ("mixed enum", "union of types", "zod union", "large bounds", "bare number")}
PARAMETERS = {
    **{name: record(a=schema, z={"const": 1}) for name, schema in VALUES.items()},
    **{model.__name__: model.model_json_schema() for model in MODELS},
    **{
        name: SCHEMAS[name]
        for name in ("merged", "extended", "undescribed key", "extras", "zod record", "zod optional")
    },
    "none": {},
    "optional keys": {"properties": {"a": INTEGER, "ab": STRING, "b": False, "c d": True}, "required": ["ab"]},
    "pointers": record(
        a=STRING, b={"$ref": "#/properties/a"}, enum={"type": "array", "items": {"$ref": "#/properties/a"}}
    ),
    "root reference": {"properties": {"a": {"const": {"$ref": "#"}}, "next": {"$ref": "#"}}, "$id": "urn:tool"},
    "anchor": {**record(a={"$ref": "#it"}), "$defs": {"a": {"$anchor": "it", "enum": ["1", None]}}},
    "any keys": {"type": "object"},
    "some keys": {"propertyNames": {"enum": ["a", "b"]}, "minProperties": 1, "maxProperties": 1},
    "keys by pattern": {"patternProperties": {"^x[0-9]$": STRING}, "additionalProperties": False},
}
WALKS = 4
WORDS = (
    "</parameter>",
    "\n</parameter>",
    "</arg_value>",
    "</arg_key>",
    "null",
    "true",
    "5",
    "[1]",
    '["',
    "</function>",
)


@pytest.mark.parametrize("parameters", PARAMETERS.values(), ids=PARAMETERS)
@pytest.mark.parametrize(
    ("form", "special"), [(QWEN, ()), (GLM, GLM_TAGS), (GLM_LINES, ())], ids=["qwen", "glm", "lines"]
)
def test_whatever_the_rule_allows_is_a_valid_call(form, special, parameters):
    lexicon = Bytes(special, words=[word for word in WORDS if word not in special and len(word) > 1])
    expected, chance = expect([taking(parameters)]), random.Random(0)
    start = Grammars(lexicon).compile(form.rule(expected.tools, parallel=True))
    for _ in range(WALKS):
        text = babble(start.fork(), lexicon, chance)
        reply = read_pieces(Tagged(calls=form), expected, [text])
        assert (reply.text, len(reply.tool_calls)) == ("", 1), text
        assert jsonschema.Draft202012Validator(parameters).is_valid(reply.tool_calls[0].arguments), text


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("optional string", [None, "nullable", "", "a\n<b>\n"], []),
        ("long or null", [None, "nullable"], ["short"]),
        ("short string", ["\n", "abc"], ["", "abcd"]),
        ("string or bounded", [15, True, "5 apples"], []),
        ("string or list", ["a [b]", [True], {"b": None}], [[1], {}]),
        ("mixed enum", [None, 1, 1.5, 'a "b"\n', [1, {"c": True}]], [2, "a"]),
        ("strings", [[], ["</parameter>"]], ["a", [1]]),
        ("described", ["text", 1, [{}], None], []),
    ],
)
@pytest.mark.parametrize(("form", "special"), [(QWEN, ()), (GLM, GLM_TAGS)], ids=["qwen", "glm"])
def test_every_branch_can_be_written(form, special, name, good, bad):
    syntax, expected = Tagged(calls=form), expect([taking(PARAMETERS[name])])
    assert [value for value in good + bad if allows(syntax, expected, call(form, a=value, z=1), special)] == good
    assert [value_of(form, PARAMETERS[name], value) for value in good] == good


@every_form
def test_keys_are_held_to_the_schema(form):
    syntax, expected = Tagged(calls=form), expect([taking(PARAMETERS["optional keys"])], ToolChoice("required"))
    good = [call(form, ab="x"), call(form, a=1, ab="x"), f"{call(form, ab='x')}\n{call(form, ab='y')}"]
    bad = ["Hello.", call(form, a=1), call(form, ab="x", b=1), call(form, ab="x", e=1), call(form, "g", ab="x")]
    assert [text for text in good + bad if allows(syntax, expected, text)] == good


def test_a_key_may_stand_in_quotes():
    form = replace(QWEN, before_key='<parameter name="', after_key='">')
    syntax, expected = Tagged(calls=form), expect([taking({"type": "object"})])
    assert read(syntax, expected, call(form, a=1)).tool_calls == (ToolCall("f", {"a": 1}),)
    assert [allows(syntax, expected, call(form, **{key: 1})) for key in ("a", 'a"b')] == [True, False]


def test_a_free_string_may_end_without_its_newline():
    text = call(QWEN, a="x").replace("x\n", "x")
    assert allows(Tagged(calls=QWEN), expect([tool("f", a="string")]), text)


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [
        (SCHEMAS["zod union"], '"oneOf" cannot be enforced at the top'),
        (SCHEMAS["either key"], '"anyOf" cannot be enforced at the top'),
        (SCHEMAS["merged deeply"], '"allOf" cannot be enforced'),
        ({**record(a=STRING), "dependentRequired": {"a": ["b"]}}, "dependentRequired"),
        ({"properties": {"a": STRING}, "minProperties": 1}, "minProperties"),
        ({"properties": {"a": STRING, "b": STRING}, "maxProperties": 1}, "maxProperties"),
        ({"minProperties": 2}, "minProperties"),
        ({**record(a=STRING), "patternProperties": {"a": INTEGER}}, "patternProperties"),
        ({"patternProperties": {"a": INTEGER, "b": STRING}}, "several patterns"),
        ({"$ref": "#/$defs/Nope"}, r"\$ref"),
        ({"required": "a"}, "\"required\" cannot be 'a'"),
        (record(**{"a>b": STRING}), "cannot write the key 'a>b'"),
        (record(a={"$ref": "#/$defs/Nope"}), "does not exist"),
        (record(a={"type": "string", "not": {"const": "x"}}), '"not" cannot be enforced'),
        (record(a={"const": "</parameter>"}), "cannot be written"),
        (record(z=STRING, **{f"k{n}": {"$ref": "#/properties/z"} for n in range(500)}), "split the tool"),
        (record(a=5), "must be an object"),
    ],
)
def test_a_schema_that_cannot_be_held_is_loosened_or_refused(parameters, reason):
    def enforce(**more):
        expected, lexicon = expect([taking(parameters, **more)]), vocabulary()
        return enforced(Tagged(calls=QWEN), expected, partial(guide, lexicon=lexicon), lexicon.grammars.check)

    assert enforce()[1].tools[0].loose
    with pytest.raises(InvalidRequestError, match=reason):
        enforce(strict=True)


@every_form
def test_a_loose_tool_gets_well_formed_calls(form):
    lexicon, chance, tools = Bytes(words=WORDS[:4]), random.Random(0), [Tool("f", SCHEMAS["zod union"], loose=True)]
    start = Grammars(lexicon).compile(form.rule(tools, parallel=True))
    for text in [call(form, k="b", n=1), *(babble(start.fork(), lexicon, chance) for _ in range(WALKS))]:
        assert start.fork().take(text.encode())
        assert form.reader(tools).feed(text)[1:] == ("", "")
