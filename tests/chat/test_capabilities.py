import pytest

from ollama_native.chat.capabilities import template_capabilities, uses_jinja
from ollama_native.request import Preset
from tests.chat.prompt_cases import AGENT, GRANTS, INFILL, THINKING, TURNS

PLAIN = "{% for message in messages %}{{ message.content }}{% endfor %}"
CALLS = "{{ tools }}{{ message.tool_calls }}"
RESULTS = CALLS + "{% if message['role'] == 'tool' %}{% endif %}"
THINKS = "<think>{{ message.reasoning_content }}</think>"
GO_RESULTS = AGENT + '{{ range .Messages }}{{ if eq .Role "tool" }}{{ end }}{{ end }}'


@pytest.mark.parametrize("template", GRANTS)
def test_a_go_template_grants_what_it_grants_in_ollama(template):
    assert template_capabilities(Preset(template), "") == GRANTS[template]


def test_a_broken_template_grants_nothing():
    assert template_capabilities(Preset("{{ .Tools"), "") == ()


@pytest.mark.parametrize(
    ("jinja", "granted"),
    [(PLAIN, ()), ("<think>", ()), (CALLS, ("tools",)), (THINKS + "<tool_call>", ("tools", "thinking"))],
)
def test_jinja_grants_what_it_mentions(jinja, granted):
    assert template_capabilities(Preset(), jinja) == granted


@pytest.mark.parametrize(
    ("preset", "jinja", "chosen"),
    [
        (Preset(), "", False),
        (Preset(), PLAIN, True),
        (Preset(TURNS), PLAIN, False),
        (Preset(TURNS), CALLS, True),
        (Preset(INFILL), CALLS, False),
        (Preset(THINKING), CALLS + THINKS, True),
        (Preset(AGENT), CALLS, False),
        (Preset(AGENT), RESULTS, True),
        (Preset(GO_RESULTS), RESULTS, False),
        (Preset(GO_RESULTS), CALLS + THINKS, False),
        (Preset(GO_RESULTS), RESULTS + THINKS, True),
        (Preset(TURNS, parser="qwen3"), CALLS, False),
        (Preset("<|start|>{{ .Prompt }}<|end|>"), CALLS, False),
        (Preset(TURNS, renderer="gemma4", parser="gemma4"), PLAIN, True),
    ],
)
def test_jinja_wins_where_it_can_do_more(preset, jinja, chosen):
    assert uses_jinja(preset, jinja) is chosen


def test_the_environment_settles_the_choice_where_there_is_one(monkeypatch):
    monkeypatch.setenv("OLLAMA_GO_TEMPLATE", "1")
    assert template_capabilities(Preset(TURNS), CALLS) == ()
    assert uses_jinja(Preset(), PLAIN)
    monkeypatch.setenv("OLLAMA_GO_TEMPLATE", "0")
    assert template_capabilities(Preset(AGENT), PLAIN) == ()
    assert not uses_jinja(Preset(AGENT), "")
