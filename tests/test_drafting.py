"""A draft changes how many steps a reply takes, and nothing else."""

import pytest

import ollama_native
from ollama_native import InvalidRequestError, Model, NotEnoughMemoryError, NotFoundError, machine
from ollama_native.engine.drafting.model import DraftModel
from ollama_native.store.creating import create
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.store import Store
from tests.engine.steps import make_drafts_free, watch
from tests.models import COUNT, TEXT_MODEL, assert_same_reply
from tests.test_architectures import GREEDY, assert_same, text, write_model

PASSAGE = (
    "The keeper climbed the ninety steps of the tower every evening, trimmed the wick, polished the great lens, and "
    "wrote the state of the sea in a book that nobody else had ever read."
)
COPY = f"{PASSAGE}\n\n{PASSAGE}\n\nThe keeper"
UNDRAFTED = {"draft_num_predict": 0}


@pytest.fixture(scope="module")
def model(text_gguf):
    with Model(text_gguf, num_ctx=512) as model:
        yield model


@pytest.fixture
def steps(monkeypatch):
    make_drafts_free(monkeypatch)
    return watch(monkeypatch)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    return {name: write_model(folder / f"{name}.gguf", name) for name in ("gemma2", "qwen3moe", "gpt2", "lfm2")}


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0},
        {"seed": 1, "temperature": 0.6},
        {"seed": 2, "mirostat": 2, "temperature": 0.5},
        {"temperature": 0, "repeat_penalty": 1.1, "frequency_penalty": 0.2, "repeat_last_n": -1},
        {"temperature": 0, "stop": ["great le"]},
        {"temperature": 0, "num_predict": 11},
    ],
    ids=str,
)
def test_a_reply_is_the_same_drafted_or_not(model, steps, options):
    options = {"raw": True, "num_predict": 30, "top_logprobs": 2} | options
    drafted = model.generate(COPY, **options)
    assert len(steps) < drafted.generated_tokens
    assert_same_reply(model, drafted, model.generate(COPY, **options, **UNDRAFTED), options)


def test_without_drafting_each_step_has_one_token(model, steps):
    model.generate(COPY, raw=True, num_predict=1)
    steps.clear()
    model.generate(COPY, raw=True, temperature=0, num_predict=10, **UNDRAFTED)
    assert steps == [1] * 10


def test_a_copied_passage_takes_few_steps_and_stays_cached(model, steps):
    model.generate(COPY, raw=True, num_predict=1)
    steps.clear()
    reply = model.generate(COPY, raw=True, temperature=0, stop=["read."])
    assert f"The keeper{reply.text}read." == PASSAGE
    assert len(steps) <= 6
    following = model.generate(f"{COPY}{reply.text}read. And", raw=True, num_predict=1)
    assert following.cached_tokens >= following.prompt_tokens - 2


def test_an_earlier_reply_is_drafted_from(model, steps):
    first = model.generate(COUNT, raw=True, temperature=0, num_predict=32)
    steps.clear()
    assert model.generate(COUNT, raw=True, temperature=0, num_predict=32).text == first.text
    assert len(steps) <= 8


def test_ragged_drafts_of_eight_replies_do_not_cross(model, steps):
    prompts = [" ".join(PASSAGE.split()[start : start + 6] * 2) for start in range(0, 24, 3)]
    options = {"raw": True, "seed": 3, "num_predict": 12, "top_logprobs": 2}
    together = model.generate(prompts, **options)
    for prompt, reply in zip(prompts, together, strict=True):
        assert_same_reply(model, reply, model.generate(prompt, **options, **UNDRAFTED), options)


@pytest.mark.parametrize("shift", [True, False])
def test_the_window_fills_at_the_same_token(text_gguf, steps, shift):
    options = {"raw": True, "temperature": 0, "num_predict": 70, "top_logprobs": 2, "shift": shift}
    prompt = "red green blue black " * 8 + "red"
    with Model(text_gguf, num_ctx=64) as model:
        drafted = model.generate(prompt, **options)
        assert len(steps) < drafted.generated_tokens / 2
        assert_same_reply(model, drafted, model.generate(prompt, **options, **UNDRAFTED), options)


