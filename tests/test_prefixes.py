"""Real models evaluate a common prefix once, and answer as if they had not."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from ollama_native import Model, machine
from ollama_native.engine import generator
from ollama_native.engine.pace import BESIDE_STREAMS_S, GRAIN_TOKENS
from tests.engine.steps import watch
from tests.models import COUNT, assert_same_reply
from tests.test_architectures import GREEDY, alone, assert_same, load, text, write_model

RULES = " ".join(f"Rule {number}: answer in at most {number + 20} words." for number in range(8))
TOPICS = ["rain", "violins", "the moon", "bread", "old maps", "bicycles", "winter", "lighthouses"]
PROMPTS = [f"{RULES}\nQuestion: Tell me about {topic}.\nAnswer:" for topic in TOPICS]


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("hybrid") / "lfm2.gguf", "lfm2")


def test_eight_requests_that_arrive_together_evaluate_their_prefix_once(text_gguf, monkeypatch):
    steps = watch(monkeypatch)
    with Model(text_gguf) as model:
        shared = len(model.tokenize(f"{RULES}\nQuestion: Tell me about"))
        replies = model.generate(PROMPTS, raw=True, num_predict=1)
    assert [reply.cached_tokens for reply in replies] == [0, *[shared] * 7]
    assert sum(steps) == sum(reply.prompt_tokens - reply.cached_tokens for reply in replies)


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"seed": 5}], ids=str)
def test_a_reply_is_the_same_cold_or_cached_and_alone_or_among_eight(text_gguf, sampling):
    options = {"raw": True, "num_predict": 12, "top_logprobs": 2} | sampling
    with Model(text_gguf, num_ctx=512, draft_num_predict=0) as model:
        cold, cached, *others = [model.generate(prompt, **options) for prompt in [PROMPTS[-1], *PROMPTS[::-1]]]
        assert (cold.cached_tokens, cached.cached_tokens) == (0, cold.prompt_tokens - 1)
        assert_same_reply(model, cached, cold, options)
    with Model(text_gguf, num_ctx=512) as model:
        for reply, expected in zip(model.generate(PROMPTS, **options), reversed([cold, *others]), strict=True):
            assert_same_reply(model, reply, expected, options)


def test_a_hybrid_model_repeats_a_prompt_from_a_checkpoint(hybrid):
    with load(hybrid) as model:
        cold, *cached = [model.generate(text(60, 0), **GREEDY) for _ in range(3)]
    for reply in cached:
        assert reply.cached_tokens == reply.prompt_tokens - 8
        assert_same(reply, cold)


def test_a_hybrid_model_forks_requests_that_arrive_together(hybrid):
    prompts = [f"{text(100, 0)}{client}{text(10, client)}" for client in range(6)]
    with load(hybrid) as model:
        replies = model.generate(prompts, **GREEDY)
    # So small a model may be near the fork, or past it, before the second request is in.
    assert sum(reply.cached_tokens > 80 for reply in replies) >= 4
    for prompt, reply in zip(prompts, replies, strict=True):
        assert_same(reply, alone(hybrid, prompt))


def test_a_hybrid_model_learns_where_prompts_part(hybrid):
    prompts = [f"{text(40, 0)}{client}{text(40, client)}" for client in range(6)]
    with load(hybrid) as model:
        replies = [model.generate(prompt, **GREEDY) for prompt in prompts]
    assert [reply.cached_tokens for reply in replies] == [0, 0, 41, 41, 41, 41]
    for prompt, reply in zip(prompts, replies, strict=True):
        assert_same(reply, alone(hybrid, prompt))


def test_a_prompt_is_read_beside_a_stream_in_the_largest_chunks_that_the_clock_allows(text_gguf, monkeypatch):
    steps, token_s = watch(monkeypatch), 0.002
    monkeypatch.setattr(generator, "time", SimpleNamespace(perf_counter=lambda: sum(steps) * token_s))
    with Model(text_gguf, num_ctx=4096, draft_num_predict=0) as model:
        document = model.detokenize(model.tokenize(RULES * 8)[:600])
        with closing(model.generate(COUNT, raw=True, temperature=0, stream=True)) as stream:
            next(stream)
            assert model.generate(document, raw=True, num_predict=1).prompt_tokens == 600
    allowed = BESIDE_STREAMS_S / token_s
    assert allowed - GRAIN_TOKENS < max(steps) <= allowed


@pytest.mark.exhaustive
@pytest.mark.all_cores
def test_a_stream_never_pauses_for_long_while_a_long_prompt_is_read(text_gguf, record_property):
    if (threads := machine.cores()) < 2:
        pytest.skip("the smallest chunk can take longer on one core")
    with Model(text_gguf, num_ctx=8192) as model, ThreadPoolExecutor(1) as pool:
        if "ollama-native" not in model.backend:
            pytest.skip("the smallest chunk can take longer on other kernels")
        document = model.detokenize(model.tokenize(RULES * 80)[:6000])
        with closing(model.generate(COUNT, raw=True, temperature=0, stream=True)) as stream:
            next(stream)
            reading = pool.submit(model.generate, document, raw=True, num_predict=1)
            # The time of the cores and not of the clock, which would also count whatever else the machine runs.
            times_s = [time.process_time() / threads]
            while not reading.done():
                next(stream)
                times_s.append(time.process_time() / threads)
    assert reading.result().prompt_tokens == 6000
    record_property(
        "longest_pause_s", longest_s := max(after - before for before, after in itertools.pairwise(times_s))
    )
    assert longest_s < 0.5


def test_an_idle_model_uses_no_processor_time(text_gguf):
    with Model(text_gguf, num_ctx=256, num_thread=2, draft_model=text_gguf) as model:
        model.generate("Hello", num_predict=4)
        # Its threads spin for a moment after a step. One that never stopped would fill every interval.
        used_s = []
        while len(used_s) < 20 and min(used_s, default=1) > 0.002:
            started_s = time.process_time()
            time.sleep(0.25)
            used_s.append(time.process_time() - started_s)
    assert min(used_s) <= 0.002
