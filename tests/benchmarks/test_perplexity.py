import math

import numpy as np
import pytest

from benchmarks import corpus
from benchmarks.perplexity import files, scoring
from benchmarks.perplexity.comparison import compare
from benchmarks.race.errors import RaceError
from ollama_native import Model
from ollama_native.native import core
from tests.models import COUNT


def test_pairing_resolves_a_change_far_below_the_variation_of_the_text():
    random = np.random.default_rng(0)
    upstream = random.exponential(3, 4096)
    found = compare(upstream + random.normal(0.01, 0.064, 4096), upstream)
    assert found.upstream == pytest.approx(math.exp(upstream.mean()))
    assert found.standard_error == pytest.approx(0.064 / 64, rel=0.2)
    assert found.change == pytest.approx(0.01, abs=3 * found.standard_error)


def test_errors_that_last_for_many_tokens_are_not_taken_as_independent():
    differences = np.random.default_rng(0).normal(0, 0.08, 64).repeat(32)
    assert compare(differences, [0] * 2048).standard_error == pytest.approx(0.08 / 8, rel=0.2)


def test_the_text_repeats_no_paragraph_and_fills_every_window(text_gguf):
    paragraphs = corpus.paragraphs()
    assert len(set(paragraphs)) == len(paragraphs)
    most = max(subject.windows for subject in files.SUBJECTS.values())
    assert sum(len(paragraph.split()) for paragraph in paragraphs) > most * scoring.WINDOW_TOKENS
    with pytest.raises(RaceError, match="not 1000; ask for fewer"):
        scoring.score(text_gguf, 1000)


def test_losses_are_the_log_probabilities_that_generation_reports(text_gguf):
    with Model(text_gguf, num_ctx=256) as model:
        reply = model.generate(COUNT, raw=True, temperature=0, num_predict=6, top_logprobs=0)
        tokens = model.tokenize(COUNT + reply.text)
    context = core.Context(core.Model([text_gguf]), n_ctx=256, n_batch=256, n_outputs=256, n_seq=1, threads=1)
    losses = scoring.losses(context, tokens)
    assert len(losses) == len(tokens) - 1
    assert losses[-6:] == pytest.approx([-entry.logprob for entry in reply.logprobs], abs=0.02)
    assert scoring.losses(context, tokens) == losses


@pytest.mark.parametrize(("recipe", "type_name"), [("MXFP4_MOE", "MXFP4"), ("Q4_0", "Q4_0")])
def test_a_pure_file_holds_one_type_where_its_recipe_would_mix(recipe, type_name, embedding_gguf, tmp_path):
    shares = []
    for pure in False, True:
        core.quantize(embedding_gguf, tmp_path / "model.gguf", recipe, 1, pure=pure)
        shares.append(files.share_of_type(tmp_path / "model.gguf", type_name))
    # The tables of positions and token types stay floats.
    assert shares[0] < 0.5 < 0.99 < shares[1]
