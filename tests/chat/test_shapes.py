"""The form of a call is found from any renderer: here vendors' Jinja templates, and a few odd ones."""

import json
import random
from functools import cache

import pytest
from jinja2.sandbox import SandboxedEnvironment

from ollama_native.chat.reply.json_form import MARKER
from ollama_native.chat.reply.shapes import derive
from ollama_native.chat.reply.tagged import Tagged
from ollama_native.errors import InvalidRequestError
from ollama_native.events import Text
from ollama_native.request import ToolCall, ToolChoice
from tests import upstream
from tests.chat.replies import END, allows, expect, guide, may_follow, read, read_pieces, tool, vocabulary

REQUIRED = expect([tool("f", n={"enum": [1, 2]}), tool("f_g")], ToolChoice("required"))
CALLS = (ToolCall("f", {"n": 1}), ToolCall("f_g", {}))


def refuse(reason):
    raise InvalidRequestError(reason)


@cache
def renderer(source):
    environment = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **options)
    given = {"raise_exception": refuse, "strftime_now": lambda _: "2025-01-02", "bos_token": "<s>", "eos_token": "</s>"}
    template = environment.from_string(source, given)

    def as_json(message):
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
        fields = vars(message) | {"tool_calls": calls}
        return {key: value for key, value in fields.items() if value or key == "content"}

    return lambda messages, tools, think: template.render(
        messages=[*map(as_json, messages)], tools=tools, add_generation_prompt=True, enable_thinking=think
    )


def showing(call):
    call = call.replace("NAME", "{{ c.function.name }}").replace("ARGS", "{{ c.function.arguments | tojson }}")
    turn = "<|{{ m.role }}|>{{ m.content }}{% for c in m.tool_calls %}" + call + "{% endfor %}<|stop|>"
    return renderer("{% for m in messages %}" + turn + "{% endfor %}<|assistant|>")


def written(head, call, separator="", tail=""):
    calls = [call.replace("NAME", each.name).replace("{ARGS}", json.dumps(each.arguments)) for each in CALLS]
    return head + separator.join(text.replace("#", str(place)) for place, text in enumerate(calls)) + tail


OBJECT = '{"name": "NAME", "arguments": {ARGS}}'
VENDORS = {
    "Qwen-Qwen3-0.6B": written("", f"<tool_call>\n{OBJECT}\n</tool_call>", "\n"),
    "meta-llama-Llama-3.1-8B-Instruct": written("", '{"name": "NAME", "parameters": {ARGS}}', "\n"),
    "mistralai-Mistral-Nemo-Instruct-2407": written("[TOOL_CALLS][", OBJECT, ", ", "]"),
    "unsloth-Apriel-1.5": written("<tool_calls>[", OBJECT[:-1] + ', "id": "call_#"}', ", ", "]</tool_calls>"),
    "Mistral-Small-3.2-24B-Instruct-2506": written("", "[TOOL_CALLS]NAME[CALL_ID]abcdefgh#[ARGS]{ARGS}"),
    "mistralai-Ministral-3-14B-Reasoning-2512": written("", "[TOOL_CALLS]NAME[ARGS]{ARGS}"),
    "meetkai-functionary-medium-v3.1": written("", "<function=NAME>{ARGS}</function>"),
    "Apertus-8B-Instruct": written("<|tools_prefix|>[", '{"NAME": {ARGS}}', ", ", "]<|tools_suffix|>"),
    "CohereForAI-c4ai-command-r-plus-tool_use": written(
        "Action: ```json\n[",
        '\n    {\n        "tool_name": "NAME",\n        "parameters": {ARGS}\n    }',
        ",",
        "\n]```",
    ),
    "CohereForAI-c4ai-command-r7b-12-2024-tool_use": written(
        "<|START_ACTION|>[",
        '\n    {"tool_call_id": "#", "tool_name": "NAME", "parameters": {ARGS}}',
        ",",
        "\n]<|END_ACTION|>",
    ),
    "deepseek-ai-DeepSeek-V3.1": written(
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁call▁begin｜>NAME<｜tool▁sep｜>{ARGS}<｜tool▁call▁end｜>",
        "",
        "<｜tool▁calls▁end｜>",
    ),
    "moonshotai-Kimi-K2": written(
        "<|tool_calls_section_begin|>",
        "<|tool_call_begin|>functions.NAME:#<|tool_call_argument_begin|>{ARGS}<|tool_call_end|>",
        "",
        "<|tool_calls_section_end|>",
    ),
}


