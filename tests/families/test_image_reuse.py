"""Logits stay those of transformers when the cache, a context shift or a draft meets an image."""

from dataclasses import replace
from unittest import mock

import pytest

from ollama_native.native import core
from tests.engine.steps import make_drafts_free
from tests.families import tiny
from tests.families.compare import Comparison, image_cells

HYBRIDS = ["qwen3_5", "qwen3_5_moe"]


@pytest.fixture
def encodings(monkeypatch):
    monkeypatch.setattr(core, "Encoding", spy := mock.Mock(side_effect=core.Encoding))
    yield spy
    spy.reset_mock()  # Its calls hold the projector.


def after_images(reply):
    return image_cells(reply.prompt)[-1].stop


@pytest.mark.parametrize("family", tiny.VISION_FAMILIES)
def test_later_questions_about_an_image_encode_nothing(family, encodings):
    with tiny.loaded(family) as model:
        start, images = f"{model.words(0, 6)}[img-0]", [model.oracle.picture(0)]
        (first,) = model.check(model.request(f"{start}1{model.words(1, 12)}", images))
        assert encodings.call_count == len(image_cells(first.prompt))
        second, third = (model.check(model.request(f"{start}{n}{model.words(n, 12)}", images))[0] for n in (2, 3))
        (moved,) = model.check(model.request(f"4{model.words(4, 9)}[img-0]a", images))
    assert encodings.call_count == len(image_cells(first.prompt))
    # A recurrent model learns from the second question where the questions part.
    assert (second.done.cached_tokens >= after_images(first)) != (family in HYBRIDS)
    assert third.done.cached_tokens >= after_images(first)
    assert moved.done.cached_tokens <= 1


@pytest.mark.parametrize("family", tiny.VISION_FAMILIES)
def test_forks_share_an_image_but_not_another_of_its_size(family):
    with tiny.loaded(family) as model:
        start = f"{model.words(0, 20)}[img-0]"
        same, other = [model.oracle.picture(0)], [model.oracle.picture(1)]
        questions = [("1 the", same), ("2 a", same), ("1 the", other)]
        leader, fork, changed = model.check(
            *(model.request(start + text, seen, num_predict=8) for text, seen in questions)
        )
    assert leader.prompt[fork.done.cached_tokens] != fork.prompt[fork.done.cached_tokens]
    assert fork.done.cached_tokens >= after_images(leader)
    assert 20 <= changed.done.cached_tokens <= image_cells(leader.prompt)[0].start
    assert leader.steps & fork.steps & changed.steps


@pytest.mark.parametrize("family", tiny.VISION_FAMILIES)
def test_a_second_image_follows_a_cached_one_and_may_be_changed(family):
    with tiny.loaded(family) as model:
        start, first = f"a[img-0]{model.words(0, 12)}", model.oracle.picture(0)
        (earlier,) = model.check(model.request(start, [first]))
        for seed in 1, 2:
            (reply,) = model.check(model.request(f"{start}[img-1]b", [first, model.oracle.picture(seed, tall=True)]))
            assert after_images(earlier) <= reply.done.cached_tokens < after_images(reply)


@pytest.mark.parametrize(("question_tokens", "holds_image"), [(1, False), (16, True)])
@pytest.mark.parametrize("family", HYBRIDS)
def test_a_checkpoint_of_recurrent_state_is_before_an_image_or_after_it(family, question_tokens, holds_image):
    """It belongs eight tokens before the end of a prompt, which after a short question is among the image's rows."""
    with tiny.loaded(family) as model:
        prompt = f"{model.words(0, 20)}[img-0]{model.words(1, question_tokens)}"
        first, again = (model.check(model.request(prompt, [model.oracle.picture(0)]))[0] for _ in range(2))
    (rows,), usual = image_cells(first.prompt), len(first.prompt) - 8
    assert (usual in rows) != holds_image
    assert again.done.cached_tokens == (usual if holds_image else rows.start - 1)


@pytest.mark.parametrize("keeps_first", [True, False], ids=["kept up to after an image", "kept up to within one"])
@pytest.mark.parametrize("spare_tokens", [2, -2], ids=["shift", "truncation"])
@pytest.mark.parametrize("family", ["gemma3", "smolvlm", "qwen3_vl", "qwen3_5"])
def test_making_room_drops_whole_images_and_moves_the_rest(family, spare_tokens, keeps_first):
    """What is to be discarded ends in the middle of the second of three images."""
    oracle = tiny.oracle(family)
    images = [oracle.picture(seed) for seed in range(3)]
    size = len(oracle.tokens("[img-0]", images))
    prompt = f"the[img-0]{'7' * (size + 4 if keeps_first else 4)}[img-1]a[img-2]b"
    length = len(oracle.tokens(prompt, images))
    keep, num_ctx = size + 3 if keeps_first else size // 2, length + spare_tokens
    with tiny.loaded(family, num_ctx=num_ctx) as model:
        (reply,) = model.check(model.request(prompt, images, num_keep=keep, num_predict=6))
        assert model.images_in(reply.samples[-1].tokens, reply) == [images[0]] * keeps_first + [images[2]]
    cells = image_cells(reply.prompt)
    second = cells[len(cells) // 3 : 2 * len(cells) // 3]
    assert second[0].start + 2 < length - (num_ctx - keep * keeps_first) // 2 < second[-1].stop - 2
    assert bool(reply.done.truncated_tokens) == (spare_tokens < 0)


@pytest.mark.parametrize("family", tiny.ONE_OF_EACH_TOWER)
@pytest.mark.parametrize("with_model", [False, True], ids=["lookup", "draft model"])
def test_drafts_after_an_image_are_taken_and_taken_back(family, with_model, monkeypatch):
    """The reply is a seeded toss of two digits. They also lead up to the image, so a lookup runs into its rows."""
    make_drafts_free(monkeypatch)
    spec = tiny.converted(family)
    if with_model:
        spec = replace(spec, draft=replace(spec, projectors=()))
    with Comparison(spec, oracle := tiny.oracle(family)) as model:
        digits = {oracle.tokenizer.token_to_id(digit): 1e5 for digit in "12"}
        toss = {"temperature": 1000, "top_p": 1, "seed": 1, "presence_penalty": 0, "logit_bias": digits}
        request = model.request("1122121[img-0]112", [oracle.picture(0)], num_predict=24, draft_num_predict=4, **toss)
        (reply,) = model.check(request)
    drafts = [(run.draft[0], reply.samples[-1].tokens[run.cells.stop]) for run in reply.runs if run.draft]
    assert {guess == token for guess, token in drafts} == {True, False}
