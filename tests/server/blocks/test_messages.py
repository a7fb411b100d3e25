"""Anthropic's Messages API, against a scripted model."""

import base64

import anthropic
import pytest
from anthropic import types
from pydantic import BaseModel, TypeAdapter

from ollama_native.chat.conversation import conversation
from ollama_native.errors import BusyError, Error, InvalidRequestError, NotFoundError
from ollama_native.events import Text
from ollama_native.request import Message, ToolCall, ToolChoice
from tests.server.blocks.scripted import BIG, CALLS, EVERY_PART, PIXELS, SCHEMA, done, sent_events

EVENT = TypeAdapter(types.RawMessageStreamEvent)
ASKED = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
TOOL = {"name": "look", "description": "Looks.", "input_schema": SCHEMA}
IMAGE = {
    "type": "image",
    "source": {"type": "base64", "media_type": "image/png", "data": base64.b64encode(PIXELS).decode()},
}


def post(model, /, **fields):
    return model.http.post("/v1/messages?beta=true", json={**ASKED, **fields})


def translated(model, **fields):
    response = post(model, **fields)
    assert response.status_code == 200, response.text
    return model.request


def text(words):
    return {"type": "text", "text": words}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def both_ways(model, **fields):
    """The reply, after checking it and its stream against the client's types, and the two against each other."""
    whole = types.Message.model_validate(post(model, **fields).json(), strict=True)
    for event in sent_events(post(model, **fields, stream=True)):
        EVENT.validate_python(event, strict=True)
    with model.anthropic.messages.stream(**{**ASKED, **fields}) as stream:
        gathered = stream.get_final_message()
    same = {"exclude_none": True, "exclude": {"id"}, "warnings": False}
    assert gathered.model_dump(**same) == whole.model_dump(**same)
    return whole


def test_every_part_becomes_a_block_in_its_order(model):
    model.script = [*EVERY_PART, done(thinking_tokens=3)]
    reply = both_ways(model)
    thinking, said, first, second, after = reply.content
    assert (thinking.thinking, said.text, after.text) == ("Let me see.", "One moment\u2028🦙", "After")
    assert [(use.id, use.name, use.input) for use in (first, second)] == [(c.id, c.name, c.arguments) for c in CALLS]
    assert list(first.input) == ["zone", "day"]
    assert reply.usage.to_dict() == {
        "input_tokens": 10,
        "cache_read_input_tokens": 20,
        "cache_creation_input_tokens": 0,
        "output_tokens": 7,
        "output_tokens_details": {"thinking_tokens": 3},
    }


def test_the_order_of_a_stream(model):
    model.script = [Text(thinking="Hm"), Text("A"), Text("B"), Text(tool_calls=CALLS[:1]), done()]
    start, *blocks, ending, stop = sent_events(post(model, stream=True))
    assert [start["type"], ending["type"], stop["type"]] == ["message_start", "message_delta", "message_stop"]
    assert start["message"]["usage"]["input_tokens"] > 0
    steps = [f"{event['index']} {event.get('delta', event)['type'].removeprefix('content_block_')}" for event in blocks]
    assert ", ".join(steps) == (
        "0 start, 0 thinking_delta, 0 signature_delta, 0 stop, 1 start, 1 text_delta, 1 text_delta, 1 stop, "
        "2 start, 2 input_json_delta, 2 stop"
    )


@pytest.mark.parametrize(
    ("script", "ending"),
    [
        ([done()], ("end_turn", None)),
        ([Text("A"), done("length")], ("max_tokens", None)),
        ([Text(thinking="A"), done("repetition")], ("max_tokens", None)),
        ([Text("A"), done(stop_string="END")], ("stop_sequence", "END")),
        ([Text("A"), done(stop_string="<|im_end|>")], ("end_turn", None)),
        ([Text(tool_calls=CALLS), done(stop_string="END")], ("tool_use", None)),
        ([Text(tool_calls=CALLS), Text("<tool_c"), done("length")], ("max_tokens", None)),
    ],
)
def test_why_a_reply_ended(model, script, ending):
    model.script = script
    reply = both_ways(model, stop_sequences=["STOP", "END"])
    assert (reply.stop_reason, reply.stop_sequence) == ending


