import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ollama_native.errors import Error, InvalidRequestError
from ollama_native.options import LoadOptions
from ollama_native.request import EmbedRequest, Message, ModelSpec, Preset, Question, Request, ToolCall
from ollama_native.server.openai.embeddings import EmbeddingsBody
from ollama_native.server.openai.rerank import RankingBody
from ollama_native.wire.bodies import (
    ChatBody,
    DetokenizeBody,
    EmbedBody,
    GenerateBody,
    OneEmbeddingBody,
    RerankBody,
    TokenizeBody,
)
from ollama_native.wire.json_input import load_json

HELLO = [{"role": "user", "content": "hi"}]


def call(kind, **fields):
    return kind.parse(load_json(json.dumps({"model": "m", **fields}).encode())).call()


def test_every_field_of_generate_reaches_the_request():
    shared = {"prompt": "p", "suffix": "s", "system": "y", "template": "t", "format": {"type": "null"}, "think": "low"}
    flags = {"truncate": False, "shift": False}
    request = call(
        GenerateBody,
        **shared,
        **flags,
        context=[1, 2],
        images=["aGk=", "data:image/png;base64,aG\nk="],
        options={"seed": 1.0, "unknown": 2},
        logprobs=True,
    ).request
    assert request == Request(
        **shared, **flags, context=(1, 2), images=(b"hi", b"hi"), options={"seed": 1}, top_logprobs=0
    )


def test_every_field_of_a_chat_reaches_the_request():
    tool = {"type": "function", "function": {"name": "f", "parameters": {"$defs": {"A": {"default": None}}}}}
    calls = [{"id": "c", "function": {"name": "f", "arguments": {"N": 9007199254740993}}}]
    messages = [
        {"role": "Assistant", "content": None, "thinking": "t", "tool_calls": calls},
        {"role": "tool", "content": "r", "tool_name": "f", "tool_call_id": "c", "images": ["aGk="]},
    ]
    assert call(ChatBody, messages=messages, tools=[tool]).request == Request(
        messages=(
            Message("assistant", thinking="t", tool_calls=(ToolCall("f", {"N": 9007199254740993}, "c"),)),
            Message("tool", "r", images=(b"hi",), tool_name="f", tool_call_id="c"),
        ),
        tools=(tool,),
    )


def test_keys_match_in_any_case_and_extras_are_ignored():
    parsed = GenerateBody.parse(load_json(b' {"Model": "m", "PROMPT": "p", "stream": null, "x": 1} tail')).call()
    assert (parsed.model, parsed.request, parsed.stream) == ("m", Request("p"), True)


def test_a_request_overrides_the_presets_load_options_and_carries_the_preset():
    spec = ModelSpec("m", (), Preset(system="Be brief", options={"num_ctx": 256, "num_batch": 32}))
    parsed = call(GenerateBody, prompt="p", options={"num_ctx": 512})
    assert parsed.load_options(spec) == LoadOptions(num_ctx=512, num_batch=32)
    assert parsed.request_for(spec).preset == spec.preset


@pytest.mark.parametrize(("truncate", "as_loaded"), [(False, True), (True, False)])
def test_a_rendering_that_is_never_cut_needs_no_reload(truncate, as_loaded):
    assert call(GenerateBody, prompt="p", _debug_render_only=True, truncate=truncate).as_loaded == as_loaded
    assert not call(GenerateBody, prompt="p", truncate=truncate).as_loaded


@pytest.mark.parametrize(
    ("logprobs", "top", "expected"), [(None, 0, None), (True, 0, 0), (True, 3, 3), (None, 3, 3), (False, 3, None)]
)
def test_alternatives_imply_logprobs(logprobs, top, expected):
    assert call(GenerateBody, prompt="p", logprobs=logprobs, top_logprobs=top).request.top_logprobs == expected


@pytest.mark.parametrize("key", ["content", "prompt", "text"])
def test_the_text_to_tokenise_has_three_names(key):
    assert call(TokenizeBody, **{key: "a"}, add_special=False).request == Question("tokenize", "a", add_special=False)


