"""What holds for every client, wherever its requests run."""

import hashlib
import math
import pickle
from datetime import datetime, timedelta, timezone

import ollama
import pytest

import ollama_native
from tests.models import COUNT, EMBEDDING_MODEL, RERANK_MODEL, TEXT_MODEL
from tests.processes import wait_until
from tests.store.mock_registry import MockRegistry, running

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
GREEDY = {"temperature": 0, "num_predict": 8}


def count_on(client, stream=False, keep_alive=None, **options):
    options = {**GREEDY, **options}
    return client.generate(TEXT_MODEL, COUNT, raw=True, stream=stream, keep_alive=keep_alive, options=options)


def names(listing):
    return [model.model.removesuffix(":latest") for model in listing.models]


def test_a_stream_joins_to_the_whole_reply(client):
    *parts, last = count_on(client, stream=True)
    assert "".join(part.response for part in parts) == count_on(client).response == " 13, 14,"
    assert not any(part.done for part in parts)
    assert (last.done, last.done_reason, last.eval_count) == (True, "length", 8)
    assert last.peak_memory > 0


def test_a_conversation_takes_either_packages_objects_as_they_were_at_the_call(client):
    messages = [ollama.Message(**QUESTION[0])]
    reply = client.chat(TEXT_MODEL, messages, options=ollama.Options(**GREEDY), logprobs=True, top_logprobs=2)
    assert "Paris" in reply["message"]["content"]
    assert [len(entry.top_logprobs) for entry in reply.logprobs] == [2] * len(reply.logprobs) != []
    messages += [reply.message, {"role": "user", "content": "What is the capital of Italy?"}]
    parts = client.chat(TEXT_MODEL, messages, options=ollama_native.Options(**GREEDY), stream=True)
    messages.clear()
    parts = list(parts)
    assert "Rome" in "".join(part.message.content for part in parts)
    assert parts[-1].prompt_eval_cached_count > 0


def test_tokens_make_the_round_trip(client):
    tokens = client.tokenize(TEXT_MODEL, "Grüße, 🦙").tokens
    assert client.detokenize(TEXT_MODEL, tokens).content == "Grüße, 🦙"
    wrapped, bare = (client.tokenize(EMBEDDING_MODEL, "hi", add_special=special).tokens for special in (None, False))
    assert wrapped[1:-1] == bare != []


def test_embeddings_are_lists_of_unit_vectors(client):
    reply = client.embed(EMBEDDING_MODEL, ("a", "b"), dimensions=64)
    assert [(type(v), len(v), math.hypot(*v)) for v in reply["embeddings"]] == [(list, 64, pytest.approx(1))] * 2
    assert client.embed(EMBEDDING_MODEL, "").embeddings == []
    assert client.embed(EMBEDDING_MODEL, "a " * 600).prompt_truncated_count > 0
    assert client.embeddings(EMBEDDING_MODEL, "a").embedding == pytest.approx(
        client.embed(EMBEDDING_MODEL, "a").embeddings[0], abs=1e-3
    )


def test_reranking_puts_the_answer_first(client):
    documents = ["Bread is baked.", "Paris is the capital of France.", "Rain falls."]
    best, second = client.rerank(RERANK_MODEL, "capital of France", documents, top_n=2, return_documents=True).results
    assert (best.index, best.document) == (1, documents[1])
    assert best.relevance_score > 0 > second.relevance_score


def test_an_empty_request_loads_or_unloads(client):
    assert [part.done_reason for part in client.chat(TEXT_MODEL, stream=True, keep_alive="1h")] == ["load"]
    loaded = client.ps().models[0]
    assert (loaded.model, loaded.context_length) == (f"{TEXT_MODEL}:latest", 4096)
    assert timedelta(minutes=58) < loaded.expires_at - datetime.now(timezone.utc) <= timedelta(hours=1)
    assert client.generate(TEXT_MODEL, keep_alive=0).done_reason == "unload"
    wait_until(lambda: TEXT_MODEL not in names(client.ps()))


