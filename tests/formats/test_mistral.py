"""Mistral 3 against transformers, and Mistral's sliding window."""

import pytest
import transformers

from ollama_native import Model
from ollama_native.errors import InvalidRequestError
from tests.families.compare import assert_same_logits
from tests.families.makers.others import MISTRAL
from tests.families.oracle import Oracle
from tests.formats import vocabularies
from tests.formats.checkpoints import convert
from tests.formats.reference import saved

PIXTRAL = {"model_type": "pixtral", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
STRETCHED = {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 16.0,
    "original_max_position_embeddings": 16,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.1,
}


@pytest.mark.parametrize(
    ("text", "tied"),
    [({"model_type": "mistral"}, False), ({"model_type": "ministral3", "rope_parameters": STRETCHED}, True)],
)
def test_the_text_tower_of_mistral3(tmp_path, text, tied, record_property):
    vision = PIXTRAL | {"num_attention_heads": 1, "image_size": 32}
    settings = {"text_config": MISTRAL | text, "vision_config": vision, "tie_word_embeddings": tied}
    reference = saved(folder := tmp_path / "tiny", transformers.Mistral3ForConditionalGeneration, settings)
    vocabularies.byte_level(folder, "tekken", wrap="<s> $A")
    record_property("error", assert_same_logits(convert(folder), Oracle(folder, reference)))


def test_the_context_ends_where_a_window_would_slide(tmp_path):
    saved(folder := tmp_path / "tiny", transformers.MistralForCausalLM, MISTRAL | {"sliding_window": 64})
    vocabularies.byte_level(folder)
    with Model(convert(folder), num_ctx=256, num_thread=1) as model, pytest.raises(InvalidRequestError, match="64"):
        model.generate("7" * 100, raw=True, truncate=False, num_predict=1)
