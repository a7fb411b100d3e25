"""The settings of Gemma 3 and EmbeddingGemma that are followed, and those that are refused."""

import pytest
import transformers

from ollama_native.errors import ModelFileError
from tests.families.compare import assert_same_logits
from tests.families.makers.gemma import SHORT, embedding_gemma
from tests.families.oracle import Oracle
from tests.formats import vocabularies
from tests.formats.checkpoints import convert, edit_json
from tests.formats.reference import saved


def test_gemma3_with_its_own_layers_ropes_and_soft_cap(tmp_path, record_property):
    ropes = {
        "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 5000.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    }
    folder, settings = tmp_path / "tiny", SHORT | {"rope_parameters": ropes, "final_logit_softcapping": 3.0}
    reference = saved(folder, transformers.Gemma3ForCausalLM, settings)
    vocabularies.gemma_style(folder)
    record_property("error", assert_same_logits(convert(folder), Oracle(folder, reference)))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("config.json", {"query_pre_attn_scalar": 16}, "query_pre_attn_scalar 16"),
        ("config.json", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping 50"),
        ("config.json", {"rope_scaling": {"rope_type": "yarn", "factor": 2}}, '"yarn" is not supported'),
        ("config.json", {"layer_types": ["full_attention"]}, "has 1 of 2 layers"),
        ("config.json", {"use_bidirectional_attention": False}, "module Dense is not supported"),
        ("2_Dense/config.json", {"bias": True}, "2_Dense has a bias or an activation"),
        ("3_Dense/config.json", {"activation_function": "torch.nn.Tanh"}, "3_Dense has a bias or an activation"),
        ("3_Dense/config.json", {"out_features": 32}, "from and back to 64 values"),
        ("3_Dense/model.safetensors", None, "3_Dense/linear.weight is missing"),
    ],
)
def test_what_would_give_wrong_answers_is_refused(tmp_path, name, changes, message):
    embedding_gemma(folder := tmp_path / "tiny")
    if changes:
        edit_json(folder / name, **changes)
    else:
        (folder / name).unlink()
    with pytest.raises(ModelFileError, match=message):
        convert(folder)
