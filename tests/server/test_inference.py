"""Real models behind the real server, asked by the official clients."""

import json
import math
import re
from concurrent.futures import ThreadPoolExecutor

import ollama
import openai
import pytest

from tests.models import COUNT, EMBEDDING_MODEL, TEXT_MODEL

pytestmark = pytest.mark.usefixtures("text_gguf", "embedding_gguf")

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
METRICS = {
    "total_duration",
    "load_duration",
    "prompt_eval_count",
    "prompt_eval_duration",
    "eval_count",
    "eval_duration",
    "peak_memory",
}


def raw(prompt, **options):
    return {"model": TEXT_MODEL, "prompt": prompt, "raw": True, "options": {"temperature": 0, **options}}


def tokens(server, text, model=TEXT_MODEL, **fields):
    return server.post("/api/tokenize", model=model, content=text, **fields).json()["tokens"]


def complete(server, **fields):
    defaults = {"model": TEXT_MODEL, "messages": QUESTION, "temperature": 0, "max_completion_tokens": 12}
    return server.openai.chat.completions.create(**{**defaults, **fields})


def test_the_stored_models_are_listed(server):
    listed = {model.model.removesuffix(":latest"): model for model in server.ollama.list().models}
    assert listed[TEXT_MODEL].details.quantization_level == "Q8_0"
    owners = {model.id: model.owned_by for model in server.openai.models.list()}
    assert owners[listed[EMBEDDING_MODEL].model] == "sentence-transformers"


def test_a_stream_has_ollamas_shape(server):
    *chunks, last = server.lines("/api/generate", **raw(COUNT, num_predict=8))
    assert "".join(chunk["response"] for chunk in chunks) == " 13, 14,"
    assert all(chunk.keys() == {"model", "created_at", "response", "done"} and not chunk["done"] for chunk in chunks)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z", last["created_at"])
    assert last.keys() - {"prompt_eval_cached_count"} == {*chunks[0], "done_reason", *METRICS}
    assert (last["model"], last["response"], last["done"], last["done_reason"]) == (TEXT_MODEL, "", True, "length")
    assert last["eval_count"] == 8
    assert last["peak_memory"] > 10**7
    assert last["total_duration"] >= last["load_duration"] + last["prompt_eval_duration"] + last["eval_duration"]


