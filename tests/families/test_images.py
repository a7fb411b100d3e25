"""Every family with vision against transformers: how an image becomes rows, and where those rows go."""

from dataclasses import replace

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from ollama_native.engine.pace import Pace
from ollama_native.engine.sequence import Sequence
from ollama_native.formats.gguf_file import read_header
from ollama_native.request import Message, Request
from tests.families import tiny
from tests.families.compare import IMAGE_CASES, assert_same_logits, image_cells, one_image
from tests.families.oracle import picture

SMALL_BATCH = 8
"""Fewer than the rows of any image or tile here."""


@pytest.mark.parametrize("case", IMAGE_CASES)
@pytest.mark.parametrize("family", tiny.VISION_FAMILIES)
def test_logits_are_those_of_transformers(family, case, record_property):
    record_property("error", assert_same_logits(tiny.converted(family), tiny.oracle(family), [case]))


@pytest.mark.parametrize("size", [(201, 149), (37, 50), (700, 333)], ids=["odd", "small", "large"])
@pytest.mark.parametrize("family", tiny.ONE_OF_EACH_TOWER)
def test_an_image_is_resized_as_in_transformers(family, size):
    with tiny.loaded(family) as model:
        model.check(model.request("a[img-0]b", [picture(0, *size)]))


@pytest.mark.parametrize("family", tiny.ONE_OF_EACH_TOWER)
def test_a_prompt_may_be_nothing_but_the_same_image_twice(family):
    with tiny.loaded(family) as model:
        model.check(model.request("[img-0][img-1]", [model.oracle.picture(0)] * 2))


@pytest.mark.parametrize("family", tiny.ONE_OF_EACH_TOWER)
def test_a_chat_has_its_images_where_the_template_puts_them_in_transformers(family):
    template = read_header(tiny.converted(family).weights[0]).metadata["tokenizer.chat_template"]
    turns = [("user", "[img-0]", "the fox"), ("assistant", "", "a dog"), ("user", "[img-1]", "the sea")]
    chat = [{"role": role, "content": tag + text} for role, tag, text in turns]
    (prompt,), _ = render_jinja_template([chat], chat_template=template, add_generation_prompt=True)
    with tiny.loaded(family) as model:
        raw = model.request(prompt, images := [model.oracle.picture(0), model.oracle.picture(1, tall=True)])
        messages = (Message(role, text, images=(images.pop(0),) if tag else ()) for role, tag, text in turns)
        (reply,) = model.ask(Request(messages=tuple(messages), options=raw.options))
        assert model.error(replace(reply, request=raw)) < model.oracle.tolerance(images=True)


@pytest.mark.parametrize("family", tiny.VISION_FAMILIES)
def test_an_image_larger_than_a_batch_is_read_beside_a_reply(family):
    """Gemma's rows attend to each other, so they have one step to themselves. Those of the others are split."""
    with tiny.loaded(family, num_batch=SMALL_BATCH) as model:
        images = [model.oracle.picture(0), model.oracle.picture(1, tall=True)]
        seeing, text = model.check(
            model.request(f"{model.words(0, 6)}[img-0]{model.words(1, 3)}[img-1]{model.words(2, 4)}", images),
            model.request("7", num_predict=24),
        )
    runs = [run for run in seeing.runs if any(run.cells.start in cells for cells in image_cells(seeing.prompt))]
    if family == "gemma3":
        assert [run.cells for run in runs] == image_cells(seeing.prompt)
        assert not {run.step for run in runs} & text.steps
    else:
        assert max(len(run.cells) for run in runs) == SMALL_BATCH
    assert any(runs[0].step < step < runs[-1].step for step in text.steps)
    assert seeing.steps & text.steps


def test_gemma3_is_wrong_without_same_batch(monkeypatch):
    """The context is made wide enough for an image, so it takes a slow machine's pace for a step to end within one."""
    monkeypatch.setattr(Pace, "prefill_tokens", lambda *_, **__: SMALL_BATCH)
    with tiny.loaded("gemma3") as model:
        one_image(model)
    for name in "pause_before", "pause_after":
        monkeypatch.setattr(Sequence, name, lambda _, index: index)
    with tiny.loaded("gemma3") as model, pytest.raises(AssertionError, match="logits are off"):
        one_image(model)
