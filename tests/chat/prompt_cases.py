"""Requests with the prompts that Ollama 0.24 renders for them. `compat/test_prompts.py` checks this table there."""

from ollama_native.request import Message, Preset, Request, ToolCall

TURNS = "{{ range .Messages }}<{{ .Role }}>{{ .Content }}{{ end }}"
LEGACY = "{{ if .System }}<s>{{ .System }}{{ end }}<u>{{ .Prompt }}<a>{{ .Response }}<e>"
INFILL = "{{ if .Suffix }}<pre>{{ .Prompt }}<suf>{{ .Suffix }}<mid>{{ .System }}{{ else }}{{ .Prompt }}{{ end }}"
THINKING = (
    "{{ .Think }} {{ .ThinkLevel }} {{ .IsThinkSet }}"
    "{{ range .Messages }}{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ end }}"
)
AGENT = """{{- if or .System .Tools }}## rules
{{ .System }}
{{- range .Tools }}
* {{ json .Function }}
{{- end }}
{{ end }}
{{- range $i, $m := .Messages }}
{{- $last := eq (len (slice $.Messages $i)) 1 }}
{{- if eq .Role "system" }}{{ continue }}{{ end -}}
## {{ .Role }}{{ with .ToolName }} {{ . }}{{ end }}
{{ .Content }}
{{- range .ToolCalls }}<call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}</call>{{ end }}
{{- if not (and $last (eq .Role "assistant")) }}
{{ if $last }}## assistant
{{ end }}{{ end }}
{{- end }}"""

# These are in the order that Ollama gives to any schema and arguments. We keep the order that we are given.
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Rain & <wind>",
        "parameters": {
            "type": "object",
            "required": ["city"],
            "properties": {
                "city": {"type": "string", "description": "Where"},
                "days": {"type": "array", "items": {"minimum": 1, "type": "integer"}},
                "unit": {"type": ["string", "null"], "enum": ["C", 100000, None]},
                "when": {"anyOf": [{"type": "integer"}, {"type": "object"}, {}]},
            },
        },
    },
}
NESTED = {
    "type": "function",
    "function": {
        "name": "move",
        "parameters": {
            "type": "object",
            "$defs": {"a": {}, "b": {}},
            "properties": {"to": {"type": "object", "properties": {"y": {"type": "number"}, "x": {}}}},
        },
    },
}
CLOCK = {"type": "function", "function": {"name": "clock"}}
CALL = ToolCall("weather", {"at": 1000000.5, "city": "Köln <x>", "more": {"a": True, "b": [1.5, None]}}, "call_1")

_ROLES = {"S": "system", "U": "user", "A": "assistant", "T": "tool"}


def conversation(script):
    """`"S U1 A1"` is a system, a user and an assistant message, each with its word as its content."""
    return tuple(Message(_ROLES[word[0]], word) for word in script.split())


def chat(template, messages, system="", examples="", **fields):
    messages = conversation(messages) if isinstance(messages, str) else messages
    return Request(messages=messages, preset=Preset(template, system, conversation(examples)), **fields)


def generate(template, preset_system="", examples="", /, **fields):
    return Request(prompt="U", preset=Preset(template, preset_system, conversation(examples)), **fields)


def with_tools(body, *tools):
    return chat("{{ if .Messages }}{{ range .Tools }}" + body + "{{ end }}{{ end }}", "U", tools=tools)


def with_call(body):
    messages = (Message("user", "U"), Message("assistant", tool_calls=(CALL,)))
    return chat("{{ range .Messages }}{{ range .ToolCalls }}" + body + "{{ end }}{{ end }}", messages)


def over_properties(body):
    return with_tools("{{ range $name, $p := .Function.Parameters.Properties }}" + body + "{{ end }}", WEATHER)


_CALLED = (
    *conversation("S U"),
    Message("assistant", tool_calls=(ToolCall("clock", {}),)),
    Message("tool", "noon", tool_name="clock", tool_call_id="call_7"),
)
_CLOCK_JSON = '{"name":"clock","description":"","parameters":{"type":"","properties":null}}'
_THOUGHT = (Message("user", "U"), Message("assistant", "A", thinking="hm"))

