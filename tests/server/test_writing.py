"""Large replies, which are made and written piece by piece."""

import json

import pytest

import ollama_native
from ollama_native.server.writing import CHUNK_BYTES, chunks, encode, holds_much
from ollama_native.wire.lists import FEW_ITEMS, listed
from tests.models import COUNT, EMBEDDING_MODEL, TEXT_MODEL


def entry(number):
    return {"token": f"<{number}\u2028", "bytes": [number] * 20}


@pytest.mark.parametrize("count", [0, 1, FEW_ITEMS, FEW_ITEMS + 1, 2 * FEW_ITEMS, 5000])
def test_the_pieces_make_the_same_json(count):
    def reply(entries):
        return {"a": {}, "choices": [{"logprobs": {"content": entries}}, {}], "context": list(range(count)), "z": []}

    lazy, whole = reply(listed(entry, range(count))), reply(list(map(entry, range(count))))
    assert b"".join(chunks(lazy)) == encode(lazy) == encode(whole) == b"".join(chunks(whole))
    assert json.loads(encode(lazy)) == whole
    assert holds_much(lazy) == (count > FEW_ITEMS)


def test_no_more_is_made_than_the_next_chunk_needs():
    made = []
    reply = {"data": listed(lambda number: made.append(number) or "a" * 1000, range(10_000))}
    assert len(next(chunks(reply))) < CHUNK_BYTES + 1003 * FEW_ITEMS
    assert len(made) < CHUNK_BYTES / 1000 + FEW_ITEMS


@pytest.mark.usefixtures("embedding_gguf")
def test_many_vectors_arrive_whole_in_each_dialect(server):
    texts = [str(number) for number in range(100)]
    reply = server.post("/api/embed", model=EMBEDDING_MODEL, input=texts)
    assert reply.headers["transfer-encoding"] == "chunked"
    data = server.openai.embeddings.create(model=EMBEDDING_MODEL, input=texts).data
    assert [each.index for each in data] == list(range(100))
    assert [each.embedding for each in data] == [pytest.approx(row, abs=1e-3) for row in reply.json()["embeddings"]]
    assert ollama_native.embed(EMBEDDING_MODEL, texts).embeddings[-1] == pytest.approx(data[-1].embedding, abs=1e-3)


@pytest.mark.usefixtures("text_gguf")
def test_many_log_probabilities_arrive_whole_in_each_dialect(server):
    count, asked = FEW_ITEMS + 2, {"model": TEXT_MODEL, "temperature": 0}
    options = {"num_predict": count, "temperature": 0}
    assert len(server.ollama.generate(TEXT_MODEL, COUNT, raw=True, logprobs=True, options=options).logprobs) == count
    story = "Tell me a long story."
    (choice,) = server.post("/v1/completions", **asked, prompt=story, max_tokens=count, logprobs=2).json()["choices"]
    assert [len(each) for each in choice["logprobs"].values()] == [count] * 4
    tokens = choice["logprobs"]["tokens"]
    messages = [{"role": "user", "content": story}]
    chat = server.openai.chat.completions.create(**asked, messages=messages, max_tokens=count, logprobs=True)
    assert [each.token for each in chat.choices[0].logprobs.content] == tokens
    include = ["message.output_text.logprobs"]
    *_, last = server.openai.responses.create(
        **asked, input=story, max_output_tokens=count, include=include, stream=True
    )
    assert [each.token for each in last.response.output[0].content[0].logprobs] == tokens
