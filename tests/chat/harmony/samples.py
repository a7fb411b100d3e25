"""A Go template in the manner of gpt-oss's, and the texts that replies are made of."""

from functools import partial

from ollama_native.chat import harmony
from ollama_native.chat.goprompt import render_chat
from ollama_native.chat.gotemplate import Template
from tests.chat.replies import tool

GO_TEMPLATE = """\
<|start|>system<|message|>Reasoning: {{ .ThinkLevel }}
{{- range .Tools }}{{ if eq .Function.Name "browser.search" }} namespace browser{{ end }}{{ end }}<|end|>
{{- if or .System .Tools }}<|start|>developer<|message|>{{ .System }}
{{- range .Tools }}{{ if ne .Function.Name "browser.search" }} type {{ .Function.Name }};{{ end }}{{ end }}<|end|>
{{- end }}
{{- range .Messages }}
{{- if eq .Role "user" }}<|start|>user<|message|>{{ .Content }}<|end|>
{{- else if eq .Role "tool" }}<|start|>{{ .ToolName }} to=assistant<|message|>{{ .Content }}<|end|>
{{- else if eq .Role "assistant" }}
{{- if .Content }}<|start|>assistant<|channel|>final<|message|>{{ .Content }}<|end|>{{ end }}
{{- range .ToolCalls }}<|start|>assistant to={{ .Function.Name }}<|message|>{{ .Function.Arguments }}<|call|>{{ end }}
{{- end }}
{{- end }}<|start|>assistant"""

ANALYSIS, COMMENTARY, FINAL = (f"<|channel|>{name}<|message|>" for name in ("analysis", "commentary", "final"))
NEXT = "<|end|><|start|>assistant"
THOUGHT = f"{ANALYSIS}Hm.{NEXT}"
TO_WEATHER = "<|channel|>commentary to=functions.get_weather<|message|>"
OSLO = '{"city": "Oslo"}'
HEADERS = [
    TO_WEATHER,
    "<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>",
    "<|channel|>analysis to=functions.get_weather<|constrain|>json<|message|>",
    " to=functions.get_weather<|channel|>commentary json<|message|>",
]
TOOLS = [tool("get-weather", city="string"), tool("add", a="integer")]
BUILT_IN = [{"type": "function", "function": {"name": name}} for name in ("browser.search", "python")]


def over(render):
    return harmony.layout(lambda *arguments: [(render(*arguments), False)])


GO = over(partial(render_chat, Template(GO_TEMPLATE)))
SYNTAX = GO.syntax


def prompt(layout, messages, tools=(), think=True):
    return "".join(text for text, _ in layout.render(messages, tools, think))


def after(messages, tools=(), think=True):
    """The fields of an expectation that follow from a conversation."""
    return {"messages": messages, "tools": tools, "think": think, "prompt": prompt(GO, messages, tools, think)}
