"""Experts, sliding windows and recurrent layers as people download them: written by llama.cpp's own converter.

Each is a tiny seeded checkpoint of transformers, wide enough for K-quants, and transformers gives the right logits.
"""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers

from ollama_native.formats import upstream
from ollama_native.native import core
from tests.formats import vocabularies
from tests.models import native_model
from tests.saving import assert_states_are_restored
from tests.test_architectures import SAMPLING, assert_nothing_changes_a_reply

WIDTH, VOCAB_SIZE = 256, 448
TOKENS = np.random.default_rng(0).integers(3, VOCAB_SIZE, 80).tolist()
SIZES = {
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": 1024,
    "vocab_size": VOCAB_SIZE,
    "initializer_range": WIDTH**-0.5,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
EXPERTS = {"head_dim": 64, "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": WIDTH}
FAMILIES = {
    # Five layers with a window, and one without.
    "Gemma3": {"head_dim": 64, "query_pre_attn_scalar": 64, "sliding_window": 16, "num_hidden_layers": 6},
    "Qwen3Moe": EXPERTS | {"norm_topk_prob": True},
    # Mamba 2, then attention. The converter reorders whole heads, which is only right if all of each is rotated.
    "Bamba": {
        "attn_layer_indices": [1],
        "mamba_n_heads": 8,
        "mamba_d_head": 64,
        "mamba_d_state": 32,
        "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0, "partial_rotary_factor": 1.0},
    },
    # A gated delta net, then attention, both with experts.
    "Qwen3Next": EXPERTS
    | {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 64,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "shared_expert_intermediate_size": WIDTH,
    },
}
OURS = {"Gemma3", "Qwen3Moe"}
WEIGHT_ERRORS = {"F16": 0.001, "Q8_0": 0.008, "Q6_K": 0.02, "Q5_K_M": 0.04, "Q4_K_M": 0.075}
"""What rounding to each type, and the activations with it, does to one product of normal values, as a share of it."""
GROWTH = 7
"""Errors add in quadrature over some 25 products. On llama.cpp's own kernels they grow up to 5.3 times."""

CONVERT = """
import runpy, sys
tools, *folders = sys.argv[1:]
sys.path[:0] = [tools, f"{tools}/gguf-py"]
import conversion.base
# It knows a pre-tokenizer by the hash of a published vocabulary.
conversion.base.TextModel.get_vocab_base_pre = lambda *_: "qwen2"
for folder in folders:
    sys.argv[1:] = [folder, "--outtype", "f16", "--outfile", f"{folder}/F16.gguf"]
    sys.argv += ["--no-mtp"] * ("Qwen3Next" in folder)  # transformers saves no layer that predicts further tokens
    runpy.run_path(f"{tools}/convert_hf_to_gguf.py", run_name="__main__")
"""


@dataclass(frozen=True)
class Converted:
    folder: Path
    logits: np.ndarray
    """Those of transformers, after each of `TOKENS`."""

    def at(self, type_name):
        path = self.folder / f"{type_name}.gguf"
        if not path.exists():
            core.quantize(self.folder / "F16.gguf", path, type_name, 1)
        return path


def convert_by_upstream(folders):
    """In a process of its own, as it needs its own `gguf` package."""
    result = subprocess.run([sys.executable, "-c", CONVERT, upstream.tree(), *folders], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def save(folder, family):
    tokenizer = vocabularies.byte_level(folder)
    tokenizer.add_tokens([f"<spare{token}>" for token in range(tokenizer.get_vocab_size(), VOCAB_SIZE)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>").save_pretrained(folder)
    torch.manual_seed(0)
    model_class = getattr(transformers, f"{family}ForCausalLM")
    model = model_class(model_class.config_class(**SIZES | FAMILIES[family])).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            # Norms that are all alike would hide a swapped one.
            if parameter.dim() == 1:
                parameter += 0.1 * torch.randn_like(parameter)
            # The usual start forgets the state within a token or two.
            if name.endswith("A_log"):
                parameter.uniform_(-4, -1)
        model.save_pretrained(folder)
        return Converted(folder, model(torch.tensor([TOKENS]), use_cache=False).logits[0].numpy())


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    saved = {family: save(tmp_path_factory.mktemp(family), family) for family in FAMILIES}
    convert_by_upstream(each.folder for each in saved.values())
    return saved


@pytest.fixture
def converted(family, families):
    return families[family]


def cases(*type_names):
    """tests/formats checks the families that we convert ourselves unquantised."""
    return [(family, name) for family in FAMILIES for name in type_names if name != "F16" or family not in OURS]


def logits_in_runs(path, lengths):
    context = core.Context(native_model(path), n_ctx=256, n_batch=128, n_seq=1, n_outputs=128, threads=2)
    rows = []
    for length in lengths:
        batch = core.Batch()
        batch.add(0, TOKENS[len(rows) : len(rows) + length], len(rows), length)
        assert context.process(batch)
        rows += map(context.logits, range(length))
    return np.array(rows)


@pytest.mark.parametrize(("family", "type_name"), cases(*WEIGHT_ERRORS))
def test_logits_match_those_of_transformers(converted, type_name, record_property):
    path = converted.at(type_name)
    assert type_name.removesuffix("_M") in {tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}
    logits = logits_in_runs(path, [60, 1, 1, 2, 16])
    errors = np.linalg.norm(logits - converted.logits, axis=1) / np.linalg.norm(converted.logits, axis=1)
    # Not the worst, since rounding sends a few tokens to another expert.
    record_property("typical_error", typical := float(np.quantile(errors, 0.9 if type_name == "F16" else 0.5)))
    assert typical < GROWTH * WEIGHT_ERRORS[type_name]


@pytest.mark.parametrize("sampling", SAMPLING, ids=str)
@pytest.mark.parametrize(("family", "type_name"), cases("F16", "Q4_K_M"))
def test_a_reply_is_the_same_cold_or_cached_alone_or_among_eight_drafted_or_not(
    converted, type_name, sampling, monkeypatch
):
    assert_nothing_changes_a_reply(converted.at(type_name), sampling, monkeypatch)


@pytest.mark.parametrize("family", ["Bamba", "Qwen3Next"])
def test_a_reply_is_the_same_after_a_recurrent_state_from_the_disk(families, family, tmp_path, monkeypatch):
    assert_states_are_restored(families[family].at("Q4_K_M"), tmp_path, monkeypatch)
