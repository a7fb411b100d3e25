"""What clients send, and the requests that it becomes."""

import re
from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ollama_native.chat.conversation import conversation
from ollama_native.errors import InvalidRequestError
from ollama_native.options import Options
from ollama_native.request import Message, ModelSpec, Preset, Request, ToolCall, ToolChoice
from ollama_native.rules import OneOf, Regex, Verbatim
from ollama_native.server.openai.chat import ChatCompletionBody
from ollama_native.server.openai.completions import CompletionBody
from ollama_native.server.openai.errors import error_body
from tests.server.openai.strict import HELLO

F = {"name": "f", "parameters": {"type": "object", "properties": {"z": {"const": 2**64}, "a": True}}, "strict": True}
TOOLS = ({"type": "function", "function": F}, {"type": "function", "function": {"name": "g"}})
NULL = {"type": "null"}
PLAIN = {"temperature": 1.0, "top_p": 1.0}


def calls(kind=ChatCompletionBody, **given):
    return kind.parse({"model": "m", "messages": HELLO, "prompt": "p", **given}).calls()


def request(**given):
    (call,) = calls(**given)
    return call.request


def called(name, arguments="{}", call_id="c"):
    return {"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": name, "arguments": arguments}}]}


def said(*content):
    return [{"role": "user", "content": list(content)}]


def test_nulls_empty_lists_and_advice_ask_for_nothing():
    plain = Request(messages=(Message("user", "hi"),), options=PLAIN)
    assert request(**dict.fromkeys(ChatCompletionBody.model_fields.keys() - {"model", "messages"})) == plain
    empty = {"tools": [], "functions": [], "modalities": [], "stream_options": {}, "reasoning": {}, "grammar": ""}
    assert request(**empty, response_format={}, chat_template_kwargs={}, structured_outputs={"grammar": None}) == plain
    advice = {"user": "u", "store": True, "metadata": {"a": "b"}, "service_tier": "flex", "prompt_cache_key": "k"}
    defaults = {"modalities": ["text"], "verbosity": "medium", "tool_choice": "auto", "function_call": "auto"}
    assert request(**advice, **defaults, prediction={"type": "content", "content": "x"}) == plain


@pytest.mark.parametrize(
    "given",
    [
        {"n": 0, "tool_choice": "", "function_call": "", "response_format": {"type": ""}},
        {"tool_choice": {"type": "auto"}, "reasoning_effort": "default", "structured_outputs": True},
        {"tool_choice": {}, "reasoning": {"effort": "auto", "max_tokens": -1}},
        {"messages": [{**HELLO[0], "function_call": {"name": "", "arguments": ""}}]},
        {"messages": [{**HELLO[0], "function_call": {}}]},
    ],
)
def test_zero_values_and_defaults_by_name_ask_for_nothing(given):
    assert request(**given) == request()


def test_an_effort_is_no_demand_in_a_text_completion():
    assert calls(CompletionBody, reasoning_effort="low")[0].request.think_if_able


@pytest.mark.parametrize("kind", [ChatCompletionBody, CompletionBody])
def test_every_sampling_option_is_a_field(kind):
    values = {option.name: 1 for option in fields(Options)} | {"stop": "x", "logit_bias": {"7": -100}}
    assert calls(kind, **values, num_ctx=64)[0].request.options == values | {"stop": ("x",), "logit_bias": {7: -100}}