def test_the_older_embedding_route_never_cuts():
    assert call(OneEmbeddingBody, prompt="a", truncate=True).request == EmbedRequest(("a",), False, legacy=True)


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        (GenerateBody, {"prompt": 5}, "prompt: input should be a valid string"),
        (GenerateBody, {"prompt": "\ud83e"}, "prompt: text has a lone surrogate"),
        (GenerateBody, {"stream": "false"}, "stream: input should be a valid boolean"),
        (GenerateBody, {"context": [1, -1]}, "context[1]: "),
        (GenerateBody, {"images": ["a!"]}, "images[0]: illegal base64 data"),
        (GenerateBody, {"options": {"stop": ["\udc00"]}}, "options.stop[0]: "),
        (GenerateBody, {"options": {"top_p": float("nan")}}, "options.top_p: NaN"),
        (GenerateBody, {"options": {"top_k": "5"}}, 'option "top_k" must be of type integer'),
        (GenerateBody, {"raw": True, "system": "s"}, "raw mode does not support template, system, or context"),
        (GenerateBody, {"top_logprobs": 21}, "top_logprobs must be between 0 and 20"),
        (GenerateBody, {"think": "x"}, 'invalid think value: "x"'),
        (GenerateBody, {"format": "yaml"}, "invalid format: 'yaml'"),
        (GenerateBody, {"format": json.loads("[" * 200 + "]" * 200)}, "format: nested more than 100 deep"),
        (GenerateBody, {"width": 64}, "width"),
        (ChatBody, {"model": ""}, "model is required"),
        (ChatBody, {"messages": ["hi"]}, "messages[0]: input should be an object"),
        (ChatBody, {"messages": [{"content": ["hi"]}]}, "messages[0].content: "),
        (EmbedBody, {"input": {"a": 1}}, "invalid input type"),
        (EmbedBody, {"input": "a", "dimensions": -1}, "dimensions: "),
        (OneEmbeddingBody, {"prompt": ["a"]}, "prompt: "),
        (TokenizeBody, {}, "content: field required"),
        (DetokenizeBody, {"tokens": [1, "2"]}, "tokens[1]: "),
        (RerankBody, {"documents": ["a"]}, "query: field required"),
        (RerankBody, {"query": "q"}, "documents: field required"),
        (RerankBody, {"query": "q", "documents": ["a", {"image": "b"}]}, "documents[1]: "),
        (RerankBody, {"query": "q", "documents": ["a"], "top_n": -1}, "top_n: "),
        (RankingBody, {"query": "q", "documents": ["a"], "rank_fields": ["title"]}, "rank_fields[0]: "),
        (EmbeddingsBody, {"input": []}, "invalid input"),
        (EmbeddingsBody, {"input": [7592]}, "send text"),
        (EmbeddingsBody, {"input": "a", "encoding_format": "hex"}, "encoding_format: "),
    ],
)
def test_bad_input_is_refused_by_name(kind, fields, message):
    with pytest.raises(InvalidRequestError, match=re.escape(message)):
        call(kind, **{"messages": HELLO, **fields})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b" ", "missing request body"),
        (b'{"model":', "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b"[" * 100_000, "nested|not valid JSON"),
        (b'{"prompt": "\xff"}', "prompt: .* not valid UTF-8"),
    ],
    ids=["empty", "cut", "array", "deep", "bytes"],
)
def test_a_body_that_is_no_json_object_is_refused(body, message):
    with pytest.raises(InvalidRequestError, match=message):
        GenerateBody.parse(load_json(body))


KINDS = [GenerateBody, ChatBody, EmbedBody, EmbeddingsBody, RankingBody, TokenizeBody, DetokenizeBody]
KEYS = st.sampled_from(["role", "content", "type", "function", "name", "stop", "seed", "logit_bias", "num_ctx", "1"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=250, database=None)
@given(st.sampled_from([(kind, name) for kind in KINDS for name in kind.model_fields]), VALUES)
def test_any_value_in_any_field_is_accepted_or_the_clients_fault(place, value):
    kind, name = place
    required = {"messages": HELLO, "prompt": "p", "input": "i", "query": "q", "documents": ["d"], "tokens": [1]}
    try:
        call(kind, **{**required, name: value})
        status = 200
    except Error as error:
        status = error.status_code
    assert status in (200, 400, 404)