def test_every_dialect_gives_the_same_answer_streamed_or_not(server):
    # Whether the model stops after these seven tokens is a near-tie.
    options = {"temperature": 0, "num_predict": 7}
    whole = server.ollama.chat(TEXT_MODEL, QUESTION, options=options).message
    assert (whole.role, "Paris" in whole.content) == ("assistant", True)
    parts = server.ollama.chat(TEXT_MODEL, QUESTION, options=options, stream=True)
    assert "".join(part.message.content for part in parts) == whole.content
    assert server.ollama.generate(TEXT_MODEL, QUESTION[0]["content"], options=options).response == whole.content
    assert complete(server, max_completion_tokens=7).choices[0].message.content == whole.content
    chunks = complete(server, max_completion_tokens=7, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.content


def test_a_reply_returns_its_context(server):
    reply = server.ollama.generate(TEXT_MODEL, "Hello", options={"temperature": 0, "num_predict": 3})
    assert len(reply.context) == reply.prompt_eval_count + reply.eval_count


@pytest.mark.parametrize("limit", range(1, 8))
def test_chunks_hold_whole_characters(server, limit):
    body = raw("🦙" * 6, num_predict=limit)
    text = "".join(chunk["response"] for chunk in server.lines("/api/generate", **body))
    assert "\ufffd" not in text
    assert text == server.post("/api/generate", **body, stream=False).json()["response"]


@pytest.mark.parametrize(("stop", "text", "reason"), [("14, 15", " 13, ", "stop"), ("14, x", " 13, 14,", "length")])
def test_a_stop_string_is_withheld_until_it_is_decided(server, stop, text, reason):
    limit = 8 if reason == "length" else 32
    chunks = list(server.ollama.generate(**raw(COUNT, stop=[stop], num_predict=limit), stream=True))
    assert ("".join(chunk.response for chunk in chunks), chunks[-1].done_reason) == (text, reason)


def test_logprobs_are_the_same_streamed_or_not(server):
    body = {**raw(COUNT, num_predict=4), "logprobs": True, "top_logprobs": 2}
    whole = server.post("/api/generate", **body, stream=False).json()["logprobs"]
    streamed = [entry for chunk in server.lines("/api/generate", **body) for entry in chunk.get("logprobs", [])]
    assert [entry["token"] for entry in streamed] == [entry["token"] for entry in whole] == [" ", "1", "3", ","]
    for entry in whole:
        best, second = entry.pop("top_logprobs")
        assert best == entry
        assert bytes(entry["bytes"]).decode() == entry["token"]
        assert second["logprob"] < entry["logprob"] <= 0


def test_an_openai_stream_has_one_role_one_finish_and_usage(server):
    response = server.post(
        "/v1/chat/completions",
        model=TEXT_MODEL,
        messages=QUESTION,
        temperature=0,
        max_tokens=3,
        logprobs=True,
        stream=True,
        stream_options={"include_usage": True},
    )
    assert response.headers["content-type"] == "text/event-stream"
    *events, done, nothing = response.text.split("\n\n")
    assert (done, nothing) == ("data: [DONE]", "")
    *texts, finish, usage = [json.loads(event.removeprefix("data: ")) for event in events]
    assert [text["choices"][0]["delta"].get("role") for text in texts] == ["assistant", None, None]
    assert texts[0]["choices"][0]["logprobs"]["content"][0]["top_logprobs"] == []
    assert finish["choices"] == [{"index": 0, "delta": {}, "finish_reason": "length"}]
    assert (usage["choices"], usage["usage"]["completion_tokens"], usage["id"]) == ([], 3, finish["id"])


def test_runaway_repetition_is_named_in_each_dialect(server):
    context = server.ollama.generate(TEXT_MODEL, "Hello", options={"num_predict": 1, "temperature": 0}).context
    bias = {str(context[-1]): 100}
    assert server.ollama.generate(**raw(COUNT, logit_bias=bias)).done_reason == "repetition"
    reply = complete(server, logit_bias=bias, max_completion_tokens=2000)
    assert reply.choices[0].finish_reason == "length"
    assert reply.usage.completion_tokens < 2000


def test_a_cached_prompt_is_reported(server):
    complete(server)
    usage = complete(server).usage
    assert 0 < usage.prompt_tokens_details.cached_tokens <= usage.prompt_tokens
    reply = server.post("/api/chat", model=TEXT_MODEL, messages=QUESTION, stream=False, options={"num_predict": 1})
    assert reply.json()["prompt_eval_cached_count"] == usage.prompt_tokens_details.cached_tokens


def test_a_cut_prompt_is_reported_or_refused(start_server):
    server = start_server(OLLAMA_CONTEXT_LENGTH="128")
    long = {"messages": [{"role": "user", "content": COUNT * 8}]}
    cut = server.lines("/api/chat", model=TEXT_MODEL, **long, options={"num_predict": 1})[-1]["prompt_truncated_count"]
    assert cut > 0
    *_, last = complete(server, **long, stream=True)
    for usage in (complete(server, **long).usage, last.usage):
        assert usage.prompt_tokens_details.truncated_tokens == cut
    assert server.post("/api/chat", model=TEXT_MODEL, **long, truncate=False).status_code == 400


def test_one_long_prompt_is_cut_by_as_much_as_the_reply_says(server):
    body = raw(COUNT * 9, num_ctx=128, num_predict=1)
    refused = server.post("/api/generate", **body, truncate=False)
    assert (refused.status_code, "exceeds the context length" in refused.json()["error"]) == (400, True)
    last = server.lines("/api/generate", **body)[-1]
    assert last["prompt_eval_count"] <= 128
    assert last["prompt_eval_count"] + last["prompt_truncated_count"] == len(tokens(server, body["prompt"]))


def test_a_long_history_loses_its_oldest_whole_turns(server):
    turns = [{"role": ("user", "assistant")[i % 2], "content": f"Turn {i} says {COUNT[:12]} ok."} for i in range(11)]
    system = {"role": "system", "content": "Be brief."}
    body = {"model": TEXT_MODEL, "messages": [system, *turns], "options": {"num_ctx": 128, "num_predict": 1}}

    def rendered(**fields):
        return server.post("/api/chat", **body, **fields, _debug_render_only=True).json()["_debug_info"]

    cut, whole = (rendered(truncate=truncate)["rendered_template"] for truncate in (True, False))
    kept = [turn["content"] in cut for turn in turns]
    assert (system["content"] in cut, kept[0], kept[-1], kept) == (True, False, True, sorted(kept))
    last = server.lines("/api/chat", **body)[-1]
    assert last["prompt_eval_count"] == len(tokens(server, cut))
    assert last["prompt_eval_count"] + last["prompt_truncated_count"] == len(tokens(server, whole))


def test_tokens_lead_back_to_their_text_without_a_reload(server):
    server.ollama.generate(TEXT_MODEL, options={"num_ctx": 128})
    workers = server.workers()
    text = "Grüße, 🦙\u2028<|im_end|>"
    reply = server.post("/api/detokenize", model=TEXT_MODEL, tokens=tokens(server, text))
    assert (reply.json(), server.workers()) == ({"model": TEXT_MODEL, "content": text}, workers)
    refused = server.post("/api/detokenize", model=TEXT_MODEL, tokens=[10**6])
    assert (refused.status_code, "token" in refused.json()["error"]) == (400, True)


def test_special_tokens_are_added_unless_that_is_turned_off(server):
    assert tokens(server, "hello world", model=EMBEDDING_MODEL) == [101, 7592, 2088, 102]
    assert tokens(server, "hello world", model=EMBEDDING_MODEL, add_special=False) == [7592, 2088]


def test_concurrent_requests_each_get_their_own_answer(server):
    def count_on(start):
        prompt = " ".join(f"{number}," for number in range(start, start + 10))
        return "".join(part.response for part in server.ollama.generate(**raw(prompt, num_predict=4), stream=True))

    with ThreadPoolExecutor(32) as threads:
        assert list(threads.map(count_on, range(11, 43))) == [f" {start + 10}," for start in range(11, 43)]


def test_empty_input_and_dimensions(server):
    assert [server.ollama.embed(EMBEDDING_MODEL, empty).embeddings for empty in ("", [])] == [[], []]
    for dimensions, size in [(None, 384), (64, 64)]:
        vectors = server.ollama.embed(EMBEDDING_MODEL, ["a", "", "b"], dimensions=dimensions).embeddings
        assert [(len(vector), math.hypot(*vector)) for vector in vectors] == [(size, pytest.approx(1, abs=1e-5))] * 3


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_openai_embeddings_are_the_native_ones(server, encoding):
    native = server.ollama.embed(EMBEDDING_MODEL, ["the pump", "a valve"])
    reply = server.openai.embeddings.create(model=EMBEDDING_MODEL, input=["the pump", "a valve"], **encoding)
    assert [(item.index, item.embedding) for item in reply.data] == list(enumerate(native.embeddings))
    assert reply.usage.prompt_tokens == native.prompt_eval_count


def test_the_older_route_gives_one_vector(server):
    (vector,) = server.ollama.embed(EMBEDDING_MODEL, "the pump").embeddings
    assert [server.ollama.embeddings(EMBEDDING_MODEL, text).embedding for text in ("the pump", "")] == [vector, []]


def test_a_text_too_long_to_embed_is_reported_or_refused(server):
    body = {"model": EMBEDDING_MODEL, "input": "pump " * 600}
    reply = server.post("/api/embed", **body).json()
    assert (reply["prompt_eval_count"] + reply["prompt_truncated_count"], reply["peak_memory"] > 0) == (602, True)
    usage = server.post("/v1/embeddings", **body).json()["usage"]
    assert usage["prompt_tokens_details"] == {"truncated_tokens": reply["prompt_truncated_count"]}
    assert server.post("/api/embed", **body, truncate=False).status_code == 400
    assert server.post("/api/embeddings", model=EMBEDDING_MODEL, prompt=body["input"]).status_code == 400


def test_what_a_model_cannot_do_is_refused_before_the_stream_starts(server):
    with pytest.raises(ollama.ResponseError) as refusal:
        server.ollama.embed(TEXT_MODEL, "hi")
    assert refusal.value.status_code == 501
    with pytest.raises(openai.BadRequestError):
        complete(server, model=EMBEDDING_MODEL, stream=True)
    assert server.post("/api/chat", model=TEXT_MODEL, messages=QUESTION, think=True).status_code == 400
