"""Where our Go prompts go beyond Ollama 0.24's. What the two share is in `prompt_cases.py`."""

import json

import pytest

from ollama_native.chat.goprompt import render_chat
from ollama_native.chat.gotemplate import Template
from ollama_native.chat.reply.cursor import MOST_DEPTH, decode
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, ToolCall
from tests.chat.prompt_cases import AGENT, CLOCK, NESTED, conversation


def over_tools(body, *tools):
    return render_chat(
        Template("{{ if .Messages }}{{ range .Tools }}" + body + "{{ end }}{{ end }}"), conversation("U"), tools
    )


def tool_with(parameters):
    return {"type": "function", "function": {"name": "f", "parameters": parameters}}


def test_one_tool_prints_as_json():
    assert json.loads(over_tools("{{ . }}", CLOCK))["function"]["name"] == "clock"


SCHEMA = {
    "properties": {
        "z": {"$ref": "#/$defs/n"},
        "b": {"minimum": 0, "type": "integer", "default": 9007199254740993, "enum": [2, 1]},
        "c": {"oneOf": [{"type": ["string", "null"]}], "anyOf": [{"maxLength": 3}]},
        "a": True,
    },
    "$defs": {"n": {"const": {"y": 0.1, "x": 10**30}}, "m": False},
    "type": ["object", "null"],
    "additionalProperties": False,
}


def compact(value):
    return json.dumps(value, separators=(",", ":"))


@pytest.mark.parametrize("printer", ["", "json "])
@pytest.mark.parametrize("what", ["$.Tools", ".", ".Function", ".Function.Parameters"])
def test_a_schema_reaches_the_prompt_whole_and_in_its_order(printer, what):
    assert compact(SCHEMA) in over_tools("{{ " + printer + what + " }}", tool_with(SCHEMA))


def test_properties_are_ranged_over_and_printed_in_their_order():
    body = "{{ range $name, $p := .Function.Parameters.Properties }}{{ $name }}={{ $p }} {{ end }}"
    shown = "".join(f"{name}={compact(schema)} " for name, schema in SCHEMA["properties"].items())
    assert over_tools(body, tool_with(SCHEMA)) == shown


def test_nested_properties_can_be_ranged_over():
    body = "{{ range $name, $p := .Function.Parameters.Properties.to.Properties }}{{ $name }}:{{ $p.Type }} {{ end }}"
    assert over_tools(body, NESTED) == "y:number x: "


@pytest.mark.parametrize(("key", "value"), [("properties", []), ("required", "a"), ("type", 1)])
def test_a_malformed_schema_is_still_shown(key, value):
    schema = {"properties": {"a": {key: value}}, key: value}
    assert json.loads(over_tools("{{ . }}", tool_with(schema)))["function"]["parameters"] == schema


def test_a_schema_that_contains_itself_is_refused():
    schema = {"properties": {}}
    schema["properties"]["self"] = schema
    with pytest.raises(InvalidRequestError, match="nested too deeply"):
        over_tools("{{ . }}", tool_with(schema))


def over_arguments(body, arguments):
    source = "{{ range .Messages }}{{ range .ToolCalls }}{{ with .Function.Arguments }}" + body + "{{ end }}" * 3
    return render_chat(Template(source), [Message("assistant", tool_calls=(ToolCall("f", arguments),))])


def test_arguments_in_the_history_keep_their_order_and_every_digit():
    arguments = {"z": 9007199254740993, "m": {"y": 1000000, "x": [-(2**53)]}, "a": 0.1234567890123456}
    assert over_arguments("{{ . }}", arguments) == over_arguments("{{ json . }}", arguments) == compact(arguments)
    assert over_arguments("{{ range $key, $value := . }}{{ $key }}={{ $value }};{{ end }}", arguments) == (
        "z=9007199254740993;m=map[y:1000000 x:[-9007199254740992]];a=0.1234567890123456;"
    )


def test_an_integer_is_still_a_float_to_compare_and_to_format():
    assert over_arguments('{{ gt .n 1.5 }} {{ printf "%.1f %T" .n .n }}', {"n": 1000000}) == "true 1000000.0 float64"


def test_the_deepest_arguments_that_a_reply_can_hold_are_rendered():
    text = '{"a":' * (MOST_DEPTH - 1) + "{}" + "}" * (MOST_DEPTH - 1)
    assert over_arguments("{{ . }}", decode(text)) == text


def test_merging_keeps_the_calls_and_thinking_of_every_message():
    template = Template(
        "{{ range .Messages }}{{ .Thinking }}"
        "{{ range .ToolCalls }}|{{ .Function.Index }}{{ .Function.Name }}{{ end }}{{ end }}"
    )
    messages = [Message("assistant", thinking=name, tool_calls=(ToolCall(name, {}),)) for name in "fg"]
    assert render_chat(template, messages) == "f\n\ng|0f|1g"


def test_a_misspelt_message_field_is_an_error():
    with pytest.raises(InvalidRequestError, match="can't evaluate field content in type Message"):
        render_chat(Template("{{ range .Messages }}{{ .content }}{{ end }}"), conversation("U"))


def test_a_named_template_needs_no_argument():
    assert render_chat(Template('{{ define "t" }}>{{ end }}{{ template "t" }}{{ .Prompt }}'), conversation("U")) == ">U"


@pytest.mark.parametrize(
    ("source", "prompt"),
    [
        ('{{ define "t" }}{{ json . }}{{ end }}{{ template "t" .Prompt }}{{ .Response }};', '"U1"A1;"U2"'),
        ("{{ .Prompt }}{{ if .Response }}<a>{{ .Response }}<e>{{ else }}<a>{{ end }};", "U1<a>A1<e>;U2<a>"),
        ("{{ .Prompt }}{{ (.Response) | json }};", 'U1"A1";U2'),
    ],
)
def test_the_last_legacy_turn_has_the_whole_language(source, prompt):
    assert render_chat(Template(source), conversation("U1 A1 U2")) == prompt


def test_a_conversation_of_thousands_of_messages_is_within_the_limits():
    prompt = render_chat(Template(AGENT), conversation("U A " * 2000 + "U"))
    assert prompt.count("## assistant") == 2001
