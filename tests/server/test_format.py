"""Structured output through the real server and its worker, asked by the official clients."""

import asyncio
import json
import re

import ollama
import openai
import pytest

from tests.grammar.schemas import ADA, ECHO, Person, record
from tests.models import COUNT, TEXT_MODEL

pytestmark = pytest.mark.usefixtures("text_gguf")

MESSAGES = [{"role": "user", "content": ADA}]
GREEDY = {"temperature": 0, "num_predict": 200}
BROKEN = {"$ref": "#/$defs/Nope"}


def test_ollamas_client_gets_a_record_streamed_or_not(server):
    settings = {"format": Person.model_json_schema(), "options": GREEDY}
    whole = server.ollama.chat(TEXT_MODEL, MESSAGES, **settings)
    parts = list(server.ollama.generate(TEXT_MODEL, ADA, stream=True, **settings))
    assert (whole.done_reason, parts[-1].done_reason) == ("stop", "stop")
    assert "".join(part.response for part in parts) == whole.message.content
    assert Person.model_validate_json(whole.message.content).city == "Lyon"


def test_a_pattern_holds_while_a_free_request_runs(server):
    schema = record(month={"type": "string", "pattern": r"^\d{4}-\d{2}$"})

    async def both():
        client = ollama.AsyncClient(server.url, trust_env=False)
        return await asyncio.gather(
            client.generate(TEXT_MODEL, COUNT, raw=True, options={**GREEDY, "num_predict": 16}),
            client.generate(TEXT_MODEL, "When?", format=schema, options=GREEDY),
        )

    free, held = asyncio.run(both())
    assert free.response == " 13, 14, 15, 16,"
    assert re.fullmatch(r"\d{4}-\d{2}", json.loads(held.response)["month"])


def test_key_order_nulls_and_large_integers_survive_the_trip(server):
    schema = record(Zebra={"const": 2**64 + 1}, apple={"const": None})
    expected = '{"Zebra": 18446744073709551617, "apple": null}'
    assert server.ollama.generate(TEXT_MODEL, "Hi", format=schema).response == expected
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    reply = server.openai.chat.completions.create(model=TEXT_MODEL, messages=MESSAGES, response_format=wanted)
    assert reply.choices[0].message.content == expected


def test_openais_client_parses_a_model_streamed_or_not(server):
    settings = {"model": TEXT_MODEL, "messages": MESSAGES, "response_format": Person, "temperature": 0}
    person = server.openai.chat.completions.parse(**settings).choices[0].message.parsed
    with server.openai.chat.completions.stream(**settings) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == person
    assert person.age == 36


def test_openais_other_formats(server):
    messages = [{"role": "user", "content": ECHO}]

    def answer(kind, limit):
        settings = {"response_format": {"type": kind}, "temperature": 0, "max_tokens": limit}
        return server.openai.chat.completions.create(model=TEXT_MODEL, messages=messages, **settings).choices[0]

    assert json.loads(answer("json_object", 200).message.content)["age"] == 36
    assert answer("json_object", 3).finish_reason == "length"
    free = server.ollama.chat(TEXT_MODEL, messages, options={**GREEDY, "num_predict": 3})
    assert answer("text", 3).message.content == free.message.content


@pytest.mark.parametrize("stream", [False, True])
def test_a_schema_that_does_not_compile_is_a_400_before_any_stream(server, stream):
    for path, body in {"/api/generate": {"prompt": "Hi"}, "/api/chat": {"messages": MESSAGES}}.items():
        response = server.post(path, model=TEXT_MODEL, format=BROKEN, stream=stream, **body)
        assert response.status_code == 400
        assert "#/$defs/Nope" in response.json()["error"]
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": BROKEN}}
    with pytest.raises(openai.BadRequestError, match="Nope"):
        server.openai.chat.completions.create(
            model=TEXT_MODEL, messages=MESSAGES, response_format=wanted, stream=stream
        )
