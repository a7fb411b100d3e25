"""Where our Go prompts go beyond Ollama 0.24's. What the two share is in `prompt_cases.py`."""

import json

import pytest

from ollama_native.chat.goprompt import render_chat
from ollama_native.chat.gotemplate import Template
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


def test_every_keyword_of_a_schema_reaches_the_prompt():
    schema = {
        "type": ["object", "null"],
        "$defs": {"n": {"const": 1}},
        "additionalProperties": False,
        "properties": {
            "a": {"$ref": "#/$defs/n"},
            "b": {"type": "integer", "minimum": 0, "default": 2, "enum": [1, 2]},
            "c": {"oneOf": [{"type": "string"}], "anyOf": [{"maxLength": 3}]},
            "d": True,
        },
    }
    assert json.loads(over_tools("{{ json .Function.Parameters }}", tool_with(schema))) == schema


def test_nested_properties_can_be_ranged_over():
    body = "{{ range $name, $p := .Function.Parameters.Properties.to.Properties }}{{ $name }}:{{ $p.Type }} {{ end }}"
    assert over_tools(body, NESTED) == "x: y:number "


@pytest.mark.parametrize(("key", "value"), [("properties", []), ("required", "a"), ("type", 1)])
def test_a_malformed_schema_is_refused_by_name(key, value):
    with pytest.raises(InvalidRequestError, match=f'tools: "{key}"'):
        over_tools("{{ . }}", tool_with({key: value}))


def test_a_schema_that_contains_itself_is_refused():
    schema = {"properties": {}}
    schema["properties"]["self"] = schema
    with pytest.raises(InvalidRequestError, match="nested too deeply"):
        over_tools("{{ . }}", tool_with(schema))


def test_a_large_integer_keeps_every_digit():
    template = Template(
        "{{ range .Messages }}{{ range .ToolCalls }}{{ .Function }} {{ .Function.Arguments.n }}{{ end }}{{ end }}"
    )
    messages = [Message("assistant", tool_calls=(ToolCall("f", {"n": 9007199254740993}),))]
    assert render_chat(template, messages) == '{0 f {"n":9007199254740993}} 9007199254740993'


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
