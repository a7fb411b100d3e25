"""A Go template is parsed, run and asked for its syntax of calls, or refused with its line."""

import re
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

from ollama_native.chat.capabilities import template_capabilities
from ollama_native.chat.goprompt import render_chat, render_infill
from ollama_native.chat.gosyntax import go_syntax
from ollama_native.chat.gotemplate import Template
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Preset, ToolChoice
from tests.chat import prompt_cases
from tests.chat.harmony.samples import GO_TEMPLATE
from tests.chat.language_cases import DATA, RENDERED
from tests.chat.peers.generate import ARGUMENTS, ATOMS, Generator
from tests.chat.replies import expect, read_pieces
from tests.fuzz import schemas

_STEPS = 20_000
"""Below the real limit, so that an endless loop costs little, and one whose work is not counted stands out."""
_TURN = "{{ .Tools }}{{ range .Messages }}<|{{ .Role }}|>{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}"
_TURN += (
    "{{ .Content }}{{ if .ToolCalls }}HEAD{{ range $i, $c := .ToolCalls }}CALL{{ end }}TAIL{{ end }}<|end|>{{ end }}"
)
_NAME, _ARGUMENTS = "{{ .Function.Name }}", "{{ .Function.Arguments }}"
_AROUND = [
    "",
    "",
    "<tool_call>",
    "</tool_call>",
    "[TOOL_CALLS]",
    "Action:",
    "```json",
    "```",
    *"[]{} \n,",
    '{"calls": [',
]
_IN_CALL = [_NAME, _ARGUMENTS, "{{ .ID }}", "{{ $i }}", '"id": "{{ .ID }}", ', "[ARGS]", "{{ json . }}", *'{}":, ']
_CALLS = [f'{{"name": "{_NAME}", "arguments": {_ARGUMENTS}}}', f'{{"arguments": {_ARGUMENTS}, "tool": "{_NAME}"}}']
_CALLS += [
    f'{{"{_NAME}": {_ARGUMENTS}}}',
    f"<function={_NAME}>{_ARGUMENTS}</function>",
    f"{_NAME}:{{{{ $i }}}}<|a|>{_ARGUMENTS}",
]
_SEEDS = [prompt_cases.AGENT, prompt_cases.LEGACY, prompt_cases.INFILL, prompt_cases.THINKING, GO_TEMPLATE]
_SEEDS += ['{{ (print .Prompt .Response "<end>") | printf "%s" }}', *(source for source, _ in RENDERED)]
_SCRAPS = [
    "{{",
    "}}",
    "{{ end }}",
    "{{ else }}",
    "{{ if . }}",
    "{{ range . }}",
    '{{ define "t" }}',
    '{{ template "t" }}',
]
_SCRAPS += ['{{ block "b" . }}', "{{-", "-}}", "/*", "*/", "$x :=", "0x1p", "1e999", "9" * 30, "1i", "%[9]*.*", *ATOMS]
_TOOL, _MESSAGE = "(index $.Tools 0)", "(index $.Messages 0)"
_PARAMETERS = f"{_TOOL}.Function.Parameters"
_VALUES = ["$", "$.Tools", "$.Messages", "$.Tools.String", _TOOL, _MESSAGE, _PARAMETERS, f"{_MESSAGE}.ToolCalls"]
_VALUES += [f"{_PARAMETERS}.{field}" for field in ("Type", "Defs", "Items", "Required", "Properties", "String")]
_FIELDS = ["AnyOf", "Type", "Type.String", "Enum", "Items", "Properties", "Properties.ToMap", "ToTypeScriptType"]
_VALUES += [f"{_PARAMETERS}.Properties.a.{field}" for field in _FIELDS]
_FUNCTIONS = [*ARGUMENTS, "index", "slice", "toTypeScriptType", "call", "currentDate", "yesterdayDate"]


class Case(NamedTuple):
    source: str
    messages: tuple
    tools: list
    think: bool | str | None


class _Programs(Generator):
    def __init__(self, chance):
        self.random, self.getrandbits = chance.random, chance.getrandbits


def draw(chance):
    source = chance.choice([_program, _program, _showing_calls, _on_chat_values, _seed])(chance)
    source = chance.mutated(source, _SCRAPS) if chance.one_in(4) else source
    return Case(source, schemas.messages(chance), schemas.tools(chance, 1), chance.choice([None, True, False, "low"]))


@contextmanager
def checking():
    with mock.patch.dict("os.environ", OLLAMA_NATIVE_MAX_TEMPLATE_STEPS=str(_STEPS)):
        yield _check


def _program(chance):
    return _Programs(chance).template()


def _seed(chance):
    return chance.mutated(chance.choice(_SEEDS[:6] if chance.one_in(2) else _SEEDS), _SCRAPS)


def _showing_calls(chance):
    head, tail = ("".join(chance.some(lambda: chance.choice(_AROUND), 2)) for _ in range(2))
    parts = [chance.choice(_CALLS) if chance.randrange(4) else _NAME, *chance.some(lambda: chance.choice(_IN_CALL), 2)]
    chance.shuffle(parts)
    call = chance.mutated(parts[0], _IN_CALL) if chance.one_in(3) else "".join(parts)
    return _TURN.replace("CALL", call).replace("HEAD", head).replace("TAIL", tail)


def _on_chat_values(chance):
    def value():
        return chance.choice(_VALUES if chance.randrange(4) else ATOMS)

    layout = chance.choice(["%v", "%+v", "%#v", "%.0s", "%q", "%x", "%d", "%T", "%9999v", "%.9999f", "%U", "%*v"])
    head = chance.choice(["", f'printf "{layout}"', chance.choice(_FUNCTIONS)])
    action = " ".join([head, *chance.some(value, 2 if head else 1, 1)])
    loop = (
        "{{ range 9999999 }}{{ $x := ACTION }}{{ end }}" if chance.one_in(20) else "{{ range ACTION }}{{ . }}{{ end }}"
    )
    return "{{ if .Messages }}{{ end }}" + (loop if chance.one_in(4) else "{{ ACTION }}").replace("ACTION", action)


def _check(case):
    template_capabilities(Preset(case.source), "")
    try:
        template = Template(case.source)
    except InvalidRequestError as error:
        _check_refusal(error, case.source)
        return "not parsed"
    outcome = "failed to run"
    for render in (
        lambda: template.render(DATA),
        lambda: render_chat(template, case.messages, case.tools, case.think),
        lambda: render_infill(template, "a", "b", case.think),
    ):
        try:
            text = render()
        except InvalidRequestError as error:
            _check_refusal(error, case.source)
        else:
            text.encode()
            outcome = "rendered"
    if "{{" not in case.source and case.source.isprintable():
        assert template.render(None) == case.source
    _check_syntax(go_syntax(template), case)
    return outcome


def _check_refusal(error, source):
    line = re.match(r"template error: line (\d+): .", str(error), re.DOTALL)
    assert line, error
    assert 1 <= int(line[1]) <= source.count("\n") + 1, error


def _check_syntax(syntax, case):
    """Whatever a template is taken to say about calls, a request can be served by it."""
    for mode in ("auto", "required", "none") if syntax.calls else ("auto",):
        expected = expect(case.tools, ToolChoice(mode), think=case.think)
        for stage in syntax.stages(expected).values():
            for way in getattr(stage, "exits", ()):
                re.compile(way.pattern)
        opening = syntax.calls.opening if syntax.calls else ""
        read_pieces(syntax, expected, [opening, case.tools[0]["function"]["name"], '{"a": 1}', case.source[:200]])
