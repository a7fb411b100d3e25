"""OpenAI's Responses API, against a scripted model."""

import base64
import json
import math

import openai
import pytest
import zstandard
from openai.types import responses as types
from pydantic import BaseModel, TypeAdapter

from ollama_native.chat.conversation import conversation
from ollama_native.errors import BusyError, Error
from ollama_native.events import Logprob, Text
from ollama_native.request import Message, ToolCall, ToolChoice
from tests.server.blocks.scripted import BIG, CALLS, EVERY_PART, PIXELS, SCHEMA, done, sent_events

EVENT = TypeAdapter(types.ResponseStreamEvent)
ASKED = {"model": "m", "input": "Hello"}
TOOL = {"type": "function", "name": "look", "description": "Looks.", "parameters": SCHEMA, "strict": False}
PATCH = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: A"}}
GROUP = {"type": "namespace", "name": "files", "description": "On disk.", "tools": [TOOL, {**TOOL, "name": "read"}]}
IMAGE = {"type": "input_image", "image_url": f"data:image/png;base64,{base64.b64encode(PIXELS).decode()}"}


def post(model, /, **fields):
    return model.http.post("/v1/responses", json={**ASKED, **fields})


def translated(model, **fields):
    response = post(model, **fields)
    assert response.status_code == 200, response.text
    return model.request


def message(role, *parts):
    content = [{"type": "input_text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"type": "message", "role": role, "content": content}


def checked_stream(model, **fields):
    events = sent_events(post(model, **fields, stream=True))
    for event in events:
        EVENT.validate_python(event, strict=True)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def both_ways(model, **fields):
    """The reply, after checking it and its stream against the client's types, and the two against each other."""
    whole = types.Response.model_validate(post(model, **fields).json(), strict=True)
    events = checked_stream(model, **fields)
    assert events[-1]["type"] == f"response.{whole.status}"
    streamed = events[-1]["response"]
    assert [event["item"] for event in events if event["type"] == "response.output_item.done"] == streamed["output"]
    for index, item in enumerate(streamed["output"]):
        own = [event for event in events if event.get("item_id") == item["id"]]
        assert {event["output_index"] for event in own} == {index}
        parts = item.get("content") or item.get("summary")
        written = parts[0]["text"] if parts else item.get("arguments", item.get("input"))
        assert "".join(event.get("delta", "") for event in own) == written
    own_values = {"id": True, "created_at": True, "completed_at": True, "output": {"__all__": {"id"}}}
    assert types.Response.model_validate(streamed).model_dump(exclude=own_values) == whole.model_dump(
        exclude=own_values
    )
    return whole


def test_every_part_becomes_an_item_in_its_order(model):
    model.script = [*EVERY_PART, done(thinking_tokens=3)]
    reply = both_ways(model, tools=[TOOL])
    reasoning, said, first, second, after = reply.output
    assert (reasoning.summary[0].text, reasoning.encrypted_content) == ("Let me see.", "Let me see.")
    assert [item.content[0].text for item in (said, after)] == ["One moment\u2028🦙", "After"]
    assert [(call.call_id, call.name, call.arguments) for call in (first, second)] == [
        ("call_a", "look", f'{{"zone":"é\\"}}\\n","day":{BIG}}}'),
        ("call_b", "look", "{}"),
    ]
    assert {reply.status, *(item.status for item in reply.output)} == {"completed"}
    assert reply.usage.to_dict() == {
        "input_tokens": 30,
        "input_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 0},
        "output_tokens": 7,
        "output_tokens_details": {"reasoning_tokens": 3},
        "total_tokens": 37,
    }


def test_the_order_of_a_stream(model):
    model.script = [Text(thinking="Hm"), Text("A"), Text("B"), Text(tool_calls=CALLS[:1]), done()]
    events = checked_stream(model)
    assert " ".join(event["type"].removeprefix("response.") for event in events) == (
        "created in_progress "
        "output_item.added reasoning_summary_part.added reasoning_summary_text.delta reasoning_summary_text.done "
        "reasoning_summary_part.done output_item.done "
        "output_item.added content_part.added output_text.delta output_text.delta output_text.done "
        "content_part.done output_item.done "
        "output_item.added function_call_arguments.delta function_call_arguments.done output_item.done "
        "completed"
    )
    assert (events[0]["response"]["output"], events[0]["response"]["status"]) == ([], "in_progress")


def test_the_clients_helpers_gather_and_parse(model):
    class Verdict(BaseModel):
        fine: bool

    call = ToolCall("Verdict", {"fine": False}, "call_a")
    model.script = [Text(thinking="Hm"), Text('{"fine"'), Text(": true}"), Text(tool_calls=(call,)), done()]
    asked = {**ASKED, "text_format": Verdict, "tools": [openai.pydantic_function_tool(Verdict)]}
    with model.openai.responses.stream(**asked) as stream:
        snapshots = [event.snapshot for event in stream if event.type == "response.output_text.delta"]
        assert snapshots == ['{"fine"', '{"fine": true}']
        streamed = stream.get_final_response()
    for reply in (streamed, model.openai.responses.parse(**asked)):
        assert (reply.output_parsed, reply.output[-1].parsed_arguments) == (Verdict(fine=True), Verdict(fine=False))
    assert (model.request.format["required"], model.request.tools[0]["function"]["strict"]) == (["fine"], True)


@pytest.mark.parametrize("reason", ["length", "repetition"])
@pytest.mark.parametrize("last", [Text("A"), Text(thinking="A")])
def test_a_reply_that_is_cut_off_is_incomplete(model, reason, last):
    model.script = [Text(tool_calls=CALLS[:1]), last, done(reason)]
    reply = both_ways(model, max_output_tokens=7)
    assert (reply.status, reply.incomplete_details.reason, reply.completed_at) == (
        "incomplete",
        "max_output_tokens",
        None,
    )
    assert [item.status for item in reply.output] == ["completed", "incomplete"]


@pytest.mark.parametrize("thinking", [[], [Text(thinking="Hm")]])
def test_a_reply_without_an_answer_ends_with_an_empty_message(model, thinking):
    model.script = [*thinking, done()]
    *reasoning, item = both_ways(model).output
    assert (len(reasoning), item.content[0].text) == (len(thinking), "")


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"truncation": "", "tool_choice": "", "text": {"format": {"type": ""}}, "previous_response_id": ""}, {}),
        ({"tools": [TOOL], "tool_choice": {"type": "any"}}, {"tools": [TOOL], "tool_choice": "required"}),
        ({"tools": [{**TOOL, "type": None}, {"type": "web_search_preview"}]}, {"tools": [TOOL]}),
        ({"input": [{"role": "User", "content": "Hello"}]}, {}),
        (
            {"input": [{"Type": "function_call_output", "Output": "A"}]},
            {"input": [{"role": "tool", "content": "A"}]},
        ),
    ],
)
def test_other_spellings_that_ollama_takes(model, sent, meant):
    both_ways(model, **sent)
    assert translated(model, **sent) == translated(model, **meant)