def test_options_have_other_names_too():
    options = request(repetition_penalty=1.5, max_tokens=9, max_completion_tokens=5).options
    assert options == PLAIN | {"repeat_penalty": 1.5, "num_predict": 5}


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ({"role": "Developer", "content": "s", "name": "n"}, Message("system", "s")),
        ({"role": "assistant", "content": None, "tool_calls": [], "function_call": None}, Message("assistant")),
        ({"role": "assistant", "content": [], "refusal": "No"}, Message("assistant", "No")),
        ({"role": "assistant", "content": [{"type": "refusal", "refusal": "No"}]}, Message("assistant", "No")),
        ({"role": "assistant", "reasoning": "t"}, Message("assistant", thinking="t")),
        ({"role": "assistant", "reasoning_content": "t", "reasoning_details": []}, Message("assistant", thinking="t")),
        (
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "t"}, {"type": "redacted_thinking"}]},
            Message("assistant", thinking="t"),
        ),
        (*said("a", {"type": "text", "text": "b", "cache_control": {"type": "ephemeral"}}), Message("user", "a\nb")),
        (
            *said("a", {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk=", "detail": "auto"}}),
            Message("user", "a", images=(b"hi",), image_offsets=(1,)),
        ),
        (
            *said({"type": "image_url", "image_url": "data:;base64,aGk="}),
            Message("user", images=(b"hi",), image_offsets=(0,)),
        ),
        (
            {"role": "assistant", "function_call": {"name": "f", "arguments": '{"x": 1}'}},
            Message("assistant", tool_calls=(ToolCall("f", {"x": 1}),)),
        ),
        ({"role": "function", "name": "f", "content": "r"}, Message("tool", "r", tool_name="f")),
    ],
)
def test_messages_are_taken_in_every_spelling(sent, message):
    assert request(messages=[sent]).messages == (message,)


@pytest.mark.parametrize("arguments", [None, "", " ", "{}", "null", {}])
def test_missing_arguments_are_none(arguments):
    assert request(messages=[called("f", arguments)]).messages[0].tool_calls == (ToolCall("f", {}, "c"),)


@pytest.mark.parametrize("arguments", ['{"Z": 9007199254740993, "a": null}', {"Z": 9007199254740993, "a": None}])
def test_arguments_keep_their_order_digits_and_nulls(arguments):
    (call,) = request(messages=[called("f", arguments)]).messages[0].tool_calls
    assert list(call.arguments.items()) == [("Z", 9007199254740993), ("a", None)]


def test_a_result_is_named_after_the_latest_call_with_its_id():
    result = {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": "r"}]}
    history = [called("f"), result, called("g"), result, {**result, "tool_call_id": "x"}]
    messages = conversation(request(messages=history))
    assert messages[1] == Message("tool", "r", tool_name="f", tool_call_id="c")
    assert [message.tool_name for message in messages[3:]] == ["g", ""]


@pytest.mark.parametrize(
    ("given", "choice"),
    [
        ({}, ToolChoice()),
        ({"tool_choice": "none"}, ToolChoice("none")),
        ({"tool_choice": {"type": "any"}}, ToolChoice("required")),
        ({"tool_choice": "required", "parallel_tool_calls": False}, ToolChoice("required", (), False)),
        ({"tool_choice": {"type": "function", "function": {"name": "g"}}}, ToolChoice("required", ("g",))),
        (
            {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [TOOLS[1]]}}},
            ToolChoice("auto", ("g",)),
        ),
        ({"tools": [], "functions": [F, {"name": "g"}]}, ToolChoice(parallel=False)),
        (
            {"tools": None, "functions": [F, {"name": "g"}], "function_call": {"name": "f"}},
            ToolChoice("required", ("f",), False),
        ),
    ],
)
def test_tools_arrive_whole_with_their_choice(given, choice):
    made = request(**{"tools": list(TOOLS), **given})
    assert (repr(made.tools), made.tool_choice) == (repr(TOOLS), choice)


