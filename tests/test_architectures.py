"""Families that our converter does not cover, as tiny GGUF files of random weights.

Each keeps its past differently: in a sliding window, in a recurrent state, or under learned positions. Whatever the
engine does with its cache, a reply must be the one that a fresh model gives to that prompt alone.
"""

import os
import pickle
import random
import string
import subprocess
import sys

import gguf
import numpy as np
import pytest

from ollama_native import Model
from ollama_native.native import core, kernels
from tests.engine.steps import make_drafts_free, watch

WIDTH, HIDDEN, HEAD, LAYERS, EXPERTS = 64, 96, 32, 2, 4
TRAINED_TOKENS, WINDOW_TOKENS = 256, 16
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
GREEDY = {
    "raw": True,
    "temperature": 0,
    "num_predict": 8,
    "top_logprobs": 5,
    # Random weights would otherwise end the reply early, or repeat one token.
    "logit_bias": {TOKENS.index("</s>"): -100},
    "repeat_penalty": 1.5,
}
SAMPLING = [{"temperature": 0}, {"temperature": 0.8, "seed": 7}]
ROUNDING = 0.1
"""A last-bit difference can flip an 8-bit activation, which moves a log probability by up to about this much."""


def _attention(*norms):
    shapes = {"attn_q": (WIDTH, WIDTH), "attn_k": (HEAD, WIDTH), "attn_v": (HEAD, WIDTH), "attn_output": (WIDTH, WIDTH)}
    return shapes | dict.fromkeys(norms, (HEAD,))


def _feed_forward():
    return {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}


def _sliding_window(writer):
    writer.add_head_count_kv(1)
    writer.add_sliding_window(WINDOW_TOKENS)
    writer.add_attn_logit_softcapping(5.0)
    layer = _attention() | _feed_forward() | {"post_attention_norm": (WIDTH,), "post_ffw_norm": (WIDTH,)}
    return {"output_norm": (WIDTH,)}, [layer] * LAYERS


def _hybrid(writer):
    writer.add_head_count_kv([0, 1])
    writer.add_shortconv_l_cache(3)
    convolution = {
        "shortconv.conv": (WIDTH, 3),
        "shortconv.in_proj": (3 * WIDTH, WIDTH),
        "shortconv.out_proj": (WIDTH, WIDTH),
    }
    layers = [convolution, _attention("attn_q_norm", "attn_k_norm")]
    return {"token_embd_norm": (WIDTH,)}, [layer | _feed_forward() for layer in layers]


def _experts(writer):
    writer.add_head_count_kv(1)
    writer.add_expert_count(EXPERTS)
    # All of them, because rounding could otherwise change which are chosen.
    writer.add_expert_used_count(EXPERTS)
    writer.add_expert_feed_forward_length(HIDDEN)
    experts = {f"{name}_exps": (EXPERTS, *shape) for name, shape in _feed_forward().items()}
    layer = _attention("attn_q_norm", "attn_k_norm") | experts | {"ffn_gate_inp": (EXPERTS, WIDTH)}
    return {"output_norm": (WIDTH,)}, [layer] * LAYERS