PROMPTS = {
    "turns": (chat(TURNS, "S U1 A1 U2"), "<system>S<user>U1<assistant>A1<user>U2"),
    "neighbours merge": (chat(TURNS, "U1 U2 A1 A2 T1 T2"), "<user>U1\n\nU2<assistant>A1\n\nA2<tool>T1<tool>T2"),
    "system messages join": (chat("{{ .System }}|{{ len .Messages }}", "S1 U S2 S3"), "S1\n\nS2\n\nS3|3"),
    "roles are lower case": (chat(TURNS, (Message("User", "a"), Message("NOTE", "b"))), "<user>a<note>b"),
    "root": (chat("{{ len .Messages }} {{ .Prompt }} [{{ .Response }}] {{ .Tools }}", "U"), "1 <no value> [] null"),
    "message": (
        chat("{{ range slice .Messages 3 }}{{ . }} {{ .ToolCallID }} {{ json . }}{{ end }}", _CALLED),
        '{tool noon  [] [] clock call_7} call_7 {"Role":"tool","Content":"noon","Thinking":"","Images":null,'
        '"ToolCalls":null,"ToolName":"clock","ToolCallID":"call_7"}',
    ),
    "preset system": (chat(TURNS, "U", "S0"), "<system>S0<user>U"),
    "own system first": (chat(TURNS, "S U", "S0"), "<system>S<user>U"),
    "own system later": (chat(TURNS, "U S", "S0"), "<system>S0<user>U<system>S"),
    "preset messages": (chat(TURNS, "U", "S0", "U0 A0"), "<system>S0<user>U0<assistant>A0<user>U"),
    "preset messages before own system": (chat(TURNS, "S U", "S0", "U0 A0"), "<user>U0<assistant>A0<system>S<user>U"),
    "generate": (generate(TURNS, "S0", "U0 A0"), "<system>S0<user>U0<assistant>A0<user>U"),
    "generate with system": (generate(TURNS, "S0", system="S"), "<system>S<user>U"),
    "generate with template": (generate(TURNS, "S0", template=LEGACY), "<s>S0<u>U<a>"),
    "generate raw": (generate(TURNS, "S0", "U0 A0", raw=True), "U"),
    "no template": (chat("", "S U1 A1 U2"), "U1A1U2"),
    "suffix": (generate(INFILL, "S0", suffix="end"), "<pre>U<suf>end<mid><no value>"),
    "no suffix": (generate(INFILL), "U"),
    "legacy": (chat(LEGACY, "S U1 A1 U2"), "<s>S<u>U1<a>A1<e><u>U2<a>"),
    "legacy prefill": (chat(LEGACY, "U1 A1"), "<u>U1<a>A1"),
    "legacy later system": (chat(LEGACY, "U1 S U2"), "<u>U1<a><e><s>S<u>U2<a>"),
    "legacy drops tool messages": (chat(LEGACY, "U1 A1 T U2"), "<u>U1<a>A1<e><u>U2<a>"),
    "legacy opening answer": (chat(LEGACY, "A0 U"), "<u><a>A0<e><u>U<a>"),
    "legacy without response": (chat("[{{ .Prompt }}] ", "U1 A1 U2"), "[U1] A1[U2] "),
    "legacy response in a block": (
        chat("{{ .Prompt }}{{ if .Response }}<a>{{ .Response }}<e>{{ end }};", "U1 A1 U2"),
        "U1<a>A1<e>;U2",
    ),
    "legacy response as argument": (chat('{{ print .Prompt "<a>" .Response "<e>" }};', "U1 A1 U2"), "U1<a>A1<e>;U2<a>"),
    "legacy response through $": (chat("{{ .Prompt }}{{ $.Response }};", "U1 A1 U2"), "U1A1;U2;"),
    "think": (chat(THINKING, _THOUGHT, think=True), "true medium true<think>hm</think>"),
    "think level": (chat(THINKING, "U", think="high"), "true high true"),
    "think off": (chat(THINKING, "U", think=False), "false  true"),
    "think by default": (chat(THINKING, "U"), "true medium true"),
    "think unset": (chat("{{ .Think }} {{ .ThinkLevel }} {{ .IsThinkSet }}", "U"), "false  false"),
    "agent": (
        chat(AGENT, _CALLED, tools=(CLOCK,)),
        f"## rules\nS\n* {_CLOCK_JSON}\n## user\nU\n"
        '## assistant\n<call>{"name": "clock", "arguments": {}}</call>\n## tool clock\nnoon\n## assistant\n',
    ),
    "agent prefill": (chat(AGENT, "U A"), "## user\nU\n## assistant\nA"),
    "tools print as JSON": (
        chat("{{ if .Messages }}{{ .Tools }}{{ slice .Tools 1 }}{{ end }}", "U", tools=(CLOCK,)),
        f'[{{"type":"function","function":{_CLOCK_JSON}}}][]',
    ),
    "tool as JSON": (
        with_tools("{{ json .Function }}", WEATHER),
        r'{"name":"weather","description":"Rain \u0026 \u003cwind\u003e","parameters":{"type":"object",'
        '"required":["city"],"properties":{"city":{"type":"string","description":"Where"},'
        '"days":{"type":"array","items":{"minimum":1,"type":"integer"}},'
        '"unit":{"type":["string","null"],"enum":["C",100000,null]},'
        '"when":{"anyOf":[{"type":"integer"},{"type":"object"},{}]}}}}',
    ),
    "nested properties keep their order": (
        with_tools("{{ json .Function.Parameters }}", NESTED),
        '{"type":"object","$defs":{"a":{},"b":{}},'
        '"properties":{"to":{"type":"object","properties":{"y":{"type":"number"},"x":{}}}}}',
    ),
    "nested properties have methods": (
        with_tools(
            "{{ with .Function.Parameters.Properties.to.Properties }}{{ .Len }}"
            "{{ with .ToMap }} {{ len . }} {{ .x.Properties }},{{ .x.Properties.Len }}{{ end }}{{ end }}",
            NESTED,
        ),
        "2 2 <nil>,0",
    ),
    "property fields": (
        over_properties("{{ $name }}={{ .Type }},{{ .Description }},{{ .Enum }},{{ .Items }};"),
        "city=string,Where,[],<no value>;days=array,,[],map[minimum:1 type:integer];"
        "unit=[string null],,[C 100000 <nil>],<no value>;when=,,[],<no value>;",
    ),
    "property types are lists": (
        over_properties('{{ len .Type }}{{ json .Type }}{{ printf "%s" .Type | len }}{{ .Type.String | len }} '),
        '1"string"66 1"array"55 2["string","null"]1313 0null00 ',
    ),
    "TypeScript types": (
        over_properties("{{ toTypeScriptType $p }}{{ if ne .ToTypeScriptType (toTypeScriptType .) }}!{{ end }};"),
        "string;any[];string | null;number | Record<string, any> | any;",
    ),
    "missing property": (with_tools("{{ json .Function.Parameters.Properties.nope }}", WEATHER), "{}"),
    "call prints": (
        with_call("{{ .ID }} {{ .Function }}"),
        r'call_1 {0 weather {"at":1000000.5,"city":"Köln \u003cx\u003e","more":{"a":true,"b":[1.5,null]}}}',
    ),
    "call arguments": (
        with_call("{{ range $key, $value := .Function.Arguments }}{{ $key }}={{ $value }};{{ end }}"),
        "at=1.0000005e+06;city=Köln <x>;more=map[a:true b:[1.5 <nil>]];",
    ),
}


def _in_messages(body):
    return "{{ range .Messages }}" + body + "{{ end }}"


GRANTS = {
    TURNS: (),
    AGENT: ("tools",),
    INFILL: ("insert",),
    THINKING: ("thinking",),
    THINKING + "{{ $.Suffix }}{{ with $.tools }}{{ end }}": ("tools", "insert", "thinking"),
    "Tools and Suffix {{/* .Tools */}}{{ .Prompt }}": (),
    _in_messages("{{ if not .Content }}{{ else }} <a>\n{{ .Thinking }}{{ .Role }}</a> {{ end }}"): ("thinking",),
    _in_messages("<a>{{ .Thinking }}"): (),
    _in_messages("<a>{{ .Thinking }} \n"): (),
    _in_messages("{{ range .Images }}<a>{{ .Thinking }}</a>{{ end }}"): (),
    "{{ range $m := .Messages }}<a>{{ $m.Thinking }}</a>{{ end }}": (),
    "<a>{{ .Thinking }}</a>": (),
}
"""Templates with the capabilities that Ollama shows for them, besides completion."""