def test_logprobs_go_with_the_text(model):
    def scored(token):
        return (Logprob(token, -1.0, token.encode(), (Logprob("z", -math.inf, b"z"),)),)

    model.script = [Text("", scored("t"), "t"), Text("A", scored("A")), Text("", scored(" ")), done()]
    logprobs = both_ways(model, top_logprobs=1).output[1].content[0].logprobs
    assert [(entry.token, entry.top_logprobs[0].logprob) for entry in logprobs] == [("A", -9999), (" ", -9999)]
    assert model.request.top_logprobs == 1
    assert translated(model, include=["message.output_text.logprobs"]).top_logprobs == 0
    assert translated(model, include=["reasoning.encrypted_content"]).top_logprobs is None


def test_output_that_is_sent_back_is_what_the_model_wrote(model):
    calls = (CALLS[0], ToolCall("files.look", {}, "call_b"), ToolCall("patch", {"input": "*** A\n"}, "call_c"))
    model.script = [Text(thinking="Hm"), Text("Wait"), Text(tool_calls=calls), done()]
    tools = [TOOL, GROUP, PATCH]
    output = both_ways(model, tools=tools).output
    assert [(item.type, item.namespace, item.name) for item in output[2:]] == [
        ("function_call", None, "look"),
        ("function_call", "files", "look"),
        ("custom_tool_call", None, "patch"),
    ]
    assert output[-1].input == "*** A\n"
    results = [
        {"type": "custom_tool_call_output", "call_id": "call_c", "output": "Patched"},
        {"type": "function_call_output", "call_id": "call_b", "output": [{"type": "input_text", "text": "Red"}, IMAGE]},
    ]
    model.openai.responses.create(model="m", input=[*output, *results], tools=tools)
    assert tuple(conversation(model.request)) == (
        Message("assistant", "Wait", "Hm", tool_calls=calls),
        Message("tool", "Patched", tool_name="patch", tool_call_id="call_c"),
        Message("tool", "Red", images=(PIXELS,), image_offsets=(3,), tool_name="files.look", tool_call_id="call_b"),
    )


