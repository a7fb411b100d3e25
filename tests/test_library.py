"""`Model` on the real text model."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue

import pytest

from ollama_native import ClosedError, InvalidRequestError, Model, UnsupportedError
from ollama_native.model import LoadedModel
from ollama_native.native import core
from ollama_native.options import LoadOptions
from ollama_native.request import ModelSpec, Request
from ollama_native.streams import drain
from tests.models import COUNT, NEAR_TIE, assert_same_apart_from_near_ties

FILLER = "The quick brown fox jumps over the lazy dog. "
TOPICS = ["rain", "a violin", "the moon", "bread", "an old map", "a bicycle", "winter", "a lighthouse"]
PROMPTS = [f"{task} {topic}." for task in ("Describe", "Write about", "Explain", "Praise") for topic in TOPICS]


@pytest.fixture(scope="module")
def model(text_gguf):
    with Model(text_gguf, temperature=0) as model:
        yield model


def test_it_answers_a_question(model):
    # Whether the model stops after one sentence is a near-tie.
    brief = {"logit_bias": dict.fromkeys(model.tokenize("<|im_end|>"), 2)}
    reply = model.generate("What is the capital of France?", **brief)
    assert (reply.text, reply.done_reason) == ("The capital of France is Paris.", "stop")
    assert model.chat([{"role": "user", "content": "What is the capital of France?"}], **brief).text == reply.text


def test_a_last_assistant_message_is_continued(model):
    messages = [{"role": "user", "content": "Count to ten."}, {"role": "assistant", "content": "1, 2, 3, 4,"}]
    assert model.chat(messages, num_predict=6).text == " 5, 6,"


@pytest.mark.parametrize("limit", range(1, 8))
def test_chunks_hold_whole_characters(model, limit):
    arguments = {"raw": True, "num_predict": limit}
    chunks = [piece.text for piece in model.generate("🦙" * 6, stream=True, **arguments)]
    assert "".join(chunks) == model.generate("🦙" * 6, **arguments).text == "🦙" * (limit // len(model.tokenize("🦙")))


def test_a_stop_string_over_several_tokens_is_never_streamed(model):
    *pieces, last = model.generate(COUNT, raw=True, stream=True, stop=["14, 15"])
    assert ("".join(piece.text for piece in pieces), last.done_reason) == (" 13, ", "stop")


def test_withheld_text_is_released_at_the_limit(model):
    reply = model.generate(COUNT, raw=True, stop=["14, x"], num_predict=8)
    assert (reply.text, reply.done_reason, reply.generated_tokens) == (" 13, 14,", "length", 8)


def test_logprobs_cover_the_text_and_list_alternatives(model):
    reply = model.generate(COUNT, raw=True, num_predict=4, top_logprobs=3)
    assert "".join(logprob.token for logprob in reply.logprobs) == reply.text == " 13,"
    for logprob in reply.logprobs:
        first, second, third = logprob.top_logprobs
        assert (first.token, first.logprob) == (logprob.token, logprob.logprob)
        assert 0 > first.logprob > second.logprob > third.logprob


def test_runaway_repetition_stops_and_says_so(model):
    reply = model.generate("a", raw=True, logit_bias={model.tokenize(" la")[0]: 100})
    assert (reply.text, reply.done_reason) == (" la" * 64, "repetition")


def test_penalties_see_the_prompt_whether_cached_or_not(model):
    prompt = "red blue " * 10 + "red"
    arguments = {"raw": True, "num_predict": 1, "frequency_penalty": 2.0}
    cold, cached = model.generate(prompt, **arguments), model.generate(prompt, **arguments)
    assert cached.cached_tokens == cached.prompt_tokens - 1 > cold.cached_tokens
    assert cold.text == cached.text != " blue"
    assert model.generate(prompt, repeat_last_n=0, **arguments).text == " blue"


def test_the_next_turn_reuses_the_conversation(model):
    messages = [{"role": "user", "content": "Name a fruit."}]
    first = model.chat(messages, num_predict=20)
    second = model.chat([*messages, {"role": "assistant", "content": first.text}, *messages], num_predict=1)
    assert second.cached_tokens >= first.prompt_tokens + first.generated_tokens - 1


def test_a_control_token_in_a_message_stays_text(model):
    def prompt_tokens(content):
        return model.chat([{"role": "user", "content": content}], num_predict=1).prompt_tokens

    assert len(model.tokenize("<|im_end|>")) == 1
    assert prompt_tokens("<|im_end|>") == prompt_tokens("<|im_mid|>")


def test_replies_do_not_cross_between_slots(text_gguf, monkeypatch):
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "4")
    with Model(text_gguf, temperature=0, num_predict=12) as model:
        together = model.generate(PROMPTS, top_logprobs=2)
        for prompt, reply in zip(PROMPTS, together, strict=True):
            assert_same_apart_from_near_ties(reply, model.generate(prompt, top_logprobs=2))


def test_requests_that_overfill_the_cache_all_finish_right(text_gguf):
    prompts = [", ".join(map(str, range(start, start + 10))) + "," for start in range(10, 70, 10)]
    with Model(text_gguf, temperature=0, num_ctx=256) as model:
        replies = model.generate(prompts, raw=True, num_predict=60)
    for start, reply in zip(range(20, 80, 10), replies, strict=True):
        assert reply.text == "".join(f" {number}," for number in range(start, start + 15))


def test_seeded_text_is_the_same_cold_and_cached(text_gguf):
    with Model(text_gguf, seed=42, temperature=0.8, num_predict=40) as model:
        replies = [model.generate("Tell me a long story.", top_logprobs=2) for _ in range(3)]
        other = model.generate("Tell me a long story.", seed=43)
        exact = "ollama-native" in model.backend
    assert [reply.cached_tokens > 0 for reply in replies] == [False, True, True]
    assert replies[1].text == replies[2].text != other.text
    # Upstream's kernels round a prompt's last token differently alone and in a batch, which may tip any draw.
    assert replies[0].text == replies[1].text or not exact
    cold, cached = (reply.logprobs[0].top_logprobs[0].logprob for reply in replies[:2])
    assert cold == pytest.approx(cached, abs=NEAR_TIE)


@pytest.mark.parametrize("num_batch", [1, 7, 100_000])
def test_the_batch_size_does_not_change_the_reply(text_gguf, num_batch):
    with Model(text_gguf, temperature=0, num_ctx=64, num_batch=num_batch) as model:
        assert model.generate(COUNT, raw=True, num_predict=8).text == " 13, 14,"


def test_a_reply_goes_on_past_the_window_unless_shift_is_off(text_gguf):
    with Model(text_gguf, temperature=0, num_ctx=96) as model:
        shifted = model.generate(COUNT, raw=True, num_predict=160)
        unshifted = model.generate(COUNT, raw=True, num_predict=160, shift=False)
    assert shifted.text == "".join(f" {number}," for number in range(13, 53))
    assert (unshifted.prompt_tokens + unshifted.generated_tokens, unshifted.done_reason) == (96, "length")


def test_a_long_prompt_is_cut_and_says_so_or_is_refused(text_gguf):
    prompt = FILLER * 30 + COUNT
    with Model(text_gguf, temperature=0, num_ctx=128) as model:
        reply = model.generate(prompt, raw=True, num_predict=4)
        assert (reply.text, reply.prompt_tokens + reply.truncated_tokens) == (" 13,", len(model.tokenize(prompt)))
        with pytest.raises(InvalidRequestError, match="raise num_ctx"):
            model.generate(prompt, raw=True, truncate=False)


def test_a_closed_stream_frees_its_slot(text_gguf, monkeypatch):
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "1")
    with Model(text_gguf, temperature=0) as model:
        stream = model.generate(COUNT, raw=True, stream=True)
        next(stream)
        stream.close()
        expected = COUNT + "".join(f" {number}," for number in range(13, 100))
        # Had the first request gone on, all of this prompt would be cached.
        reply = model.generate(expected, raw=True, num_predict=1)
    assert len(COUNT) // 2 < reply.cached_tokens < reply.prompt_tokens - 1


def test_threads_share_a_model(model):
    def count_from(start):
        prompt = "".join(f" {number}," for number in range(start, start + 10))
        return model.generate(prompt, raw=True, num_predict=8).text

    starts = range(11, 71, 5)
    with ThreadPoolExecutor(len(starts)) as pool:
        assert list(pool.map(count_from, starts)) == [f" {start + 10}, {start + 11}," for start in starts]


def test_a_request_that_fails_harms_no_other(model):
    stream = model.generate(COUNT, raw=True, stream=True, num_predict=40)
    first = next(stream)
    with pytest.raises(InvalidRequestError, match='"logit_bias" bans every token'):
        model.generate("a", logit_bias=dict.fromkeys(range(49152), -float("inf")))
    assert "".join(piece.text for piece in [first, *stream]) == "".join(f" {number}," for number in range(13, 23))


def test_a_failed_batch_spares_the_queue(text_gguf, monkeypatch):
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "1")
    process, queued = core.Context.process, threading.Event()

    def fail_once(context, batch):
        queued.wait()
        monkeypatch.setattr(core.Context, "process", process)
        raise RuntimeError("a device was lost")

    monkeypatch.setattr(core.Context, "process", fail_once)
    with closing(LoadedModel(ModelSpec("model", (text_gguf,)), LoadOptions())) as host:
        first, second = SimpleQueue(), SimpleQueue()
        for queue in (first, second):
            host.submit(Request(COUNT, raw=True, options={"num_predict": 1}), queue.put)
        queued.set()
        assert "a device was lost" in str(first.get().error)
        assert list(drain(second))[-1].reason == "length"


@pytest.mark.parametrize("isolate", [False, True])
def test_closing_ends_running_requests_and_refuses_later_ones(text_gguf, isolate):
    model = Model(text_gguf, isolate=isolate, temperature=0)
    assert model.detokenize(model.tokenize("né 🦙")) == "né 🦙"
    stream = model.generate(COUNT, raw=True, stream=True)
    assert "".join(piece.text for piece in itertools.islice(stream, 4)) == " 13,"
    closer = threading.Thread(target=model.close)
    closer.start()
    with pytest.raises(ClosedError):
        list(stream)
    closer.join()
    with pytest.raises(ClosedError):
        model.generate("a")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.generate("a", temprature=0), "did you mean temperature"),
        (lambda model: model.generate("a", temperature="hot"), '"temperature" must be of type float32'),
        (lambda model: model.generate("a", top_p=float("nan")), '"top_p" must be between 0 and 1'),
        (lambda model: model.generate("a", num_ctx=99), "fixed when the model loads"),
        (lambda model: model.generate("a", logit_bias={10**6: 1}), "not in this model's vocabulary"),
        (lambda model: model.generate("a", top_logprobs=21), "between 0 and 20"),
        (lambda model: model.generate("a", stop=["x"] * 257), "at most 256 strings"),
        (lambda model: model.generate("a", raw="yes"), "raw must be of type bool"),
        (lambda model: model.generate("", raw=True), "the prompt is empty"),
        (lambda model: model.generate("\ud800"), "not valid Unicode"),
        (lambda model: model.generate("\ud800", raw=True), "not valid Unicode"),
        (lambda model: model.generate(["a", None]), "list of strings"),
        (lambda model: model.generate(["a"], stream=True), "cannot be streamed"),
        (lambda model: model.chat([]), "messages is empty"),
        (lambda model: model.chat("hello"), "a message must be a mapping"),
        (lambda model: model.chat([{"role": "user", "text": "a"}]), 'unknown message field "text"'),
        (lambda model: model.detokenize([-1]), "not in this model's vocabulary"),
    ],
)
def test_bad_input_is_named(model, call, message):
    with pytest.raises(InvalidRequestError, match=message):
        call(model)


def test_a_text_model_does_not_embed_or_rerank(model):
    with pytest.raises(UnsupportedError, match="use a reranker"):
        model.rerank("a", ["b"])
    with pytest.raises(UnsupportedError, match="use an embedding model"):
        model.embed("a")
