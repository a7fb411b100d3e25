"""`Model` on the real reranker."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ollama_native import InvalidRequestError, Model, ModelFileError, UnsupportedError
from tests.formats.checkpoints import convert, edit_json, tiny_llama
from tests.fuzz.tiny import OUTLINES
from tests.models import RERANK_MODEL

QUERY = "How many people live in Berlin?"
DOCUMENTS = ["Pumps leak when seals wear.", "Berlin has 3.5 million inhabitants.", "", "Berlin has museums. " * 40]


@pytest.fixture(scope="module")
def model():
    with Model(RERANK_MODEL, num_ctx=256) as model:
        yield model


def test_the_answer_scores_highest(model):
    scores = model.rerank(QUERY, DOCUMENTS)
    assert [score > 0 for score in scores] == [False, True, False, False]
    assert (model.is_reranker, model.is_embedding) == (True, False)


def test_pairs_score_the_same_alone_together_and_beside_other_requests(model):
    queries = [QUERY, "Why does a pump leak?", "museums"]
    alone = [[model.rerank(query, [document])[0] for document in DOCUMENTS] for query in queries]
    with ThreadPoolExecutor(len(queries)) as pool:
        together = list(pool.map(lambda query: model.rerank(query, DOCUMENTS), queries))
    assert together == [pytest.approx(scores, abs=0.02) for scores in alone]


def test_no_documents_give_no_scores(model):
    assert model.rerank(QUERY, []) == []


def test_a_long_document_is_cut_at_the_end_or_refused(model):
    assert model.rerank("pump", ["pump " * 252 + "seal " * 9]) == model.rerank("pump", ["pump " * 252], truncate=False)
    with pytest.raises(InvalidRequestError, match="257 tokens in 256"):
        model.rerank("pump", ["pump " * 253], truncate=False)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda model: model.rerank(["a"], ["b"]), InvalidRequestError, "query must be a string"),
        (lambda model: model.rerank("a", "b"), InvalidRequestError, "not one string"),
        (lambda model: model.rerank("a", [None]), InvalidRequestError, "documents must be"),
        (lambda model: model.rerank("a", ["\ud800"]), InvalidRequestError, "not valid Unicode"),
        (lambda model: model.generate("a"), InvalidRequestError, "does not support generate: it is a reranker"),
        (lambda model: model.embed("a"), UnsupportedError, "use an embedding model"),
    ],
)
def test_bad_input_is_named(model, call, error, message):
    with pytest.raises(error, match=message):
        call(model)


def test_a_classifier_with_several_labels_is_not_converted(tmp_path):
    folder = tiny_llama(tmp_path / "tiny")
    edit_json(folder / "config.json", architectures=["BertForSequenceClassification"], id2label={0: "bad", 1: "good"})
    with pytest.raises(ModelFileError, match="a classifier with 2 labels"):
        convert(folder)


def test_labels_that_are_no_list_are_refused(tmp_path):
    ranker = replace(OUTLINES["ranker"], keys=OUTLINES["ranker"].keys | {"classifier.output_labels": 3})
    (path := tmp_path / "a.gguf").write_bytes(ranker.file())
    with pytest.raises(ModelFileError, match="not a list"):
        Model(path)
