"""Holds our names, signatures, types and requests to those of the installed `ollama` package."""

import inspect
import json
import types
import typing
from pathlib import Path
from unittest import mock

import httpx
import ollama
import pytest
from ollama._client import _parse_host
from pydantic import BaseModel

import ollama_native
from ollama_native.client import functions, overloads
from ollama_native.client.address import base_url

METHODS = [name for name in dir(ollama.Client) if not name.startswith("_")]
FUNCTIONS = [name for name, value in vars(ollama).items() if inspect.ismethod(value)]
TYPES = [name for name in ollama.__all__ if hasattr(getattr(ollama, name), "model_fields")]
ADDED_FIELDS = {"peak_memory", "prompt_eval_cached_count", "prompt_truncated_count", "warnings"}
ADDED_FIELDS |= {"id", "index", "tool_call_id", "strict"}
ADDED_KEYWORDS = {"tool_choice", "parallel_tool_calls"}

DETAILS = {"format": "gguf", "family": "llama", "families": ["llama"], "parameter_size": "1B"}
STORED = {"name": "m", "model": "m", "size": 5, "digest": "ab", "details": DETAILS}
MOMENT = "2025-01-02T03:04:05.123456789+01:00"
LOGPROB = {"token": "a", "logprob": -1, "bytes": [97]}
CALL = {"id": "call_1", "function": {"index": 0, "name": "f", "arguments": {"x": 2**70}}}
SAMPLES = {
    "ChatResponse": {"model": "m", "done": False, "message": {"role": "assistant", "tool_calls": [CALL]}},
    "GenerateResponse": {"response": "", "context": [1], "logprobs": [{**LOGPROB, "top_logprobs": [LOGPROB]}]},
    "EmbedResponse": {"embeddings": [[0, 1.5]], "prompt_eval_count": 2},
    "EmbeddingsResponse": {"embedding": [0.5]},
    "ListResponse": {"models": [{**STORED, "modified_at": MOMENT}]},
    "ProcessResponse": {"models": [{**STORED, "expires_at": MOMENT, "size_vram": 0}]},
    "ShowResponse": {"model_info": {"a": None}, "details": DETAILS, "modified_at": MOMENT, "tensors": []},
    "ProgressResponse": {"status": "pulling", "total": 3},
    "Message": {"role": "user", "content": None, "images": [{"value": b"hi"}]},
    "Options": {"seed": 0, "stop": ["a"]},
    "Tool": {"function": {"name": "f", "parameters": {"$defs": {}, "properties": {"x": {"type": ["string"]}}}}},
}


def parameters(function):
    every = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, p.default) for p in every if p.name not in ADDED_KEYWORDS or p.kind != p.KEYWORD_ONLY]


def test_every_name_is_here():
    assert {*ollama.__all__, *FUNCTIONS} <= set(dir(ollama_native))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_takes_the_same_arguments(name):
    assert parameters(getattr(ollama_native, name)) == parameters(getattr(ollama, name))


@pytest.mark.parametrize("kind", ["Client", "AsyncClient"])
@pytest.mark.parametrize("name", ["__init__", *METHODS])
def test_a_method_takes_the_same_arguments(kind, name):
    ours, theirs = (getattr(getattr(package, kind), name) for package in (ollama_native, ollama))
    assert parameters(ours) == parameters(theirs)
    assert inspect.iscoroutinefunction(ours) == inspect.iscoroutinefunction(theirs)


def test_both_clients_and_the_package_have_every_function():
    described = {name for name, value in vars(functions).items() if inspect.getmodule(value) is functions}
    for holder in (ollama_native, ollama_native.Client, ollama_native.AsyncClient):
        assert {name for name in described if name.islower() and name[0] != "_"} <= set(dir(holder))


@pytest.mark.parametrize(("name", "keywords"), [("chat", "_ChatKeywords"), ("generate", "_GenerateKeywords")])
def test_type_checkers_know_every_keyword(name, keywords):
    signature = inspect.signature(getattr(functions, name))
    expected = {p.name: p.annotation for p in signature.parameters.values() if p.kind == p.KEYWORD_ONLY}
    assert {**getattr(overloads, keywords).__annotations__, "stream": bool} == expected


def test_a_client_can_be_mocked():
    client = mock.create_autospec(ollama_native.AsyncClient, instance=True)
    assert isinstance(client.chat, mock.AsyncMock)
    with pytest.raises(TypeError):
        mock.create_autospec(ollama_native.Client, instance=True).chat(prompt="hi")


