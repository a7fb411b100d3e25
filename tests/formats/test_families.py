"""Each family, converted and run, against the tiny random model that transformers saved."""

import numpy as np
import pytest
import torch
import transformers

from ollama_native import Model
from tests.formats import vocabularies
from tests.formats.checkpoints import add_pooling, convert
from tests.formats.reference import DECODER, SIZES, saved

STRETCHED = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    ("family", "settings", "saving"),
    [
        ("Llama", {}, {}),
        ("Llama", {"tie_word_embeddings": True, "head_dim": 32}, {"dtype": torch.bfloat16, "max_shard_size": "50KB"}),
        ("Llama", {"attention_bias": True, "mlp_bias": True}, {"dtype": torch.float16}),
        ("Llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0}}, {}),
        (
            "Llama",
            {"rope_parameters": STRETCHED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}},
            {},
        ),
        ("GPT2", {}, {}),
        ("GPT2", {"n_inner": 96, "tie_word_embeddings": False}, {"dtype": torch.float16}),
        ("Qwen2", {}, {}),
        ("Qwen2", {"rope_parameters": STRETCHED | {"rope_type": "yarn"}}, {}),
        ("Qwen3", {"head_dim": 32, "tie_word_embeddings": True}, {"dtype": torch.bfloat16}),
        ("Qwen3", {"head_dim": 32, "rope_parameters": STRETCHED | {"rope_type": "yarn", "attention_factor": 0.9}}, {}),
    ],
)
def test_text_models_give_the_log_probabilities_of_transformers(tmp_path, family, settings, saving):
    folder = tmp_path / "tiny"
    model_class = getattr(transformers, "GPT2LMHeadModel" if family == "GPT2" else f"{family}ForCausalLM")
    reference = saved(folder, model_class, DECODER | settings, **saving)
    tokenizer = vocabularies.byte_level(folder)
    prompts = [*vocabularies.TEXTS, " ".join(vocabularies.TEXTS)]
    # A token that is half a character, or ends the reply, would come without its log probabilities.
    options = {"temperature": 0, "num_predict": 1, "logit_bias": {tokenizer.token_to_id("a"): 100}}
    with Model(convert(folder)) as model:
        replies = model.generate(prompts, raw=True, top_logprobs=5, **options)
    for prompt, reply in zip(prompts, replies, strict=True):
        with torch.no_grad():
            expected = reference(torch.tensor([tokenizer.encode(prompt).ids])).logits[0, -1].log_softmax(-1)
        (chosen,) = reply.logprobs
        # Keys and values are cached as F16, which is good to about 5e-4 of logits that reach 5.
        assert chosen.logprob == pytest.approx(expected[tokenizer.token_to_id("a")].item(), abs=0.02)
        assert [top.logprob for top in chosen.top_logprobs] == pytest.approx(expected.topk(5).values.tolist(), abs=0.02)


@pytest.mark.parametrize(
    ("model_class", "pooling", "pool"),
    [
        ("BertModel", {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda rows: rows.mean(0)),
        ("BertModel", {"pooling_mode": "cls"}, lambda rows: rows[0]),
        ("BertForMaskedLM", None, lambda rows: rows.mean(0)),
        ("Qwen3Model", {"pooling_mode_lasttoken": True}, lambda rows: rows[-1]),
        ("Qwen2Model", {"pooling_mode": "lasttoken"}, lambda rows: rows[-1]),
    ],
)
def test_embedding_models_give_the_vectors_of_transformers(tmp_path, model_class, pooling, pool):
    folder, is_bert = tmp_path / "tiny", model_class.startswith("Bert")
    reference = saved(folder, getattr(transformers, model_class), SIZES if is_bert else DECODER).base_model
    tokenizer = vocabularies.wordpiece(folder) if is_bert else vocabularies.byte_level(folder, wrap="$A <unk>")
    if pooling:
        add_pooling(folder, pooling, "Normalize")
    with Model(convert(folder)) as model:
        vectors = model.embed(vocabularies.TEXTS)
    for text, vector in zip(vocabularies.TEXTS, vectors, strict=True):
        with torch.no_grad():
            expected = pool(reference(torch.tensor([tokenizer.encode(text).ids])).last_hidden_state[0]).numpy()
        np.testing.assert_allclose(vector, expected / np.linalg.norm(expected), atol=4e-3)
