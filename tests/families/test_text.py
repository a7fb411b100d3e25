"""Every family, converted from its tiny checkpoint and run by the engine, against transformers."""

import numpy as np
import pytest

from ollama_native import Model
from tests.families import tiny
from tests.families.compare import TEXT_CASES, assert_same_logits
from tests.formats.reference import WINDOW, errors
from tests.formats.vocabularies import TEXTS


@pytest.mark.parametrize("case", TEXT_CASES)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_logits_are_those_of_transformers(family, case, record_property):
    record_property("error", assert_same_logits(tiny.converted(family), tiny.oracle(family), [case]))


@pytest.mark.parametrize("case", TEXT_CASES)
def test_gpt_oss_with_experts_in_mxfp4(case, record_property):
    """What those multiply is first rounded to eight bits, which moves each of six products by up to 0.8%."""
    oracle = tiny.oracle("gpt_oss_mxfp4")
    limit = oracle.tolerance() + 0.008 * 6**0.5
    record_property("error", assert_same_logits(tiny.converted("gpt_oss_mxfp4"), oracle, [case], limit))


def test_embedding_gemma_gives_the_vectors_of_transformers(record_property):
    oracle, texts = tiny.oracle("embedding_gemma"), ["a", *TEXTS, " ".join(TEXTS)]
    assert len(oracle.tokens(texts[-1])) > 2 * WINDOW
    expected = np.array([oracle.embedding(text) for text in texts])
    with Model(f"{oracle.folder}:F32", num_thread=1) as model:
        together, singly = model.embed(texts), [model.embed([text])[0] for text in texts]
    record_property("error", worst := float(errors([together, singly], expected).max()))
    assert worst < oracle.tolerance()
    with Model(oracle.folder, num_thread=1) as model:  # In BF16, which has three bits fewer than F16.
        assert errors(model.embed(texts), expected).max() < 8 * oracle.tolerance()
