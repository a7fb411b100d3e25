"""Which adapters `create` takes. `tests/formats/test_peft.py` checks what they do."""

import shutil

import numpy as np
import pytest

from ollama_native.errors import ModelFileError
from ollama_native.store.creating import create
from ollama_native.store.modelfile import Modelfile
from tests.formats.adapters import QUERY, tiny_adapter
from tests.formats.checkpoints import VOCAB_SIZE, tiny_llama
from tests.formats.ggufs import write_gguf
from tests.store.stores import contents

A, B = f"{QUERY}.lora_A.weight", f"{QUERY}.lora_B.weight"
EMBEDDINGS = "base_model.model.model.embed_tokens.lora_embedding_"


@pytest.fixture
def make(store, tmp_path):
    tiny_llama(tmp_path / "tiny")
    create("base", Modelfile("./tiny", tmp_path), store)
    return lambda name, text: create(name, Modelfile.parse(text, tmp_path), store)


def test_each_way_to_name_an_adapter_gives_the_same_layer(make, tmp_path):
    tiny_adapter(tmp_path / "lora")
    adapters = make("m", "FROM base\nADAPTER lora").adapters
    (tmp_path / "converted").mkdir()
    shutil.copy(*adapters, tmp_path / "converted" / "lora.gguf")
    for text in (
        "FROM ./tiny:Q4_0\nADAPTER lora/adapter_model.safetensors",
        "FROM base\nADAPTER converted/lora.gguf",
        "FROM base\nADAPTER converted",
        "FROM base\nFROM converted/lora.gguf",
        "FROM m",
    ):
        assert make("n", text).adapters == adapters


def test_an_adapter_replaces_the_inherited_one(make, tmp_path):
    tiny_adapter(tmp_path / "one")
    tiny_adapter(tmp_path / "two", lora_alpha=2)
    make("m", "FROM base\nADAPTER one")
    assert make("n", "FROM m\nADAPTER two").adapters == make("o", "FROM base\nADAPTER two").adapters


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        ({}, {"use_dora": True}, "use_dora in adapter_config.json is not supported; merge it"),
        ({}, {"alora_invocation_tokens": [1]}, "alora_invocation_tokens"),
        ({}, {"init_lora_weights": "pissa_niter_4"}, "weights that pissa_niter_4 had changed"),
        ({}, {"peft_type": "IA3"}, "does not describe a LoRA"),
        ({}, {"lora_alpha": 0}, "lora_alpha .* must be a positive number"),
        ({}, {"lora_alpha": "8"}, "malformed"),
        ({}, {"alpha_pattern": {"(": 1}}, "malformed"),
        ({"base_model.model.lm_head.weight": (VOCAB_SIZE, 64)}, {}, "lm_head.weight is no LoRA factor"),
        ({f"{QUERY}.base_layer.bias": (64,)}, {}, "bias is no LoRA factor"),
        ({A.replace("model.layers", "vision_tower.layers"): (4, 64)}, {}, "no LoRA factor of the text model"),
        ({EMBEDDINGS + "A": (4, VOCAB_SIZE), EMBEDDINGS + "B": (64, 4)}, {}, "which this model ties together"),
        ({B: None}, {}, "only one of the two factors of blk.0.attn_q.weight"),
        ({A: None, B: None}, {}, "has no LoRA tensors"),
        ({A: (4, 128)}, {}, "does not fit the model: .*blk.0.attn_q.weight"),
        ({B: (64, 8)}, {}, "does not fit the model"),
        ({A.replace(".0.", ".1."): (4, 64), B.replace(".0.", ".1."): (64, 4)}, {}, "has no tensor blk.1.attn_q"),
        ({B: np.full((64, 4), np.nan, np.float32)}, {}, "not numbers"),
        ({B: np.zeros((64, 4), np.int8)}, {}, "is I8"),
    ],
)
def test_a_peft_adapter_that_would_act_otherwise_is_refused(make, store, tmp_path, tensors, config, message):
    tiny_adapter(tmp_path / "lora", tensors, **config)
    before = contents(store)
    with pytest.raises(ModelFileError, match=message):
        make("m", "FROM base\nADAPTER lora")
    assert contents(store) == before


@pytest.mark.parametrize("name", ["adapter_config.json", "adapter_model.safetensors"])
def test_a_missing_file_is_named(make, tmp_path, name):
    (tiny_adapter(tmp_path / "lora") / name).unlink()
    with pytest.raises(ModelFileError, match=f"it has no {name}"):
        make("m", "FROM base\nADAPTER lora")


def test_an_adapter_for_another_model_is_refused(make, tmp_path):
    tiny_adapter(tmp_path / "lora")
    (converted,) = make("m", "FROM base\nADAPTER lora").adapters
    tiny_llama(tmp_path / "wide", width=128)
    write_gguf(tmp_path / "phi.gguf", architecture="phi3")
    for text, message in [
        (f"FROM ./wide\nADAPTER {converted}", "does not fit the model: its factors of blk.0.attn_q.weight"),
        (f"FROM phi.gguf\nADAPTER {converted}", "it is for llama, and the model is phi3"),
        ("FROM phi.gguf\nADAPTER lora", "the model is phi3; use a GGUF file of the adapter"),
        (f"FROM {converted}", "is not a model, but an adapter"),
        ("FROM ./lora", "is a LoRA adapter; .* ADAPTER"),
    ]:
        with pytest.raises(ModelFileError, match=message):
            make("n", text)