@pytest.mark.parametrize(("display", "shown"), [("summarized", "Let me see."), ("omitted", "")])
def test_a_reply_that_is_sent_back_is_what_the_model_wrote(model, display, shown):
    model.script = [*EVERY_PART[:-1], done()]
    reply = both_ways(model, thinking={"type": "adaptive", "display": display})
    assert reply.content[0].thinking == shown
    model.anthropic.messages.create(**{**ASKED, "messages": [{"role": "assistant", "content": reply.content}]})
    calls = tuple(ToolCall(call.name, call.arguments, call.id) for call in CALLS)
    assert model.request.messages == (Message("assistant", "One moment\u2028🦙", "Let me see.", tool_calls=calls),)


def test_a_stream_goes_on_while_its_thinking_is_hidden(model):
    model.script = [*EVERY_PART[:2], done()]
    events = sent_events(post(model, thinking={"type": "adaptive", "display": "omitted"}, stream=True))
    assert [event["delta"] for event in events[2:4]] == [{"type": "thinking_delta", "thinking": ""}] * 2


@pytest.mark.parametrize("kind", ["web_search_20250305", "tool_search_tool_regex_20251119", "advisor_20260301"])
def test_a_hosted_tool_among_the_clients_own_is_left_out(model, kind):
    (warning,) = post(model, tools=[TOOL, {"type": kind, "name": "hosted"}]).json()["warnings"]
    assert (kind in warning, [tool["function"]["name"] for tool in model.request.tools]) == (True, ["look"])


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"tool_choice": {"type": ""}, "output_config": {"effort": "auto"}}, {}),
        ({"thinking": {"budget_tokens": -1}}, {"thinking": {"type": "enabled"}}),
        ({"tools": [{**TOOL, "type": ""}]}, {"tools": [TOOL]}),
        ({"tools": [{**TOOL, "type": "function"}]}, {"tools": [TOOL]}),
        ({"messages": [{"Role": "User", "Content": [{"type": "text"}, {"Type": "text", "Text": "Hello"}]}]}, {}),
        ({"messages": [{"role": "developer", "content": "S"}, user(text("Hello"))]}, {"system": "S"}),
    ],
)
def test_other_spellings_that_ollama_takes(model, sent, meant):
    assert translated(model, **sent) == translated(model, **meant)


def test_warnings_and_a_cut_prompt_are_added_fields(model):
    model.script = [Text("A"), done(truncated_tokens=5, warnings=("loose",))]
    unknown = {"type": "web_search_tool_result", "content": {"error_code": "unavailable"}}
    fields = {
        "messages": [user(unknown, text("Hello"), unknown)],
        "context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]},
    }
    for report in (post(model, **fields).json(), sent_events(post(model, **fields, stream=True))[-2]):
        edits, blocks, own = report["warnings"]
        assert ("context_management" in edits, "web_search_tool_result" in blocks, own) == (True, True, "loose")
        assert report["usage"]["truncated_tokens"] == 5
    assert model.request.messages == (Message("user", "Hello"),)


