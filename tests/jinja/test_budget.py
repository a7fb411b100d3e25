"""A template comes with a model file, so it may be written to take all the time or memory that it can get."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ollama_native import limits
from ollama_native.errors import InvalidRequestError
from ollama_native.jinja.rendering import Rendering
from ollama_native.request import Message
from tests.jinja.vendors import CHATS, QUESTION, TOOLS

STATE = "{% set ns = namespace(text='x', items=[1]) %}"
TEXT = "{% set text = ('a' * 500)|replace('a', 'a' * 500) %}"
STEPS, MEMORY, DEPTH = limits.TEMPLATE_STEPS.variable, limits.TEMPLATE_OUTPUT.variable, "nested|tags has over"


def loop(body, times=1000):
    return f"{{% for i in range({times}) %}}{body}{{% endfor %}}"


def render(vocabulary, source):
    return Rendering(vocabulary, source).text([QUESTION], [], False)


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setenv(STEPS, "10000")
    monkeypatch.setenv(MEMORY, "1000000")


HOSTILE = {
    "loops within loops": (loop(loop(loop(""))), STEPS),
    "loops that only continue": (loop(loop("{% continue %}")), STEPS),
    "a huge range": ("{{ range(1000000000000)|length }}", MEMORY),
    "a range that wraps round": ("{{ range(9223372036854775800, 9223372036854775807, 5) }}", MEMORY),
    "a doubling string": (STATE + loop("{% set ns.text = ns.text ~ ns.text %}"), MEMORY),
    "a doubling list": (STATE + loop("{% set ns.items = ns.items + ns.items %}"), STEPS),
    "a repeated string": ("{{ 'xxxxxxxxxx' * 10 * 1000000000000 }}", MEMORY),
    "a repeated empty string": ("{{ '' * 1000000000000 }}", f"{STEPS}|{MEMORY}"),
    "a squared string": (TEXT + "{{ text.replace('a', text) }}", MEMORY),
    "a wide indent": ("{{ 'a\nb'|indent(100000000000) }}", MEMORY),
    "wide JSON": ("{{ [[1]]|tojson(indent=2000000000) }}", MEMORY),
    "a long join": (TEXT + "{{ range(1000)|join(text) }}", MEMORY),
    "long output": ("{% if 'outside' in messages[0].content %}" + TEXT + "{{ text * 5 }}{% endif %}", "the output of"),
    "copies in undefined values": (STATE + TEXT + loop("{% set _ = ns.items.append(ns[text]) %}"), MEMORY),
    "a slow search": (TEXT + "{{ (text[:1000] ~ 'b') in text }}", STEPS),
    "a slow filter": ("{{ range(10000)|unique|length }}", STEPS),
    "a list that holds one list many times": (
        STATE + loop("{% set ns.items = [ns.items, ns.items] %}", 100) + "{{ ns.items|string }}",
        STEPS,
    ),
    "a macro that calls itself": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", DEPTH),
    "from deep in an expression": ("{% macro f() %}{{ f()" + "|trim" * 500 + " }}{% endmacro %}{{ f() }}", DEPTH),
    "twice": ("{% macro f(n) %}{% if n %}{{ f(n - 1) ~ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}", STEPS),
    "a value that holds itself": (STATE + "{% set ns.items = [ns] %}{{ ns.items|tojson }}", DEPTH),
    "and is printed": (STATE + "{% set ns.items = [ns] %}{{ 'a' ~ ns.items }}", DEPTH),
    "deep parentheses": ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", DEPTH),
    "deep blocks": ("{% if 1 %}" * 10_000 + "{% endif %}" * 10_000, DEPTH),
    "a long chain": ("{{ 1" + "+1" * 130_000 + " }}", DEPTH),
    "a long source": ("x" * 300_000, limits.TEMPLATE_SIZE.variable),
}


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize("case", HOSTILE)
def test_a_template_without_end_is_refused_and_the_limit_is_named(vocabulary, case):
    source, limit = HOSTILE[case]
    with pytest.raises(InvalidRequestError, match=limit):
        render(vocabulary, source)
    assert render(vocabulary, "{{ messages[0].content }}") == QUESTION.content


def test_steps_that_each_walk_a_long_list_count_by_their_time(vocabulary, monkeypatch):
    monkeypatch.setenv(STEPS, "60000")
    source = "{% set items = range(250000) %}" + loop("{% set _ = -1 in items %}", 10_000)
    with pytest.raises(InvalidRequestError, match=STEPS):
        render(vocabulary, source)


def test_a_deep_value_is_freed_without_recursion(vocabulary):
    links = "{% set ns.items = [ns.items] %}{% set _ = chain.append(link=chain.pop()) %}"
    chains = "{% if 'outside' in messages[0].content %}{% set chain = [1] %}" + loop(links, 30_000) + "end{% endif %}"
    usual = threading.stack_size(512 << 10)
    try:
        with ThreadPoolExecutor(1) as small_stack:
            assert small_stack.submit(render, vocabulary, STATE + chains).result() == "end"
    finally:
        threading.stack_size(usual)


@pytest.mark.parametrize("cycle", ["{% set ns.items = ns %}", "{% set _ = ns.items.append(ns) %}"])
def test_a_value_that_holds_itself_is_freed(vocabulary, cycle):
    rendering = Rendering(vocabulary, STATE + TEXT + "{% set ns.text = text * 16 %}" + cycle)
    before = psutil.Process().memory_info().rss
    for _ in range(100):
        rendering.text([QUESTION], [], False)
    assert psutil.Process().memory_info().rss - before < 200e6  # Half of what would be left.


@pytest.mark.parametrize("tag", ["include", "import", "extends"])
def test_a_template_reads_no_file(vocabulary, tmp_path, tag):
    (tmp_path / "other").write_text("private")
    with pytest.raises(InvalidRequestError, match=f"Unknown statement: {tag}"):
        render(vocabulary, f"{{% {tag} '{tmp_path / 'other'}' %}}")


def test_a_template_sees_no_python(vocabulary):
    source = "{{ ''.__class__ }}{{ messages.__init__ }}{{ self }}{{ lipsum }}{{ cycler }}{{ config }}{{ os }}end"
    assert render(vocabulary, source) == "end"


QUICK = ["Qwen-Qwen3-0.6B", "meta-llama-Llama-3.1-8B-Instruct", "Qwen3-Coder"]
QUADRATIC = ["google-gemma-4-31B-it", "Reka-Edge"]
"""For each message, these go over the others again."""


@pytest.mark.parametrize("name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.exhaustive) for n in CHATS])
def test_a_real_template_renders_a_very_long_chat(vendor, name):
    last = 500 if name in QUADRATIC else 16_000
    chat = [Message(("user", "assistant")[n % 2], f"Turn {n}. " + "word " * 48) for n in range(last + 1)]
    prompt = vendor(name).rendering.text(chat, TOOLS, False)
    assert all(f"Turn {n}." in prompt for n in (0, last // 2, last))
