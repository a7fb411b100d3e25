"""Go templates: both servers render the same prompts, and count the same tokens in them."""

import hashlib
import random
from dataclasses import replace
from functools import cache

import pytest

from compat.models import ONE_THREAD
from compat.sides import digest_of
from ollama_native.request import Message, Preset, ToolCall
from tests.chat import prompt_cases as cases


@pytest.fixture(scope="module")
def model_for(ollama, tiny_gguf):
    """Has Ollama create a model with a given template, system text and messages."""
    files, names = {"model.gguf": digest_of(tiny_gguf)}, []

    @cache
    def create(template, system, messages):
        names.append(hashlib.sha256(repr((template, system, messages)).encode()).hexdigest()[:16])
        examples = [{"role": role, "content": content} for role, content in messages]
        recipe = {"template": template, "system": system, "messages": examples, "parameters": ONE_THREAD}
        ollama.call("create", model=names[-1], files=files, **recipe)
        return names[-1]

    yield lambda preset: create(preset.template, preset.system, tuple((m.role, m.content) for m in preset.messages))
    ollama.unload_all()
    for name in names:
        ollama.call("delete", model=name)


def wire_message(message):
    calls = [
        {"id": call.id, "function": {"index": index, "name": call.name, "arguments": call.arguments}}
        for index, call in enumerate(message.tool_calls)
    ]
    return vars(message) | {"tool_calls": calls, "images": None}


def send(side, model, request, **more):
    if request.messages is None:
        fields = {key: getattr(request, key) for key in ["prompt", "suffix", "system", "template", "raw"]}
        return side.call("generate", model=model, think=request.think, **fields, **more)
    fields = {"messages": [*map(wire_message, request.messages)], "tools": request.tools or None}
    return side.call("chat", model=model, think=request.think, **fields, **more)


def rendered(side, model, request):
    return send(side, model, request, _debug_render_only=True)["_debug_info"]["rendered_template"]


def counted(side, model, request):
    return send(side, model, request, options={"num_predict": 1})["prompt_eval_count"]


def can_be_run(request, prompt):
    """Tools and thinking are only rendered here. A prompt that starts with the BOS has a test of its own."""
    thinks = request.think or "Think" in request.preset.template
    return prompt and not (request.tools or thinks or prompt.startswith("<s>"))


@pytest.mark.parametrize(("asked", "prompt"), cases.PROMPTS.values(), ids=cases.PROMPTS)
def test_written_prompt(both, model_for, asked, prompt):
    assert [rendered(side, model_for(asked.preset), asked) for side in both] == [prompt, prompt]


RUNNABLE = {name: case[0] for name, case in cases.PROMPTS.items() if can_be_run(*case)}


@pytest.mark.parametrize("asked", RUNNABLE.values(), ids=RUNNABLE)
def test_token_count(both, model_for, asked):
    theirs, ours = (counted(side, model_for(asked.preset), asked) for side in both)
    assert theirs == ours


def test_only_ollama_doubles_a_written_bos(both, model_for):
    asked = cases.chat(cases.LEGACY, "S U")
    theirs, ours = (counted(side, model_for(asked.preset), asked) for side in both)
    assert theirs == ours + 1


def test_only_we_keep_schema_keywords(both, model_for):
    parameters = {"type": "object", "properties": {"days": {"type": "integer", "minimum": 1}}}
    asked = cases.with_tools("{{ json . }}", {"type": "function", "function": {"name": "f", "parameters": parameters}})
    theirs, ours = (rendered(side, model_for(asked.preset), asked) for side in both)
    assert "minimum" not in theirs
    assert ours == theirs.replace('"integer"', '"integer","minimum":1')


def test_only_we_keep_the_order_of_a_schema(both, model_for):
    parameters = {"properties": {"b": {"description": "B", "type": "string"}, "a": {}}, "type": "object"}
    tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
    asked = cases.with_tools("{{ json .Function.Parameters }}", tool)
    assert [rendered(side, model_for(asked.preset), asked) for side in both] == [
        '{"type":"object","properties":{"a":{},"b":{"type":"string","description":"B"}}}',
        '{"properties":{"b":{"description":"B","type":"string"},"a":{}},"type":"object"}',
    ]


def test_only_we_keep_the_order_and_the_digits_of_arguments(both, model_for):
    asked = cases.with_call("{{ range $key, $value := .Function.Arguments }}{{ $key }}={{ $value }};{{ end }}")
    called = Message("assistant", tool_calls=(ToolCall("f", {"b": 1000000, "a": 9007199254740993}),))
    asked = replace(asked, messages=(asked.messages[0], called))
    assert [rendered(side, model_for(asked.preset), asked) for side in both] == [
        "a=9.007199254740992e+15;b=1e+06;",
        "b=1000000;a=9007199254740993;",
    ]


def test_only_we_print_a_function_as_json(both, model_for):
    asked = cases.with_tools("{{ .Function }}", cases.CLOCK)
    assert [rendered(side, model_for(asked.preset), asked) for side in both] == [
        "{clock  { <nil> <nil> [] {}}}",
        '{"name":"clock","description":"","parameters":{"type":"","properties":null}}',
    ]


def test_only_we_drop_whole_turns(both, model_for):
    messages = [{"role": "user", "content": "a" * 200}, {"role": "assistant", "content": "A"}]
    body = {"messages": [*messages, {"role": "user", "content": "U"}], "options": {"num_ctx": 64}}
    replies = [
        side.call("chat", model=model_for(Preset(cases.TURNS)), _debug_render_only=True, **body) for side in both
    ]
    assert [reply["_debug_info"]["rendered_template"] for reply in replies] == ["<assistant>A<user>U", "<user>U"]


@pytest.mark.parametrize(("template", "granted"), cases.GRANTS.items(), ids=range(len(cases.GRANTS)))
def test_capabilities(both, model_for, template, granted):
    for side in both:
        assert side.call("show", model=model_for(Preset(template)))["capabilities"] == ["completion", *granted]


def random_request(chance):
    template = chance.choice([cases.TURNS, cases.LEGACY, cases.AGENT, "", "[{{ .System }}|{{ .Prompt }}]"])
    system, examples = chance.choice(["", "S0"]), chance.choice(["", "U0 A0"])
    if chance.random() < 0.2:
        return cases.generate(template, system, examples, system=chance.choice(["", "S"]))
    script = " ".join(f"{chance.choice('SUUAAT')}{index}" for index in range(chance.randint(1, 7)))
    messages = tuple(replace(m, content="") if chance.random() < 0.1 else m for m in cases.conversation(script))
    tools = chance.sample([cases.WEATHER, cases.NESTED, cases.CLOCK], chance.randint(0, 3))
    return cases.chat(template, messages, system, examples, tools=tuple(tools) if template == cases.AGENT else ())


def test_random_prompts(both, model_for, pytestconfig):
    chance = random.Random(pytestconfig.getoption("--prompt-seed"))
    for _ in range(pytestconfig.getoption("--prompts")):
        asked = random_request(chance)
        theirs, ours = (rendered(side, model_for(asked.preset), asked) for side in both)
        assert theirs == ours, asked
