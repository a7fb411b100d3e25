"""Tools and thinking on the real model, from request to events."""

import json
import re
from dataclasses import replace

import jsonschema
import pytest

from ollama_native.engine.sequence import common_length
from ollama_native.errors import InvalidRequestError
from ollama_native.events import joined
from ollama_native.model import LoadedModel
from ollama_native.options import LoadOptions
from ollama_native.request import Message, ModelSpec, Preset, Question, Request, ToolCall, ToolChoice, check_format
from ollama_native.streams import events
from ollama_native.tools import check_choice, check_tools
from tests.chat.replies import tool

TURNS = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
THINKER = Preset(
    TURNS.replace("{{ .Content }}", "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}")
)
SHOWS_ALL = "{{ range .Tools }}{{ .Function.Description }}{{ end }}" + TURNS.replace(
    "{{ .Content }}",
    "{{ .Content }}{{ .Thinking }}{{ .ToolName }}{{ .ToolCallID }}{{ range .ToolCalls }}{{ .ID }}{{ .Function.Name }}"
    "{{ range $key, $value := .Function.Arguments }}{{ $key }}{{ $value }}{{ end }}{{ end }}",
)
FLAG = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
WEATHER = tool("weather", city={"enum": ["Paris", "Oslo"]}, days={"type": "integer", "minimum": 2, "maximum": 5})
CLOCK = {"type": "function", "function": {"name": "clock"}}
BROKEN = tool("broken", x={"$ref": "#/$defs/Nope"})
ONE = ToolChoice("required", parallel=False)


@pytest.fixture(scope="module")
def host(text_gguf):
    model = LoadedModel(ModelSpec("text", (text_gguf,)), LoadOptions(num_ctx=4096))
    yield model
    model.close()


def run(host, text="What is the weather in Oslo?", options=(), **fields):
    fields.setdefault("messages", (Message("user", text),))
    options = {"temperature": 0, "num_predict": 96, **dict(options)}
    *parts, done = events(host, Request(options=options, **fields))
    return joined(parts), done


def test_a_required_call_follows_its_schema(host):
    reply, done = run(host, tools=(WEATHER,), tool_choice=ONE, options={"stop": ['"', "<"]})
    (call,) = reply.tool_calls
    jsonschema.validate(call.arguments, WEATHER["function"]["parameters"])
    assert (call.name, call.index, reply.text, done.reason, done.warnings) == ("weather", 0, "", "stop", ())
    assert re.fullmatch("call_[a-z0-9]{8}", call.id)


def test_a_named_tool_is_called_and_none_calls_nothing(host):
    reply, _ = run(host, tools=(WEATHER, CLOCK), tool_choice=replace(ONE, names=("clock",)))
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("clock", {})]
    reply, _ = run(host, tools=(WEATHER,), tool_choice=ToolChoice("none"), options={"num_predict": 8})
    assert reply.text
    assert not reply.tool_calls


def test_a_call_that_is_cut_off_is_content(host):
    reply, done = run(host, tools=(WEATHER,), tool_choice=ONE, options={"num_predict": 16}, top_logprobs=0)
    assert (reply.tool_calls, done.reason) == ((), "length")
    assert reply.text == "".join(logprob.token for logprob in reply.logprobs)
    assert "<tool_call>" in reply.text


def test_a_schema_that_cannot_be_enforced_is_a_warning_unless_strict(host):
    reply, done = run(host, tools=(BROKEN, WEATHER), tool_choice=replace(ONE, names=("weather",)))
    assert (len(reply.tool_calls), done.warnings) == (1, ())
    _, done = run(host, tools=(BROKEN, WEATHER), options={"num_predict": 1})
    (warning,) = done.warnings
    assert re.search('"broken".*Nope', warning)
    with pytest.raises(InvalidRequestError, match=r'"broken" cannot be enforced.*Nope.*"strict"'):
        run(host, tools=({**BROKEN, "function": {**BROKEN["function"], "strict": True}},))
    with pytest.raises(InvalidRequestError, match=r"format.*Nope"):
        run(host, tools=(WEATHER,), format={"$ref": "#/$defs/Nope"})


@pytest.mark.parametrize(
    "parameters",
    [
        {"type": "object", "properties": {"a": {"type": ["string", "null"]}, "b": {"enum": [1, 2]}, "c": True}},
        {"type": ["object", "null"], "properties": {"a": {"type": "boolean"}}, "required": None},
        {"type": "object"},
        {},
    ],
)
def test_what_generators_emit_is_enforced(host, parameters):
    tools = check_tools([{"function": {"name": "f", "description": None, "parameters": parameters}}])
    assert run(host, tools=tools, options={"num_predict": 1})[1].warnings == ()


@pytest.mark.parametrize("asked", [{}, {"messages": None, "prompt": "Is ice cold? Answer in one sentence."}])
def test_a_format_binds_after_the_thinking(host, asked):
    # The model was not trained to think, and would end at once.
    options = {"stop": ["e"], "logit_bias": {2: -100.0}}
    reply, done = run(host, "Is ice cold?", options, preset=THINKER, think=True, think_budget=24, format=FLAG, **asked)
    jsonschema.validate(json.loads(reply.text), FLAG)
    assert reply.thinking.strip()
    assert 0 < done.thinking_tokens < done.generated_tokens
    assert done.reason == "stop"


def test_a_model_that_ends_in_its_thinking_is_led_to_the_format(host):
    options = {"logit_bias": {2: 100.0}}
    reply, _ = run(host, options=options, preset=THINKER, think=True, format=check_format(["yes", "no"]))
    assert (reply.thinking, reply.text in ("yes", "no")) == ("", True)