@pytest.mark.parametrize(
    ("given", "think", "if_able", "budget"),
    [
        ({"reasoning_effort": "none"}, False, False, None),
        ({"reasoning_effort": "minimal"}, "low", False, None),
        ({"reasoning_effort": "low", "reasoning": {"effort": "xhigh"}}, "max", False, None),
        ({"reasoning": {"enabled": True, "max_tokens": 9}}, True, True, 9),
        ({"thinking": {"type": "enabled", "budget_tokens": 9}}, True, True, 9),
        ({"thinking": True, "reasoning": {"max_tokens": 9}}, True, True, 9),
        ({"thinking": {"type": "disabled"}}, False, False, None),
        ({"thinking": False}, False, False, None),
        ({"thinking": "disabled"}, False, False, None),
        ({"thinking": {"budget_tokens": -1}, "reasoning_effort": "High"}, "high", False, None),
        ({"chat_template_kwargs": {"enable_thinking": True}}, True, True, None),
        ({"chat_template_kwargs": {"thinking": True, "reasoning_effort": "high"}}, "high", True, None),
        ({"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "high"}, False, False, None),
    ],
)
def test_thinking_is_set_in_every_spelling(given, think, if_able, budget):
    made = request(**given)
    assert (made.think, made.think_if_able, made.think_budget) == (think, if_able, budget)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"response_format": {"type": "json_object"}}, "json"),
        ({"response_format": {"type": "json_object", "schema": NULL}}, NULL),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": NULL}}}, NULL),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {}}}}, {}),
        ({"response_format": {"type": "text"}, "guided_regex": "a+"}, Regex("a+")),
        ({"guided_choice": ["a", "b"]}, OneOf((Verbatim("a"), Verbatim("b")))),
        ({"guided_json": '{"type": "null"}'}, NULL),
        ({"json_schema": NULL}, NULL),
        ({"response_format": {"type": "json_object"}, "guided_json": NULL, "json_schema": NULL}, NULL),
        ({"structured_outputs": {"json": NULL}}, NULL),
        ({"structured_outputs": {"json_object": True}}, "json"),
        ({"structured_outputs": {"regex": "a+"}}, Regex("a+")),
        ({"structured_outputs": {"choice": ["a"]}}, OneOf((Verbatim("a"),))),
    ],
)
def test_a_format_is_set_in_every_spelling(given, wanted):
    assert request(**given).format == wanted


@pytest.mark.parametrize(("given", "preset"), [({"seed": 7}, {}), ({}, {"seed": 7}), ({"seed": 7}, {"seed": 8})])
def test_each_choice_has_a_seed_of_its_own(given, preset):
    spec = ModelSpec("m", (), Preset(options=preset))
    seeds = [Options.of(preset, call.request_for(spec).options).seed for call in calls(n=128, **given)]
    assert (seeds[0], len(set(seeds)), 8 in seeds) == (7, 128, False)


def test_unseeded_choices_stay_unseeded():
    assert [call.request_for(ModelSpec("m", ())).options for call in calls(n=2)] == [PLAIN] * 2


def test_each_prompt_has_its_choices_in_a_row():
    made = calls(CompletionBody, prompt=["a", "b"], n=2, best_of=1, suffix="s", logprobs=0)
    assert [(call.request.prompt, call.choice) for call in made] == [("a", 0), ("a", 1), ("b", 0), ("b", 1)]
    assert made[0].request == Request("a", "s", options=PLAIN, top_logprobs=0)


