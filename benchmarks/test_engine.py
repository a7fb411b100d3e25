"""The engine in this process, on the 135M model. Run again with OLLAMA_NATIVE_KERNELS=off to compare."""

import itertools
import time

import pytest

from ollama_native import Model
from ollama_native.engine.cache import PrefixCache
from ollama_native.engine.scheduler import Scheduler
from ollama_native.engine.sequence import Sequence
from ollama_native.native import core
from ollama_native.store.locating import locate
from ollama_native.store.store import Store
from tests.engine.fakes import FakeMemory
from tests.models import EMBEDDING_MODEL, STORE, TEXT_MODEL

pytestmark = pytest.mark.benchmark(min_rounds=3)
SENTENCE = " The quick brown fox jumps over the lazy dog."
serials = itertools.count()


@pytest.fixture(scope="module")
def spec():
    return locate(TEXT_MODEL, Store(STORE))


@pytest.fixture(scope="module")
def model(spec):
    with Model(spec, temperature=0) as model:
        yield model


def test_load(benchmark, spec):
    benchmark(lambda: Model(spec).close())


def test_prefill_of_1000_new_tokens(benchmark, model):
    reply = benchmark(lambda: model.generate(f"{next(serials)}{SENTENCE * 100}", raw=True, num_predict=1))
    assert reply.prompt_tokens - reply.cached_tokens >= 1000


def test_a_cached_prompt_of_1000_tokens(benchmark, model):
    model.generate(SENTENCE * 100, raw=True, num_predict=1)
    assert benchmark(model.generate, SENTENCE * 100, raw=True, num_predict=1).cached_tokens == 999


@pytest.mark.parametrize("streams", [1, 4, 8, 16])
def test_decoding_32_tokens(benchmark, model, streams):
    replies = benchmark(model.generate, ["1, 2, 3, 4, 5, 6, 7, 8,"] * streams, raw=True, num_predict=32)
    assert [reply.generated_tokens for reply in replies] == [32] * streams


@pytest.mark.parametrize("streams", [1, 8])
def test_the_share_of_decoding_outside_native_calls(benchmark, model, streams, monkeypatch, capsys):
    native_s = []

    def timed(call):
        def wrapper(*arguments):
            started = time.perf_counter()
            result = call(*arguments)
            native_s.append(time.perf_counter() - started)
            return result

        return wrapper

    monkeypatch.setattr(core.Context, "process", timed(core.Context.process))
    monkeypatch.setattr(core.Sampler, "sample", timed(core.Sampler.sample))
    prompts = [f"Write a long story about {next(serials)} foxes." for _ in range(streams)]
    started = time.perf_counter()
    benchmark.pedantic(model.generate, [prompts], {"num_predict": 200, "temperature": 0.8, "seed": 0})
    share = benchmark.extra_info["python_share"] = 1 - sum(native_s) / (time.perf_counter() - started)
    with capsys.disabled():
        print(f" Python takes {share:.1%} with {streams} stream(s)")
    assert 0 < share < 1


def test_sampling_a_token(benchmark, spec):
    native = core.Model([str(spec.weights[0])])
    context, batch = core.Context(native, n_ctx=8, n_batch=8, n_seq=1, threads=1), core.Batch()
    row = batch.add(0, [504], 0, logits=True)
    assert context.process(batch)
    benchmark(core.Sampler(native, temperature=0.8, top_k=40, top_p=0.9).sample, context, row)


def test_planning_a_step_for_16_streams(benchmark):
    scheduler = Scheduler(PrefixCache(FakeMemory(4096, 16)), 512)
    for token in range(16):
        scheduler.add(Sequence([token]))
    assert len(benchmark(scheduler.plan, lambda depth: 512)) == 16


def test_embedding_64_passages(benchmark):
    with Model(locate(EMBEDDING_MODEL, Store(STORE))) as model:
        assert len(benchmark(model.embed, [SENTENCE * (1 + index % 16) for index in range(64)])) == 64