def assert_understood(calls, text):
    syntax = Tagged(calls=calls)
    assert read(syntax, REQUIRED, text) == Text(tool_calls=CALLS)
    special = sorted(marker for marker in set(MARKER.findall(text)) if "=" not in marker)
    assert allows(syntax, REQUIRED, text, special)
    assert not allows(syntax, REQUIRED, text.replace('"n": 1', '"n": 3'), special)


@pytest.mark.parametrize("name", VENDORS)
def test_a_vendors_calls_are_allowed_and_read(name):
    assert_understood(derive(renderer(upstream.template(name))), VENDORS[name])


@pytest.mark.parametrize("name", VENDORS)
def test_whatever_the_rule_allows_is_read_as_valid_calls(name):
    syntax, lexicon, chance = Tagged(calls=derive(renderer(upstream.template(name)))), vocabulary(), random.Random(0)
    # With a format, no free text follows a call.
    expected = expect(REQUIRED.declared, REQUIRED.choice, format={"const": 0})
    tokens = [*b"\n\t", *range(32, 127), *"｜▁".encode(), END]
    for _ in range(2):
        led, text = guide(syntax.stages(expected), lexicon), bytearray()
        while not led.complete:
            token = next(token for token in chance.sample(tokens, len(tokens)) if may_follow(led, token))
            if token == END:
                break
            led.accept(token)
            text.append(token)
        reply = read_pieces(syntax, expected, text.decode())
        assert reply.tool_calls, text
        assert not reply.text, text
        assert all(call in (*CALLS, ToolCall("f", {"n": 2})) for call in reply.tool_calls), text


def test_an_id_may_be_left_out():
    calls = derive(renderer(upstream.template("Mistral-Small-3.2-24B-Instruct-2506")))
    assert_understood(calls, written("", "[TOOL_CALLS]NAME[ARGS]{ARGS}"))


@pytest.mark.parametrize(
    ("shown", "text"),
    [
        ('<c>{"args": ARGS, "fn": "NAME"}</c>', '<c>{"fn": "NAME", "args": {ARGS}}</c>'),
        (
            '<c>{"id": "{{ c.id }}", "fn": "NAME", "args": ARGS}</c>',
            '<c>{"id": "x#", "fn": "NAME", "args": {ARGS}}</c>',
        ),
        ('<c>{"function": {"name": "NAME", "arguments": ARGS} }</c>', f'<c>{{"function": {OBJECT}}}</c>'),
        ('<c id="{{ c.id }}" name="NAME">ARGS</c>', '<c id="x#" name="NAME">{ARGS}</c>'),
        ("<call>NAME with ARGS</call>", "<call>NAME with {ARGS}</call>"),
    ],
)
def test_other_forms(shown, text):
    assert_understood(derive(showing(shown)), written("", text))


@pytest.mark.parametrize(
    "shown",
    [
        "",
        "<c>NAME</c>",
        "<c>ARGS</c>",
        "NAME ARGS",
        "<c>ARGS NAME</c>",
        "<c>NAME ARGS NAME</c>",
        '<c>{"calls": [ARGS{"NAME": ARGS}</c>',
        "{{ raise_exception('no') }}",
        '<c>{"name": "NAME", "arguments": {{ c.function.arguments | tojson | tojson }} }</c>',
    ],
)
def test_no_form_is_found_without_an_opening_a_name_and_an_object(shown):
    assert derive(showing(shown)) is None


@pytest.mark.parametrize("name", ["Qwen3-Coder", "GLM-4.6", "google-gemma-4-31B-it", "google-gemma-2-2b-it"])
def test_no_form_is_found_where_arguments_are_not_json(name):
    assert derive(renderer(upstream.template(name))) is None
