"""`Model` on the real embedding model."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ollama_native import InvalidRequestError, Model, UnsupportedError

WORDS = "the pump leaks when cold water meets a worn seal and nobody in the valley can say why".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def model(embedding_gguf):
    with Model(embedding_gguf) as model:
        yield model


@pytest.fixture(scope="module")
def texts():
    dice = random.Random(0)
    return [" ".join(dice.choices(WORDS, k=dice.choice([1, 5, 20, 90, 300]))) for _ in range(64)]


def test_a_batch_equals_its_texts_sent_alone(model, texts):
    together = model.embed(texts)
    with ThreadPoolExecutor(4) as pool:
        threaded = np.array(list(pool.map(model.embed, texts)))
    alone = np.array([model.embed(text) for text in texts])
    assert together.shape == (64, 384)
    assert (together * alone).sum(axis=1).min() >= 0.9999
    assert (threaded * alone).sum(axis=1).min() >= 0.9999


def test_an_uncased_model_ignores_case(model):
    assert np.array_equal(model.embed("FIX THE PUMP"), model.embed("fix the pump"))


def test_empty_input(model):
    assert model.embed([]).shape == (0, 384)
    assert np.linalg.norm(model.embed(["a", "", "b"]), axis=1) == pytest.approx([1, 1, 1])


def test_fewer_dimensions_keep_unit_length(model):
    short, whole = model.embed("pump", dimensions=64), model.embed("pump")
    np.testing.assert_allclose(short, whole[:64] / np.linalg.norm(whole[:64]), atol=1e-6)


def test_a_long_text_is_cut_at_the_end_or_refused(model):
    assert np.array_equal(model.embed("pump " * 510 + "seal " * 99), model.embed("pump " * 510))
    with pytest.raises(InvalidRequestError, match="513 tokens in 512"):
        model.embed("pump " * 511, truncate=False)


def test_special_tokens_can_be_left_out(model):
    assert model.tokenize("pump") == [101, *model.tokenize("pump", add_special=False), 102]


def test_an_embedding_model_does_not_generate_or_rerank(model):
    with pytest.raises(UnsupportedError, match="use a reranker"):
        model.rerank("a", ["b"])
    with pytest.raises(InvalidRequestError, match="does not support generate"):
        model.generate("a")
