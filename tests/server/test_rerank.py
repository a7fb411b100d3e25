"""A real cross-encoder behind both reranking routes."""

import pytest

from ollama_native.store.locating import locate
from ollama_native.store.store import Store
from tests.models import EMBEDDING_MODEL, RERANK_MODEL, STORE

DOCUMENTS = ["Pumps move water.", "Paris is the capital of France.", "France is known for cheese."]
ASKED = {"model": RERANK_MODEL, "query": "What is the capital of France?", "documents": DOCUMENTS}


@pytest.fixture(scope="module", autouse=True)
def _reranker():
    locate(RERANK_MODEL, Store(STORE))


def test_the_best_document_comes_first(server):
    reply = server.post("/api/rerank", **ASKED).json()
    assert [result["index"] for result in reply["results"]] == [1, 2, 0]
    assert reply["results"][0]["relevance_score"] > 0 > reply["results"][-1]["relevance_score"]
    assert reply.keys() == {"model", "results", "total_duration", "load_duration", "prompt_eval_count", "peak_memory"}
    best = server.post("/api/rerank", **ASKED, top_n=1, return_documents=True).json()["results"]
    assert best == [{**reply["results"][0], "document": DOCUMENTS[1]}]


def test_the_v1_route_gives_the_same_scores_in_its_own_shape(server):
    native = server.post("/api/rerank", **ASKED).json()
    reply = server.post("/v1/rerank", **{**ASKED, "documents": [{"text": text} for text in DOCUMENTS]}, top_n=9).json()
    assert reply["results"] == [{**r, "document": {"text": DOCUMENTS[r["index"]]}} for r in native["results"]]
    assert (reply["object"], reply["usage"]["total_tokens"]) == ("list", native["prompt_eval_count"])
    assert server.post("/v1/rerank", **ASKED, return_documents=False).json()["results"] == native["results"]


@pytest.mark.parametrize("path", ["/api/rerank", "/v1/rerank"])
def test_no_documents_give_no_results(server, path):
    assert server.post(path, **{**ASKED, "documents": []}).json()["results"] == []


def test_a_long_document_is_reported_or_refused(server):
    body = {**ASKED, "documents": ["pump " * 600]}
    assert server.post("/api/rerank", **body).json()["prompt_truncated_count"] > 0
    assert server.post("/api/rerank", **body, truncate=False).status_code == 400


@pytest.mark.usefixtures("embedding_gguf")
def test_a_model_that_cannot_rank_is_a_501(server):
    response = server.post("/v1/rerank", **{**ASKED, "model": EMBEDDING_MODEL})
    assert (response.status_code, "rerank" in response.json()["error"]["message"]) == (501, True)
