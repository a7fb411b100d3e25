"""Files that the real Ollama converts from the tiny checkpoints give the logits of transformers."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from compat.sides import Side
from ollama_native import Model
from ollama_native.store.creating import create
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.store import Store
from tests.families import compare, tiny
from tests.formats import vocabularies
from tests.formats.reference import errors
from tests.library import layouts
from tests.library.replies import logits

UNKNOWN_TO_OLLAMA = {"embedding_gemma", "qwen3_moe", "mistral", "gpt2", "smolvlm", "qwen3_5_text"}
"""It has no converter for them."""
FAMILIES = sorted(layouts.LAYOUTS.keys() - UNKNOWN_TO_OLLAMA)
_OTHER_TOWERS = ("v.", "mm.")
_UNUSED_KEYS = ("general.", "vision", "image_token_id", "norm_top_k_prob")
_LISTS = [f"tokenizer.ggml.{key}" for key in ("tokens", "token_type", "scores", "merges")]


def as_ollama_reads_it(source, folder):
    """With the keys that the published checkpoints have, or that Ollama would tell from their number of layers."""
    shutil.copytree(source, folder)
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    if config["model_type"] == "gemma3":
        config |= {key: text[key] for key in ("num_attention_heads", "num_key_value_heads")}
    elif config["model_type"] == "gpt_oss":
        config["experts_per_token"] = config["num_experts_per_tok"]
        config["initial_context_length"] = config["rope_scaling"]["original_max_position_embeddings"]
    elif "num_local_experts" in text:
        text["num_experts"] = text["num_local_experts"]
    (folder / "config.json").write_text(json.dumps(config))
    tensors = load_file(path := folder / "model.safetensors")
    save_file(
        {name: each.float() if each.dtype == torch.float64 else each.clone() for name, each in tensors.items()}, path
    )
    return folder


@pytest.fixture(scope="session")
def side(tmp_path_factory, dead_end):
    home = tmp_path_factory.mktemp("converter")
    with Side.ollama(home, home / "store", dead_end).serving() as side:
        yield side


@pytest.fixture(scope="session")
def created(side):
    """Gives the model that Ollama's `create` makes of a tiny checkpoint, by its name or from a folder."""

    @cache
    def convert(name, source=None):
        folder = as_ollama_reads_it(source or layouts.checkpoint(name), side.home / name)
        side.call("create", model=name, files={path.name: side.upload(path) for path in folder.glob("*.*")})
        return Store(side.store).resolve(name)

    return convert


def widened(spec, path):
    """No value changes. In 16 bits, llama.cpp would round what each matrix is multiplied by, too."""
    made = layouts.Blob.read(spec.weights[0])
    made.tensors = {name: v if v.dtype == np.uint8 else v.astype(np.float32) for name, v in made.tensors.items()}
    return made.write(path)


def stored_type(spec):
    return "F16" if layouts.Blob.read(spec.weights[0]).tensors["token_embd.weight"].dtype == np.float16 else "BF16"


@pytest.mark.parametrize("name", FAMILIES)
def test_its_file_gives_the_logits_of_our_conversion(name, created, record_property):
    spec = created(name)
    worst = errors(logits(spec), logits(layouts.ours(name, stored_type(spec)))).max()
    record_property("error", float(worst))
    assert worst < tiny.oracle(name).tolerance()


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "gpt_oss_mxfp4"])
def test_its_file_gives_the_logits_of_transformers(name, created, tmp_path, record_property):
    spec, oracle = created(name), tiny.oracle(name)
    # From F32, Ollama rounds a layer's seven matrices to F16, beside the five things that are rounded anyway.
    limit = oracle.tolerance() * ((5 + 7) / 5 if stored_type(spec) == "F16" else 1) ** 0.5
    record_property("error", compare.assert_same_logits(widened(spec, tmp_path / "wide.gguf"), oracle, limit=limit))


@pytest.mark.parametrize("name", FAMILIES)
def test_its_file_splits_text_as_the_checkpoint_does(name, created):
    oracle = tiny.oracle(name)
    marks = "".join(f"{token.content}word " for token in oracle.tokenizer.get_added_tokens_decoder().values())
    with Model(created(name)) as found, Model(layouts.ours(name)) as expected:
        for text in [*vocabularies.CORPUS, marks.replace("<image_soft_token>", "")]:
            assert found.tokenize(text) == expected.tokenize(text)


@pytest.mark.parametrize("name", sorted(UNKNOWN_TO_OLLAMA))
def test_it_cannot_convert_the_others(name, created):
    with pytest.raises(AssertionError, match="unsupported architecture"):
        created(name)


@pytest.mark.parametrize("name", ["gemma3", "qwen3_5", "glm4_moe_lite"])
def test_it_runs_what_we_quantise_of_its_file(name, created, side):
    store, options = Store(side.store), {"num_ctx": 256, "num_thread": 1, "num_predict": 1, "temperature": 0}
    small = create(f"{name}:small", Modelfile(created(name).name), store, quantize="Q8_0")
    reply = side.call("generate", model=small.name, prompt="the quick fox", raw=True, options=options, keep_alive=0)
    with Model(small.weights[0], num_ctx=256, num_thread=1) as model:
        assert reply["response"] == model.generate("the quick fox", raw=True, num_predict=1, temperature=0).text != ""


@pytest.mark.parametrize("name", FAMILIES)
def test_the_layouts_of_the_default_suite_are_ollamas(name, created):
    real, made = layouts.Blob.read(created(name).weights[0]), layouts.blob(name)

    def keys(blob):
        return {key: value for key, value in blob.keys.items() if not key.startswith((*_UNUSED_KEYS, *_LISTS))}

    assert (made.architecture, keys(made)) == (real.architecture, keys(real))
    assert len(made.keys[_LISTS[0]]) == len(real.keys[_LISTS[0]])
    names = {name for name in real.tensors if not name.startswith(_OTHER_TOWERS)}
    assert names == {name for name in made.tensors if not name.startswith(_OTHER_TOWERS)}
    for each in names:
        found, expected = made.tensors[each].astype(real.tensors[each].dtype), real.tensors[each]
        # Go takes the exponential in `ssm_a` in double precision.
        np.testing.assert_allclose(found.astype(float), expected.astype(float), 2**-22, strict=True, err_msg=each)