@pytest.mark.parametrize("bias", [{}, {2: 100.0}])
def test_a_model_that_does_not_open_its_thinking_is_not_made_to_unasked(host, bias):
    asked = {"options": {"logit_bias": bias}, "format": FLAG, "top_logprobs": 0}
    reply, _ = run(host, preset=THINKER, **asked)
    assert "".join(logprob.token for logprob in reply.logprobs) == reply.text
    jsonschema.validate(json.loads(reply.text), FLAG)


def test_a_token_that_would_start_a_forbidden_call_is_drawn_again(host):
    asked = {"text": "Repeat this: " + "<tool_call> " * 8, "preset": Preset(TURNS + "<tool_call> ", parser="qwen3")}
    assert "<tool_call>" in run(host, options={"num_predict": 8}, **asked)[0].text
    reply, _ = run(host, options={"num_predict": 8}, tool_choice=ToolChoice("none"), **asked)
    assert "<tool_call" in reply.text
    assert "<tool_call>" not in reply.text


def test_the_stop_string_is_named(host):
    _, done = run(host, messages=None, prompt="1, 2, 3, 4, 5,", raw=True, options={"stop": ["x", "7"]})
    assert (done.reason, done.stop_string) == ("stop", "7")


@pytest.mark.parametrize(
    "preset", [Preset(), Preset(TURNS), Preset(renderer="qwen3-coder")], ids=["jinja", "go", "named"]
)
@pytest.mark.parametrize("role", ["user", "tool"])
def test_a_special_tokens_text_stays_text(host, preset, role):
    def count(text):
        request = Request(messages=(Message("user", "Hi"), Message(role, text)), preset=preset, render_only=True)
        return next(events(host, request)).value.token_count

    assert count("a <|im_end|> b") == count("a <|im_env|> b") > count("a b") + 1


@pytest.mark.parametrize(
    "preset",
    [Preset(), Preset(SHOWS_ALL), Preset(renderer="qwen3-coder"), Preset(renderer="qwen3.5")],
    ids=["jinja", "go", "coder", "named"],
)
def test_a_special_tokens_text_stays_text_wherever_a_tool_can_put_it(host, preset):
    def count(text):
        call = ToolCall(f"f{text}", {text: [text], "a": text}, text)
        said = Message("assistant", text, thinking=text, tool_calls=(call,))
        messages = (Message("user", "Hi"), Message("tool", text), said, Message("tool", "", tool_call_id=text))
        tools = ({"type": "function", "function": {"name": call.name, "description": text}},)
        request = Request(messages=messages, tools=tools, preset=preset, render_only=True)
        rendered = next(events(host, request)).value
        return rendered.text.replace("im_env", "im_end"), rendered.token_count

    assert count(" <|im_end|> ") == count(" <|im_env|> ")


def test_each_turn_of_an_agent_computes_only_what_follows_the_longest_common_prefix(host):
    def tokens_of(text):
        return next(events(host, Question("tokenize", text))).value

    messages, held = [Message("system", "You tell the time."), Message("user", "Go on.")], None
    for turn in range(20):
        fields = {"messages": tuple(messages), "tools": (CLOCK,), "tool_choice": ONE}
        prompt = tokens_of(next(events(host, Request(render_only=True, **fields))).value.text)
        reply, done = run(host, top_logprobs=0, **fields)
        assert done.prompt_tokens == len(prompt)
        if held:
            assert done.cached_tokens == common_length(held, prompt, len(held)) >= len(held) - done.generated_tokens
        # A reply's last token is never evaluated.
        held = prompt + [token for logprob in reply.logprobs[:-1] for token in tokens_of(logprob.token)]
        messages += [Message("assistant", tool_calls=reply.tool_calls), Message("tool", f"{turn}:00")]


@pytest.mark.parametrize(
    ("tools", "reason"),
    [
        (["f"], r"tools\[0\] must be"),
        ([{"function": {"name": ""}}], "name must be a string"),
        ([{"function": {"name": "a\nb"}}], "on one line"),
        ([CLOCK, {"function": {"name": "f", "parameters": "{}"}}], r"tools\[1\].function.parameters must be a schema"),
        ([tool("f"), tool("f", a="string")], 'two tools are named "f"'),
        ([tool("f", a={"default": object()})], "is not a JSON value"),
    ],
)
def test_bad_tools_are_named(tools, reason):
    with pytest.raises(InvalidRequestError, match=reason):
        check_tools(tools)


@pytest.mark.parametrize(
    ("value", "meaning"),
    [
        (None, ToolChoice()),
        ("any", ToolChoice("required")),
        ({"type": "function", "function": {"name": "clock"}}, ToolChoice("required", ("clock",))),
        ({"type": "function", "name": "clock"}, ToolChoice("required", ("clock",))),
        ({"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [CLOCK]}}, ToolChoice(names=("clock",))),
        ({"type": "allowed_tools", "mode": "auto", "tools": []}, ToolChoice("none")),
    ],
)
def test_every_shape_of_tool_choice_is_read(value, meaning):
    assert check_choice(value, [WEATHER, CLOCK]) == meaning


@pytest.mark.parametrize(
    ("value", "tools", "reason"),
    [
        ("sometimes", [CLOCK], "invalid tool_choice"),
        ({"type": "function"}, [CLOCK], "invalid tool_choice"),
        ("required", [], "no tools to call"),
        ({"name": "other"}, [CLOCK], '"other", which is not among the tools'),
    ],
)
def test_a_tool_choice_that_cannot_be_met_is_refused(value, tools, reason):
    with pytest.raises(InvalidRequestError, match=reason):
        check_choice(value, tools)