def shape(annotation):
    """A type as plain data, with the fields of each model in it."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return shape(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return typing.Any if typing.Any in arguments else [shape(argument) for argument in arguments]
    if origin:
        return origin, [shape(argument) for argument in arguments]
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields.items()
        return {
            name: (shape(field.annotation), field.alias, None if field.is_required() else field.default)
            for name, field in fields
            if name not in ADDED_FIELDS
        }
    return annotation


@pytest.mark.parametrize("name", TYPES)
def test_a_type_has_the_same_fields(name):
    assert shape(getattr(ollama_native, name)) == shape(getattr(ollama, name))


def assert_reads_alike(ours, theirs):
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_reads_alike(*pair)
    elif isinstance(theirs, dict):
        assert_reads_alike([[*item] for item in ours.items()], [[*item] for item in theirs.items()])
    elif isinstance(theirs, ollama.Image):
        assert ours.value == theirs.value
    elif isinstance(theirs, BaseModel):
        for key in [*type(theirs).model_fields, "nothing"]:
            assert (key in ours) == (key in theirs)
            assert_reads_alike(ours.get(key, "default"), theirs.get(key, "default"))
            if key in theirs:
                assert ours[key] is getattr(ours, key)
            else:
                with pytest.raises(KeyError):
                    ours[key]
    else:
        assert (ours, type(ours)) == (theirs, type(theirs))


def without_additions(value):
    if isinstance(value, dict):
        return {key: without_additions(item) for key, item in value.items() if key not in ADDED_FIELDS}
    return [without_additions(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", SAMPLES)
def test_a_value_reads_the_same(name):
    ours, theirs = (getattr(package, name)(**SAMPLES[name]) for package in (ollama_native, ollama))
    assert_reads_alike(ours, theirs)
    assert without_additions(ours.model_dump()) == theirs.model_dump()
    dumps = [json.loads(value.model_dump_json(exclude_none=True)) for value in (ours, theirs)]
    assert without_additions(dumps[0]) == dumps[1]


@pytest.mark.parametrize("text", ["plain", '{"error": "inner"}', '{"other": 1}', ""])
def test_an_error_reads_the_same(text):
    ours, theirs = (package.ResponseError(text, 404) for package in (ollama_native, ollama))
    assert (ours.error, ours.status_code, str(ours)) == (theirs.error, theirs.status_code, str(theirs))
    ours, theirs = (package.RequestError(text) for package in (ollama_native, ollama))
    assert (ours.error, str(ours)) == (theirs.error, str(theirs))


@pytest.mark.parametrize("scheme", ["", "http://", "https://"])
@pytest.mark.parametrize("name", ["1.2.3.4", "Example.test", "[::1]", "me:secret@example.test", ":5"])
def test_a_host_means_the_same(scheme, name):
    for ending in ["", "/", "/a/b/", *([] if name == ":5" else [":8", ":8/a"])]:
        assert base_url(scheme + name + ending) == _parse_host(scheme + name + ending)


def weather(city: str, days: int, unit: "str | None", hint):
    """Look up the weather.

    It may be wrong.

    Args:
        city (str): Where, such as
            Paris or Rome.
        days: How far ahead.
        unit: C or F.

    Returns:
        str: A forecast.
    """


def plain_requests(package):
    image = package.Image(value=Path(__file__))
    call = package.Message.ToolCall(function={"name": "f", "arguments": {"x": None}})
    messages = [
        {"role": "user", "content": "é", "images": [b"hi", "aGk=", __file__, image]},
        package.Message(role="assistant", tool_calls=[call]),
        package.Message(role="user", images=[image]),
    ]
    tools = [weather, package.Tool(**SAMPLES["Tool"]), SAMPLES["Tool"]]
    question = package.SystemOneNoulQuestion(instructions="Is it?")
    return {
        "chat": {"model": "m", "messages": messages, "tools": tools, "think": "low", "format": {"const": None}},
        "generate": {"model": "m", "prompt": "", "images": [image], "options": package.Options(seed=0), "raw": False},
        "embed": {"model": "m", "input": ("a", "b"), "truncate": False, "keep_alive": 1.5},
        "embeddings": {"model": "m", "prompt": "a", "keep_alive": "1h"},
        "pull": {"model": "m"},
        "push": {"model": "m", "insecure": True},
        "create": {"model": "m", "from_": "n", "license": ["a"], "parameters": package.Options(stop=["x"])},
        "list": {},
        "ps": {},
        "show": {"model": "m"},
        "copy": {"source": "m", "destination": "n"},
        "delete": {"model": "m"},
        "systemone": {"model": "m", "state": {"a": 1}, "questions": {"q": question}},
    }


@pytest.mark.parametrize("name", plain_requests(ollama))
def test_a_server_hears_the_same_request(name, connect):
    heard = []

    def answer(request):
        heard.append((request.method, request.url, json.loads(request.content or "null")))
        usage = {"input_tokens": 1, "output_tokens": 1}
        reply = {"message": {"role": "assistant"}, "models": [], "model_info": {}, "answers": {}, "usage": usage}
        return httpx.Response(200, json={**reply, "model": "m", "embeddings": [], "embedding": []})

    replies = [
        getattr(make("mock.test/ollama", transport=httpx.MockTransport(answer)), name)(**plain_requests(package)[name])
        for package, make in ((ollama_native, connect), (ollama, ollama.Client))
    ]
    assert heard[0] == heard[1]
    assert type(replies[0]).__name__ == type(replies[1]).__name__
    assert_reads_alike(*replies)