def test_a_request_in_the_shape_of_claude_codes(model):
    cached = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    use = {"type": "tool_use", "id": "t1", "name": "look", "input": {"Day": BIG, "zone": None}}
    response = post(
        model,
        system=[text("Be brief."), {**text("Use tools."), **cached}],
        messages=[
            user(text("A reminder"), {**text("Look"), "citations": None}),
            {"role": "system", "content": "Gone", "clear_at": "next_user_message"},
            {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "AAAA"}, use]},
            {"role": "assistant", "content": [{**use, "id": "t2", "name": "find", "input": {}}]},
            user(
                text("Go on"),
                {"type": "tool_result", "tool_use_id": "t2", "content": "no such file", "is_error": True, **cached},
                {"type": "tool_result", "tool_use_id": "t1", "content": [text("Red"), IMAGE]},
            ),
            {"role": "system", "content": [text("Mind the time")], "clear_at": "next_user_message"},
        ],
        tools=[{**TOOL, "defer_loading": True, "eager_input_streaming": True, **cached}],
        metadata={"user_id": "{}"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        stop_sequences=[],
        tool_choice=None,
    )
    assert "warnings" not in response.json()
    assert tuple(conversation(model.request)) == (
        Message("system", "Be brief.\n\nUse tools."),
        Message("user", "A reminder\n\nLook"),
        Message("assistant", tool_calls=(ToolCall("look", use["input"], "t1"), ToolCall("find", {}, "t2"))),
        Message("tool", "Error: no such file", tool_name="find", tool_call_id="t2"),
        Message("tool", "Red", images=(PIXELS,), image_offsets=(3,), tool_name="look", tool_call_id="t1"),
        Message("user", "Go on\n\nMind the time"),
    )
    function = {"name": "look", "description": "Looks.", "parameters": SCHEMA}
    assert model.request.tools == ({"type": "function", "function": function},)
    assert model.request.options == {"num_predict": 9}


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (IMAGE, Message("user", images=(PIXELS,), image_offsets=(0,))),
        (
            {"type": "document", "title": "T", "context": "C", "source": {"type": "text", "data": "Body"}},
            Message("user", "T\n\nC\n\nBody"),
        ),
        (
            {"type": "document", "source": {"type": "content", "content": [text("Body"), IMAGE]}},
            Message("user", "Body", images=(PIXELS,), image_offsets=(4,)),
        ),
        (
            {"type": "search_result", "title": "T", "source": "S", "content": [text("Body")]},
            Message("user", "T\n\nS\n\nBody"),
        ),
        ({"type": "tool_result", "tool_use_id": "t"}, Message("tool", tool_call_id="t")),
        (
            {"type": "tool_result", "tool_use_id": "t", "content": [{"type": "tool_reference", "tool_name": "look"}]},
            Message("tool", "The tool look is available.", tool_call_id="t"),
        ),
    ],
)
def test_blocks(model, block, expected):
    assert translated(model, messages=[user(block)]).messages == (expected,)


def test_a_tools_strictness_and_examples_reach_the_model(model):
    (tool,) = translated(model, tools=[{**TOOL, "type": "custom", "strict": True, "input_examples": [{"a": 1}]}]).tools
    assert (tool["function"]["strict"], tool["function"]["description"]) == (True, 'Looks.\n\nExample input: {"a": 1}')


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"type": "auto", "disable_parallel_tool_use": True}, ToolChoice(parallel=False)),
        ({"type": "any"}, ToolChoice("required")),
        ({"type": "tool", "name": "look"}, ToolChoice("required", ("look",))),
        ({"type": "none"}, ToolChoice("none")),
    ],
)
def test_tool_choice(model, given, expected):
    assert translated(model, tools=[TOOL], tool_choice=given).tool_choice == expected


@pytest.mark.parametrize(
    ("thinking", "effort", "expected"),
    [
        (None, None, (None, None)),
        (None, "low", ("low", None)),
        ({"type": "enabled", "budget_tokens": 1024}, None, (True, 1024)),
        ({"type": "adaptive"}, "xhigh", ("max", None)),
        ({"type": "disabled"}, "high", (False, None)),
    ],
)
def test_thinking(model, thinking, effort, expected):
    request = translated(model, thinking=thinking, output_config={"effort": effort})
    assert (request.think, request.think_budget, request.think_if_able) == (*expected, True)


def test_sampling(model):
    request = translated(model, temperature=0, top_p=0.5, top_k=3, stop_sequences=["x"])
    assert request.options == {"temperature": 0, "top_p": 0.5, "top_k": 3, "stop": ("x",), "num_predict": 9}