def test_closing_a_stream_ends_its_request(client):
    stream = count_on(client, stream=True, keep_alive=0, num_predict=40000)
    assert next(stream).response == " "
    assert TEXT_MODEL in names(client.ps())
    stream.close()
    wait_until(lambda: TEXT_MODEL not in names(client.ps()))


def test_a_model_is_created_shown_copied_and_deleted(client):
    steps = client.create("brief", from_=TEXT_MODEL, system="Be brief.", parameters={"seed": 7}, stream=True)
    assert [step.status for step in steps][-2:] == ["writing manifest", "success"]
    assert client.copy("brief", "twin").status == "success"
    assert {"brief", "twin"} <= set(names(client.list()))
    shown = client.show("twin")
    assert ("Be brief." in shown.modelfile, shown.parameters.split()[-2:]) == (True, ["seed", "7"])
    assert (shown.details.family, shown.modelinfo["general.architecture"]) == ("llama", "llama")
    assert [client.delete(name).status for name in ("brief", "twin")] == ["success"] * 2
    assert not {"brief", "twin"} & set(names(client.list()))


def test_a_model_is_created_from_a_blob(client, embedding_gguf):
    digest = client.create_blob(embedding_gguf)
    assert client.create("uploaded", files={"model.gguf": digest}).status == "success"
    assert client.show("uploaded").capabilities == ["embedding"]
    client.delete("uploaded")


def test_a_blob_arrives_whole(client, store, tmp_path):
    data = str(tmp_path).encode() * 2**16
    (tmp_path / "file").write_bytes(data)
    digest = hashlib.sha256(data).hexdigest()
    assert client.create_blob(str(tmp_path / "file")) == f"sha256:{digest}"
    assert (store / "blobs" / f"sha256-{digest}").read_bytes() == data
    with pytest.raises(FileNotFoundError):
        client.create_blob(tmp_path / "nothing")


def test_a_model_is_pulled_and_pushed(client):
    with running(MockRegistry()) as registry:
        manifest = registry.add("me/tiny:latest", license=registry.url.encode())
        old, new = f"{registry.host}/me/tiny", f"{registry.host}/me/other"
        steps = list(client.pull(old, insecure=True, stream=True))
        assert (steps[0].status, steps[-1].status) == ("pulling manifest", "success")
        assert any(step.completed == step.total == len(registry.url) for step in steps)
        client.copy(old, new)
        assert client.push(new, insecure=True).status == "success"
        assert registry.manifests["me/other:latest"] == manifest


@pytest.mark.parametrize(
    ("call", "status", "reason"),
    [
        (lambda client: client.chat("nope", QUESTION), 404, "model 'nope' not found"),
        (lambda client: client.generate(prompt="hi"), 404, "model '' not found"),
        (lambda client: client.show("nope"), 404, "model 'nope' not found"),
        (lambda client: client.delete("nope"), 404, "not found"),
        (lambda client: client.create("new"), 400, "neither 'from' or 'files'"),
        (lambda client: count_on(client, temperature=-1), 400, "temperature"),
        (lambda client: client.chat(TEXT_MODEL, "hi"), 400, "messages"),
        (lambda client: client.embed(EMBEDDING_MODEL, [1]), 400, "send text"),
        (lambda client: client.generate(TEXT_MODEL, "hi", images=["nowhere.png"]), 400, "nowhere.png"),
        (lambda client: client.generate(TEXT_MODEL, "\ud800"), 400, "surrogate"),
        (lambda client: client.chat("big:cloud", QUESTION), 403, "ollama.com"),
        (lambda client: client.web_search("llamas"), 403, "web search"),
        (lambda client: client.web_fetch("llamas"), 403, "web fetch"),
    ],
)
def test_a_failure_is_a_response_error(client, call, status, reason):
    with pytest.raises(ollama_native.ResponseError) as raised:
        call(client)
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.status_code == status
    assert reason in error.error


def test_a_stream_raises_when_it_is_read(client):
    stream = client.chat(EMBEDDING_MODEL, QUESTION, stream=True)
    with pytest.raises(ollama_native.ResponseError, match=r"does not support chat.*status code: 400"):
        next(stream)