CHAT_FAULTS = [
    ({"messages": []}, "messages", "at least 1"),
    ({"messages": said({"type": "file"})}, "messages[0].content[0].type", "'file' parts are not supported"),
    ({"messages": said({"type": "input_audio"})}, "messages[0].content[0].type", "'input_audio'"),
    ({"messages": said({"result": 1})}, "messages[0].content[0].type", "required"),
    ({"messages": said({"type": "image_url", "image_url": "a.png"})}, "messages[0].content[0]", "URLs are not"),
    ({"messages": [{"role": "assistant", "audio": {"id": "a"}}]}, "messages[0].audio", "not supported"),
    ({"messages": [called("f", "{")]}, "messages[0].tool_calls[0].function.arguments", "invalid tool call arguments"),
    ({"messages": [called("f", "[1]")]}, "messages[0].tool_calls[0].function.arguments", "JSON object"),
    ({"messages": [called("f", 1)]}, "messages[0].tool_calls[0].function.arguments", "JSON object"),
    ({"messages": [called("f", '{"a": NaN}')]}, "messages[0].tool_calls[0].function.arguments.a", "NaN"),
    ({"n": -1}, "n", "1"),
    ({"n": 129}, "n", "128"),
    ({"max_tokens": 2**40}, "max_tokens", "less than"),
    ({"temperature": -1}, "temperature", "at least 0"),
    ({"logit_bias": {"a": 1}}, "logit_bias", "token ids"),
    ({"top_logprobs": 21}, "top_logprobs", "20"),
    ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type", "'custom' tools are not supported"),
    ({"tools": [{"function": {}}]}, "tools[0].function.name", "string"),
    ({"tool_choice": "required"}, None, "no tools"),
    ({"tools": list(TOOLS), "tool_choice": "some"}, "tool_choice", "required"),
    ({"tools": list(TOOLS), "functions": [F]}, "functions", "together with tools"),
    ({"functions": [{}]}, "functions[0].name", "string"),
    ({"functions": [F], "function_call": {"name": "g"}}, None, 'function_call names "g"'),
    ({"reasoning_effort": "some"}, "reasoning_effort", "minimal"),
    ({"reasoning": {"effort": "some"}}, "reasoning.effort", "minimal"),
    ({"response_format": {"type": "json_schema"}}, "response_format", "needs a schema"),
    ({"response_format": {"json_schema": {"schema": {}}}}, "response_format.type", "json_schema"),
    ({"response_format": {"type": "structural_tag"}}, "response_format.type", "structural_tag"),
    ({"guided_regex": "a", "guided_choice": ["a"]}, None, "guided_regex and guided_choice each set a format"),
    ({"guided_json": NULL, "json_schema": {}}, None, "each set a format"),
    ({"guided_regex": "a", "response_format": {"type": "json_object"}}, None, "each set a format"),
    ({"guided_json": "{"}, None, "guided_json: invalid schema"),
    ({"guided_json": ["a"]}, None, "guided_json must be a JSON schema"),
    ({"guided_grammar": "root ::= a"}, None, "guided_grammar is not supported"),
    ({"structured_outputs": {"grammar": "root ::= a"}}, None, "structured_outputs.grammar is not supported"),
    ({"audio": {"voice": "v"}}, "audio", "not supported"),
    ({"modalities": ["text", "audio"]}, "modalities", "not supported"),
    ({"web_search_options": {}}, "web_search_options", "not supported"),
]
COMPLETION_FAULTS = [
    *(({"prompt": tokens}, "prompt", "send text") for tokens in ([1, 2], [[1], [2]])),
    *(({"prompt": empty}, "prompt", "empty") for empty in (None, "", [], ["a", ""])),
    ({"prompt": {"a": 1}}, "prompt", "string"),
    ({"prompt": ["a"] * 65, "n": 2}, "prompt", "128"),
    ({"best_of": 2, "n": 3}, "best_of", "at least n"),
    ({"best_of": 2, "stream": True}, "best_of", "stream"),
    ({"echo": True, "logprobs": 0}, "echo", "scored"),
    ({"echo": True, "max_tokens": 0}, "echo", "scored"),
    ({"logprobs": 21}, "logprobs", "20"),
]


@pytest.mark.parametrize(
    ("kind", "given", "param", "words"),
    [(ChatCompletionBody, *fault) for fault in CHAT_FAULTS] + [(CompletionBody, *fault) for fault in COMPLETION_FAULTS],
)
def test_bad_input_is_refused_by_name(kind, given, param, words):
    with pytest.raises(InvalidRequestError, match=re.escape(words)) as refusal:
        calls(kind, **given)
    assert error_body(str(refusal.value), 400)["error"]["param"] == param


@pytest.mark.parametrize(
    ("message", "status", "expected"),
    [
        ("model 'm' not found", 404, ("not_found_error", "model", "model_not_found")),
        (
            "the input length exceeds the context length",
            400,
            ("invalid_request_error", None, "context_length_exceeded"),
        ),
        ("llama: the file is incomplete", 400, ("invalid_request_error", None, None)),
        ("model: out of memory", 500, ("api_error", None, None)),
    ],
)
def test_an_error_has_a_code_only_where_that_is_certain(message, status, expected):
    error = error_body(message, status)["error"]
    assert (error["type"], error["param"], error["code"]) == expected


KEYS = "role content type text function name arguments tool_calls image_url json_schema schema json choice tools effort"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "1", "{", "user", "allowed_tools"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
    max_leaves=5,
)
PLACES = [
    (kind, name)
    for kind in (ChatCompletionBody, CompletionBody)
    for name in [*kind.model_fields, "seed", "stop", "logit_bias", "modalities"]
]


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.sampled_from(PLACES), VALUES)
def test_any_value_in_any_field_is_accepted_or_the_clients_fault(place, value):
    kind, name = place
    try:
        made = calls(kind, **{name: value})
    except InvalidRequestError:
        return
    assert 1 <= len(made) <= 128