def test_a_format_by_either_name(model):
    class Verdict(BaseModel):
        fine: bool

    model.script = [Text(thinking="Hm"), Text('{"fine": true}'), done()]
    assert model.anthropic.messages.parse(**ASKED, output_format=Verdict).parsed_output == Verdict(fine=True)
    assert model.request.format["required"] == ["fine"]
    assert translated(model, output_format={"type": "json_schema", "schema": SCHEMA}).format == SCHEMA


@pytest.mark.parametrize(
    ("fields", "opening"),
    [
        ({"model": None}, "model is required"),
        ({"messages": []}, "messages is required"),
        ({"max_tokens": None}, "max_tokens is required and must be positive"),
        ({"max_tokens": 0}, "max_tokens is required and must be positive"),
        ({"max_tokens": "9"}, "max_tokens: "),
        ({"messages": [{"role": "robot", "content": "x"}]}, "messages[0].role: "),
        ({"messages": [{"role": "user", "content": 3}]}, "messages[0].content: "),
        ({"messages": [user("x")]}, "messages[0].content[0]: input should be an object"),
        ({"messages": [user({"type": ["text"]})]}, "messages[0].content[0].type: "),
        ({"messages": [user(text("x"), text(3))]}, "messages[0].content[1].text: "),
        (
            {"messages": [user({"type": "tool_use", "id": "t", "name": "f", "input": "{}"})]},
            "messages[0].content[0].input",
        ),
        ({"messages": [user({**IMAGE, "source": {"type": "url"}})]}, "messages[0].content[0].source.type: images"),
        ({"system": [{**IMAGE, "source": {"type": "base64", "data": "?"}}]}, "system[0].source.data: illegal base64"),
        ({"messages": [user({**IMAGE, "type": "document"})]}, "messages[0].content[0].source.type: PDFs"),
        ({"tools": [{"type": "web_search_20250305"}]}, 'tools[0]: the tool type "web_search_20250305"'),
        ({"tools": [TOOL, {"type": "bash_20250124", "name": "bash"}]}, 'tools[1]: the tool type "bash_20250124"'),
        ({"tools": [{"input_schema": {}}]}, "tools[0].name: "),
        ({"tool_choice": {"type": "any"}}, "tool_choice requires a call"),
        ({"tools": [TOOL], "tool_choice": {"type": "tool"}}, "tool_choice.name: "),
        ({"tools": [TOOL], "tool_choice": {"type": "tool", "name": "f"}}, 'tool_choice names "f"'),
        ({"thinking": {"type": "enabled", "budget_tokens": -2}}, "thinking.budget_tokens: "),
        ({"output_config": {"effort": "huge"}}, "output_config.effort must be"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "output_config.format.schema: "),
        ({"mcp_servers": [{"name": "x"}]}, "mcp_servers is not supported"),
        ({"temperature": -1}, 'option "temperature"'),
    ],
)
def test_bad_input_is_refused_by_name(model, fields, opening):
    response = post(model, **fields)
    error = types.ErrorResponse.model_validate(response.json(), strict=True).error
    assert (response.status_code, error.type, error.message[: len(opening)]) == (400, "invalid_request_error", opening)


@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        (InvalidRequestError("why"), "invalid_request_error"),
        (NotFoundError("why"), "not_found_error"),
        (BusyError("why"), "overloaded_error"),
        (Error("why"), "api_error"),
    ],
)
@pytest.mark.parametrize("begun", [False, True])
def test_a_failure_raises_in_the_client_before_a_stream_and_within_it(model, cause, kind, begun):
    model.script = [Text("A")] * begun + [cause]
    with pytest.raises(anthropic.APIStatusError) as raised:
        list(model.anthropic.messages.create(**ASKED, stream=True))
    assert raised.value.status_code == (200 if begun else cause.status_code)
    assert raised.value.body["error"] == {"type": kind, "message": "why"}