def _learned_positions(writer):
    writer.add_layer_norm_eps(1e-5)
    layer = {"attn_qkv": (3 * WIDTH, WIDTH), "attn_output": (WIDTH, WIDTH)}
    layer |= {"ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    return {"output_norm": (WIDTH,), "position_embd": (TRAINED_TOKENS, WIDTH)}, [layer] * LAYERS


FAMILIES = {"gemma2": _sliding_window, "lfm2": _hybrid, "qwen3moe": _experts, "gpt2": _learned_positions}


def write_model(path, architecture):
    """Matrices are Q8_0, so that they run on our kernels. Each byte of a prompt is a token."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(TRAINED_TOKENS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(WIDTH // HEAD)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    writer.add_token_types([gguf.TokenType.CONTROL] * 3 + [gguf.TokenType.BYTE] * 256)
    writer.add_add_space_prefix(False)
    shapes, layers = FAMILIES[architecture](writer)
    shapes["token_embd"] = (len(TOKENS), WIDTH)
    for index, layer in enumerate(layers):
        whole = layer | {"attn_norm": (WIDTH,)} | ({} if architecture == "mamba" else {"ffn_norm": (WIDTH,)})
        shapes |= {f"blk.{index}.{name}": shape for name, shape in whole.items()}
    generator = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = generator.normal(float(len(shape) == 1), shape[-1] ** -0.5, shape).astype(np.float32)
        if name.endswith((".ssm_a", ".ssm_d", ".bias")):
            writer.add_tensor(name, -np.abs(values) / 10)
        elif len(shape) > 1 and shape[-1] % 32 == 0:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)
        else:
            writer.add_tensor(f"{name}.weight", values)
        if architecture == "gpt2" and not name.endswith("_embd"):
            writer.add_tensor(f"{name}.bias", generator.normal(0, 0.1, shape[0]).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture(scope="module", params=FAMILIES)
def path(request, tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("families") / f"{request.param}.gguf", request.param)


def text(length, seed):
    return "".join(random.Random(seed).choices(string.ascii_letters, k=length))


def load(path, **options):
    return Model(path, num_thread=1, **options)


def alone(path, prompt, **options):
    with load(path, draft_num_predict=0) as model:
        return model.generate(prompt, **GREEDY | options)


def on_our_kernels():
    return kernels() != "off" and not any(device.is_gpu for device in core.devices())


def assert_same(reply, expected):
    """To the last bit where our kernels run."""
    if on_our_kernels():
        assert (reply.text, reply.logprobs) == (expected.text, expected.logprobs)
    assert_close(reply, expected)


def assert_close(reply, expected):
    """Random weights give many near-ties, so the replies are compared up to the first token in which they differ."""
    for ours, theirs in zip(reply.logprobs, expected.logprobs, strict=False):
        likeliest = [[other.logprob for other in token.top_logprobs] for token in (ours, theirs)]
        assert likeliest[0] == pytest.approx(likeliest[1], abs=ROUNDING)
        if ours.bytes != theirs.bytes:
            return
    assert reply.generated_tokens == expected.generated_tokens


def assert_nothing_changes_a_reply(path, sampling, monkeypatch):
    """Not the cache, other requests, drafts or the number of threads."""
    if not on_our_kernels():
        pytest.skip("other kernels round differently for each size of batch")
    prompts = [f"{text(40, 0)}{client}{text(3 * client, client)}" for client in range(8)]
    options = GREEDY | sampling | {"num_predict": 12}
    expected = [alone(path, prompt, **options) for prompt in prompts]
    make_drafts_free(monkeypatch)
    steps = watch(monkeypatch)
    with Model(path, num_thread=2) as model:
        assert "ollama-native" in model.backend
        together, again = (model.generate(prompts, **options) for _ in range(2))
        steps.clear()
        singly = [model.generate(prompt, **options) for prompt in prompts]
    assert len(steps) < 8 * 12, "earlier replies should have served as drafts"
    assert any(reply.cached_tokens for reply in again)
    for reply, wanted in zip(together + again + singly, expected * 3, strict=True):
        assert_same(reply, wanted)


@pytest.mark.all_cores
@pytest.mark.parametrize("sampling", SAMPLING, ids=str)
def test_a_reply_is_the_same_cold_or_cached_alone_or_among_eight_drafted_or_not(path, sampling, monkeypatch):
    assert_nothing_changes_a_reply(path, sampling, monkeypatch)


def test_our_kernels_agree_with_upstreams(path):
    prompts = [text(length, length) for length in (1, 7, 70)]
    script = (
        "import pickle, sys, ollama_native\n"
        "path, prompts, options = pickle.load(sys.stdin.buffer)\n"
        "pickle.dump(ollama_native.Model(path, num_thread=1).generate(prompts, **options), sys.stdout.buffer)"
    )
    child = subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps((path, prompts, GREEDY)),
        env=os.environ | {"OLLAMA_NATIVE_KERNELS": "off"},
        stdout=subprocess.PIPE,
        check=True,
    )
    for prompt, expected in zip(prompts, pickle.loads(child.stdout), strict=True):
        assert_close(alone(path, prompt), expected)


@pytest.mark.parametrize("num_batch", [5, 256])
def test_prompts_together_equal_each_alone(path, num_batch):
    prompts = [text(length, length) for length in (1, 2, 7, 20, 33, 40)]
    with load(path, num_batch=num_batch) as model:
        replies = model.generate(prompts, **GREEDY)
    for prompt, reply in zip(prompts, replies, strict=True):
        assert_same(reply, alone(path, prompt))


def test_a_continued_prompt_uses_the_cache(path):
    first = text(40, 0)
    with load(path) as model:
        model.generate(first, **GREEDY | {"num_predict": 1})
        reply = model.generate(first + text(10, 1), **GREEDY)
    assert reply.cached_tokens == 41
    assert_same(reply, alone(path, first + text(10, 1)))


def test_a_prompt_that_branches_off_a_cached_one(path):
    first = text(60, 0)
    with load(path) as model:
        model.generate(first, **GREEDY)
        reply = model.generate(first[:30] + text(3, 1), **GREEDY)
    assert_same(reply, alone(path, first[:30] + text(3, 1)))


def test_a_branch_after_other_prompts_have_filled_the_cache(path):
    first = text(60, 0)
    with load(path) as model:
        model.generate(text(150, 1), **GREEDY)
        model.generate(first, **GREEDY)
        model.generate(text(120, 2), **GREEDY)
        model.generate(text(50, 3), **GREEDY)
        reply = model.generate(first[:20], **GREEDY)
    assert_same(reply, alone(path, first[:20]))


def test_a_reply_outgrows_the_window(path):
    with load(path) as model:
        reply = model.generate(text(TRAINED_TOKENS - 10, 0), **GREEDY | {"num_predict": 30})
    assert (reply.done_reason, reply.generated_tokens) == ("length", 30)
    assert np.isfinite([token.logprob for token in reply.logprobs]).all()


def test_a_shift_changes_neither_other_prompts_nor_its_own_repeat(path):
    with load(path, num_ctx=64) as model:
        model.generate(text(20, 5), **GREEDY)
        shifted = [model.generate(text(60, 1), **GREEDY | {"num_predict": 80}) for _ in range(2)]
        assert_same(model.generate(text(20, 5), **GREEDY), alone(path, text(20, 5)))
    assert_same(*shifted)


def test_replies_that_do_not_fit_the_cache_together(path):
    prompts = [text(30, seed) for seed in range(4)]
    with load(path) as model:
        replies = model.generate(prompts, **GREEDY | {"num_predict": 80})
    for prompt, reply in zip(prompts, replies, strict=True):
        assert_same(reply, alone(path, prompt, num_predict=80))