@pytest.mark.parametrize("family", ["gemma2", "qwen3moe", "gpt2"])
@pytest.mark.parametrize("drafter", [None, "gemma2", "gpt2"])
def test_drafts_in_a_cache_that_overflows(tiny, steps, family, drafter):
    prompts, options = [text(30, seed) for seed in range(4)], GREEDY | {"num_predict": 240}
    with Model(tiny[family], num_thread=1, draft_model=tiny.get(drafter)) as model:
        drafted = model.generate(prompts, **options)
        for prompt, reply in zip(prompts, drafted, strict=True):
            assert_same(reply, model.generate(prompt, **options, **UNDRAFTED))


def test_a_recurrent_model_does_not_draft(tiny, monkeypatch):
    make_drafts_free(monkeypatch)
    with Model(tiny["lfm2"], num_thread=1) as model:
        first, second = (model.generate("ab" * 5, **GREEDY | {"num_predict": 40}) for _ in range(2))
    assert_same(first, second)


def test_a_draft_model_guesses_text_that_was_never_seen(text_gguf, steps):
    options = {"temperature": 0, "num_predict": 24, "top_logprobs": 2}
    with Model(text_gguf, num_ctx=256, draft_model=text_gguf) as model:
        drafted = model.generate("Describe a lighthouse.", **options)
        assert len(steps) <= 12
        assert_same_reply(model, drafted, model.generate("Describe a lighthouse.", **options, **UNDRAFTED), options)


def test_a_modelfile_names_a_draft_model(tiny, tmp_path, monkeypatch, steps):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    create("small_one", Modelfile.parse(f"FROM {tiny['gemma2']}"), Store())
    create("large", Modelfile.parse(f"FROM {tiny['gemma2']}\nPARAMETER draft_model small_one"), Store())

    asked, guess = [], DraftModel.guess
    monkeypatch.setattr(DraftModel, "guess", lambda *arguments: asked.append(1) or guess(*arguments))

    def asks_the_draft_model(**options):
        asked.clear()
        # No token comes twice, so the text offers no guesses.
        options |= {"temperature": 0, "num_predict": 12, "num_thread": 1, "presence_penalty": 100}
        assert ollama_native.generate("large", "abc", raw=True, options=options, keep_alive=0).eval_count == 12
        return bool(asked)

    assert asks_the_draft_model()
    assert not asks_the_draft_model(draft_model="")


def test_an_unfit_draft_model_is_refused_with_the_reason(text_gguf, embedding_gguf, tiny):
    for target, draft, reason in [
        (text_gguf, tiny["gpt2"], r"vocabularies differ \(259 tokens against 49152\)"),
        (text_gguf, embedding_gguf, "is an embedding model"),
        (embedding_gguf, text_gguf, "is an embedding model"),
        (tiny["gpt2"], tiny["lfm2"], "lfm2.gguf is recurrent"),
        (tiny["lfm2"], tiny["gpt2"], "lfm2.gguf is recurrent"),
        (text_gguf, 7, '"draft_model" must be of type string'),
    ]:
        with pytest.raises(InvalidRequestError, match=reason):
            Model(target, draft_model=draft)
    with pytest.raises(NotFoundError, match=r"\"draft_model\": model 'absent' not found"):
        Model(text_gguf, draft_model="absent")


def test_a_vocabulary_in_another_order_is_refused(tiny, tmp_path, monkeypatch):
    from tests import test_architectures

    tokens = test_architectures.TOKENS
    monkeypatch.setattr(test_architectures, "TOKENS", tokens[:3] + tokens[:2:-1])
    with pytest.raises(InvalidRequestError, match=r"token 3 is b'\\xff' against b'\\x00'"):
        Model(tiny["gpt2"], draft_model=write_model(tmp_path / "other.gguf", "gpt2"))


def test_a_draft_model_counts_in_the_memory_check(text_gguf, monkeypatch, request):
    if request.config.getoption("--gpu"):
        pytest.skip("the weights are not in the host's memory")
    monkeypatch.setattr(machine, "available_memory", lambda: 1.7 * text_gguf.stat().st_size)
    Model(text_gguf, num_ctx=64).close()
    with pytest.raises(NotEnoughMemoryError, match=r"with the draft model .* unset draft_model"):
        Model(text_gguf, num_ctx=64, draft_model=TEXT_MODEL)