def test_a_request_in_the_shape_of_codexs(model):
    model.script = [Text("A"), done(truncated_tokens=5, warnings=("loose",))]
    reply = both_ways(
        model,
        instructions="Be brief.",
        input=[
            {"type": "additional_tools", "role": "developer", "tools": [GROUP]},
            message("developer", "Rules"),
            message("user", "Setting"),
            message("user", "Look", {**IMAGE, "detail": "high"}),
            {"type": "reasoning", "summary": [], "content": None, "encrypted_content": None},
            {**message("assistant", {"type": "output_text", "text": "Done"}), "phase": "final_answer"},
            message("developer", "New rules"),
            {"role": "user", "content": "Again"},
        ],
        tools=[TOOL, PATCH, {"type": "web_search", "external_web_access": False}],
        parallel_tool_calls=False,
        reasoning={"summary": "auto"},
        store=False,
        include=[],
        text={"verbosity": "low"},
        prompt_cache_key="thread",
        client_metadata={"a": "b"},
    )
    request = model.request
    assert request.messages == (
        Message("system", "Be brief.\n\nRules"),
        Message("user", "Setting\n\nLook", images=(PIXELS,), image_offsets=(13,)),
        Message("assistant", "Done"),
        Message("user", "New rules\n\nAgain"),
    )
    look, patch, grouped, read = (tool["function"] for tool in request.tools)
    assert {"type": "function", **look} == TOOL
    assert "start: A" in patch["parameters"]["properties"]["input"]["description"]
    assert [(tool["name"], tool["description"]) for tool in (grouped, read)] == [
        ("files.look", "On disk.\n\nLooks."),
        ("files.read", "Looks."),
    ]
    assert (request.tool_choice, request.think, request.format) == (ToolChoice(parallel=False), None, None)
    assert [tool.to_dict() for tool in reply.tools] == [TOOL, PATCH]
    lark, search, verbosity, own = reply.warnings
    assert verbosity.startswith("text.verbosity")
    assert ("not enforced" in lark, '"web_search"' in search, own) == (True, True, "loose")
    assert reply.usage.input_tokens_details.truncated_tokens == 5


def test_stray_arguments_to_a_free_text_tool_are_not_lost(model):
    model.script = [Text(tool_calls=(ToolCall("patch", {"diff": "A"}, "call_a"),)), done()]
    assert both_ways(model, tools=[PATCH]).output[0].input == '{"diff":"A"}'


def test_a_free_text_tool_is_held_to_its_regular_expression(model):
    (tool,) = translated(
        model, tools=[{**PATCH, "format": {**PATCH["format"], "syntax": "regex", "definition": "a|b"}}]
    ).tools
    assert tool["function"]["parameters"]["properties"] == {"input": {"type": "string", "pattern": "^(?:a|b)$"}}


@pytest.mark.parametrize(
    ("item", "thinking"),
    [
        ({"content": [{"type": "reasoning_text", "text": "Raw"}], "encrypted_content": "Plain"}, "Raw"),
        ({"encrypted_content": "Plain"}, "Plain"),
        ({"encrypted_content": "gAAAAABo"}, "Short"),
        ({}, "Short"),
    ],
)
def test_reasoning_is_read_from_its_fullest_field(model, item, thinking):
    reasoning = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Short"}], **item}
    assert translated(model, input=[reasoning]).messages == (Message("assistant", thinking=thinking),)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("none", ToolChoice("none")),
        ("required", ToolChoice("required")),
        ({"type": "function", "name": "look"}, ToolChoice("required", ("look",))),
        ({"type": "function", "name": "look", "namespace": "files"}, ToolChoice("required", ("files.look",))),
        ({"type": "custom", "name": "patch"}, ToolChoice("required", ("patch",))),
        (
            {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "read"}]},
            ToolChoice("auto", ("files.read",)),
        ),
    ],
)
def test_tool_choice(model, given, expected):
    reply = both_ways(model, tools=[TOOL, GROUP, PATCH], tool_choice=given)
    assert (model.request.tool_choice, reply.to_dict()["tool_choice"]) == (expected, given)


def test_settings_reach_the_model_and_are_repeated(model):
    settings = {
        "instructions": "Be brief.",
        "temperature": 0.5,
        "top_p": 0.25,
        "presence_penalty": 1.5,
        "max_output_tokens": 9,
        "reasoning": {"effort": "minimal", "summary": "auto"},
        "text": {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA, "strict": True}},
        "truncation": "disabled",
        "metadata": {"Key": "value"},
    }
    reply = both_ways(model, **settings, store=True).to_dict()
    assert {name: reply[name] for name in [*settings, "store"]} == {**settings, "store": False}
    request = model.request
    assert request.options == {"temperature": 0.5, "top_p": 0.25, "presence_penalty": 1.5, "num_predict": 9}
    assert (request.think, request.format, request.truncate) == ("low", SCHEMA, False)


