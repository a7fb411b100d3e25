"""Adapters that PEFT saved, converted and run, against PEFT itself."""

import numpy as np
import peft
import pytest
import torch
import transformers

from ollama_native import Model
from ollama_native.store.creating import create
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.store import Store
from tests.formats import vocabularies
from tests.formats.reference import DECODER, saved
from tests.models import TEXT_MODEL


@pytest.fixture
def adapted(tmp_path, monkeypatch):
    """Gives a transformers model a seeded adapter, and returns that with our model of `source` plus the adapter."""
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))

    def adapt(base, source, deviation, **settings):
        reference = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=6, **settings)).eval()
        torch.manual_seed(1)
        for name, parameter in reference.named_parameters():
            if "lora_" in name:
                parameter.data.normal_(0, deviation)
        reference.save_pretrained(tmp_path / "lora", save_embedding_layers="lm_head" in settings["target_modules"])
        create("adapted", Modelfile.parse(f"FROM {source}\nADAPTER lora", tmp_path), Store())
        return reference, Model("adapted", num_ctx=256)

    return adapt


@torch.no_grad()
def errors(model, reference, prompts, encode):
    """Of our five highest log probabilities after each prompt: from PEFT's, and from those of the bare base."""
    options = {"temperature": 0, "num_predict": 1, "logit_bias": {encode("a")[0]: 100}}
    replies = model.generate(prompts, raw=True, top_logprobs=5, **options)
    ours = np.array([[top.logprob for top in reply.logprobs[0].top_logprobs] for reply in replies])

    def error():
        logits = torch.stack([reference(torch.tensor([encode(prompt)])).logits[0, -1] for prompt in prompts])
        return np.abs(ours - logits.log_softmax(-1).topk(5).values.numpy())

    with_adapter = error()
    with reference.disable_adapter():
        return with_adapter, error()


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Llama", {"target_modules": "all-linear"}),
        ("Llama", {"target_modules": ["q_proj", "k_proj"], "use_rslora": True}),
        ("Llama", {"target_modules": ["embed_tokens", "lm_head"]}),
        (
            "Qwen2",
            {"target_modules": "all-linear", "rank_pattern": {"k_proj": 2}, "alpha_pattern": {r"1\.mlp\..*": 20}},
        ),
        ("Qwen3", {"target_modules": "all-linear", "rank_pattern": {"v_proj": 9}, "use_rslora": True}),
    ],
)
def test_tiny_models_give_the_log_probabilities_of_peft(tmp_path, adapted, family, settings):
    widths = {} if family == "Qwen2" else {"head_dim": 32}
    base = saved(tmp_path / "tiny", getattr(transformers, f"{family}ForCausalLM"), DECODER | widths)
    tokenizer = vocabularies.byte_level(tmp_path / "tiny")
    reference, model = adapted(base, "./tiny:F32", 0.15, **settings)
    with model:
        error, unadapted = errors(model, reference, vocabularies.TEXTS, lambda text: tokenizer.encode(text).ids)
    # Keys, values and the adapter are F16.
    assert error.max() < 0.02
    assert unadapted.max() > 0.2


def test_the_real_model_at_q8_0_follows_peft(adapted, text_gguf):
    repository = TEXT_MODEL.removeprefix("hf.co/")
    base = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    reference, model = adapted(base, text_gguf, 0.1, target_modules="all-linear")
    prompts = ["The capital of France is", "def add(a, b):\n    return", "Once upon a time, there", "1, 2, 3, 4,"]
    with model:
        error, unadapted = errors(
            model, reference, prompts, transformers.AutoTokenizer.from_pretrained(repository).encode
        )
    # Without an adapter, Q8_0 moves these log probabilities by 0.1 on average.
    assert error.mean() < 0.2
    assert unadapted.mean() > 0.7
