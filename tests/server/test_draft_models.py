"""Over HTTP, a draft model is a stored name and never a path."""

import pytest

from tests.models import COUNT, TEXT_MODEL

pytestmark = pytest.mark.usefixtures("text_gguf")


def count_on(server, **options):
    options |= {"temperature": 0, "num_predict": 8, "num_ctx": 256}
    return server.post("/api/generate", model=TEXT_MODEL, prompt=COUNT, raw=True, stream=False, options=options)


def test_a_stored_model_drafts_and_only_naming_another_reloads(server):
    assert count_on(server, draft_model=TEXT_MODEL).json()["response"] == " 13, 14,"
    workers = server.workers()
    assert count_on(server, draft_model=TEXT_MODEL, draft_num_predict=0).json()["response"] == " 13, 14,"
    assert server.workers() == workers
    assert count_on(server).json()["response"] == " 13, 14,"
    assert server.workers() != workers


def test_a_path_is_refused_whether_or_not_it_exists(server, text_gguf, tmp_path):
    (tmp_path / "here.gguf").symlink_to(text_gguf)
    for name in ("here.gguf", "gone.gguf"):
        response = count_on(server, draft_model=str(tmp_path / name))
        assert response.status_code == 400
        assert response.json()["error"].startswith('option "draft_model": invalid model name')


def test_a_missing_draft_model_is_not_pulled(server):
    response = count_on(server, draft_model="absent")
    assert response.status_code == 404
    assert response.json()["error"] == 'option "draft_model": model "absent" not found, try pulling it first'