def test_defaults(model):
    request = translated(model, text={"format": {"type": "json_object"}}, previous_response_id=None, background=False)
    assert (request.options, request.format, request.truncate) == ({"temperature": 1, "top_p": 1}, "json", True)


@pytest.mark.parametrize(
    ("fields", "opening"),
    [
        ({"model": None}, "model: "),
        ({"input": []}, "input must hold a message"),
        ({"input": 3}, "input: "),
        ({"input": ["x"]}, "input[0]: input should be an object"),
        ({"input": [{"content": "x"}]}, "input[0].role: "),
        ({"input": [message("user", "x"), {"type": "shell_call"}]}, 'input[1]: unknown input item type: "shell_call"'),
        ({"input": [{"type": "item_reference", "id": "x"}]}, "input[0]: item_reference is not supported; this server"),
        ({"input": [message("user", {"type": "input_file"})]}, "input[0].content[0]: file inputs are not currently"),
        ({"input": [message("user", {"type": "input_audio"})]}, "input[0].content[0]: unknown content type"),
        ({"input": [message("user", {"type": "input_image", "file_id": "f"})]}, "input[0].content[0].image_url: "),
        (
            {"input": [{"type": "function_call", "name": "f", "arguments": "{"}]},
            "input[0].arguments: invalid tool call",
        ),
        ({"previous_response_id": "resp_1"}, "previous_response_id is not supported; this server keeps no"),
        ({"conversation": {"id": "conv_1"}}, "conversation is not supported"),
        ({"background": True}, "background is not supported"),
        ({"prompt": {"id": "p"}}, "prompt is not supported"),
        ({"tools": [TOOL, {"type": "file_search"}]}, 'tools[1]: the tool type "file_search" is not supported'),
        ({"tools": [{**GROUP, "tools": [{"type": "function"}]}]}, "tools[0].tools[0].name: "),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice requires a call"),
        ({"tools": [TOOL], "tool_choice": {"type": "web_search"}}, "invalid tool_choice"),
        ({"tools": [TOOL], "tool_choice": {"type": "function", "name": "f"}}, 'tool_choice names "f"'),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format: "),
        ({"reasoning": {"effort": "huge"}}, "reasoning.effort must be"),
        ({"max_output_tokens": -2}, "max_output_tokens: "),
        ({"top_logprobs": 21}, "top_logprobs must be"),
    ],
)
def test_bad_input_is_refused_by_name(model, fields, opening):
    response = post(model, **fields)
    error = response.json()["error"]
    assert (response.status_code, error["type"]) == (400, "invalid_request_error")
    assert error["message"][: len(opening)] == opening


def test_a_failure_before_the_first_event_has_its_status(model):
    model.script = [BusyError("why")]
    assert post(model, stream=True).status_code == 503


def test_a_failure_within_a_stream_raises_in_the_client(model):
    model.script = [Text(tool_calls=CALLS[:1]), Text("A"), Error("why")]
    *_, error, failed = checked_stream(model)
    assert (error["type"], error["message"], failed["type"]) == ("error", "why", "response.failed")
    response = failed["response"]
    assert (response["status"], response["error"]["message"], len(response["output"])) == ("failed", "why", 1)
    with pytest.raises(openai.APIError, match="why"):
        list(model.openai.responses.create(**ASKED, stream=True))


def post_packed(model, body):
    return model.http.post("/v1/responses", content=body, headers={"content-encoding": "zstd"})


def test_a_zstd_body_may_have_several_frames_of_unstated_size(model):
    body, pack = json.dumps(ASKED).encode(), zstandard.ZstdCompressor(write_content_size=False).compress
    assert post_packed(model, pack(body[:9]) + pack(body[9:])).status_code == 200
    assert model.request.messages == (Message("user", "Hello"),)


def test_a_zstd_body_is_bounded_as_a_plain_one_is(model, monkeypatch):
    monkeypatch.setenv("OLLAMA_NATIVE_MAX_BODY", "1000")
    body = json.dumps(ASKED).encode()
    statuses = [post_packed(model, zstandard.compress(body.ljust(size))).status_code for size in (1000, 1001, 10**7)]
    assert statuses == [200, 413, 413]


def test_a_damaged_zstd_body_is_refused(model):
    body = zstandard.compress(json.dumps(ASKED).encode())
    assert "not valid zstd" in post_packed(model, body[:4] + b"\xff" * 20).json()["error"]["message"]
    assert post_packed(model, body[:-5]).status_code == 400
