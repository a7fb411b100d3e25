"""The dry run's figures against sizes worked out by hand, and the settings and files that change them."""

import sys
from dataclasses import replace

import gguf
import numpy as np
import pytest

from benchmarks.estimate import compare
from ollama_native import Model, ModelFileError
from ollama_native.estimate import CPU
from ollama_native.loading import load
from ollama_native.options import LoadOptions
from ollama_native.planning.shape import RECURRENT_SEQUENCES, default_windows
from ollama_native.request import ModelSpec
from ollama_native.runtime.worker import Worker
from tests import test_architectures
from tests.formats.ggufs import write_gguf
from tests.processes import python
from tests.test_architectures import GREEDY, HEAD, LAYERS, WIDTH, text, write_model

TOKENS = 1024
ON_CPU = LoadOptions(num_ctx=TOKENS, num_gpu=0, num_thread=1)
HEAD_CELL_BYTES = 2 * HEAD * 2
"""A key and a value of half floats."""
RANK = 8


def _uneven_heads(writer):
    writer.add_head_count_kv([1, 2])
    narrow = test_architectures._attention() | test_architectures._feed_forward()
    return {"output_norm": (WIDTH,)}, [narrow, narrow | dict.fromkeys(["attn_k", "attn_v"], (2 * HEAD, WIDTH))]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(test_architectures, "TRAINED_TOKENS", 8192)
        patch.setitem(test_architectures.FAMILIES, "deci", _uneven_heads)
        return {name: ModelSpec(name, (write_model(folder / name, name),)) for name in test_architectures.FAMILIES}


def write_adapter(path, scale, architecture="gemma2"):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", RANK)
    generator = np.random.default_rng(0)
    for name, shape in ("lora_a", (RANK, WIDTH)), ("lora_b", (WIDTH, RANK)):
        writer.add_tensor(f"blk.0.attn_output.weight.{name}", generator.normal(0, scale, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def estimated(spec, options=ON_CPU):
    """Also checks that the real load allocates what the dry run said."""
    estimates = []
    loaded = load(spec, options, estimates.append)
    contexts = [loaded.context, *(loaded.draft or ())[1:]]
    cache = sum(context.memory()[CPU][1] for context in contexts) + loaded.checkpoint_bytes
    assert (estimates[0].needs[CPU].cache, estimates[0].size_bytes) == (cache, loaded.size_bytes)
    return estimates[0]


def need(spec, options=ON_CPU):
    return estimated(spec, options).needs[CPU]


def reply(spec):
    with Model(spec, num_thread=1) as model:
        return model.generate(text(20, 0), **GREEDY)


def test_each_layer_counts_with_its_own_heads(tiny):
    assert need(tiny["deci"]).cache == (1 + 2) * HEAD_CELL_BYTES * TOKENS


def test_a_sliding_window_counts_in_full_since_its_cells_are_kept(tiny):
    assert need(tiny["gemma2"]).cache == LAYERS * HEAD_CELL_BYTES * TOKENS


def test_recurrent_layers_count_by_sequence_and_twice_for_checkpoints(tiny):
    state_bytes = (3 - 1) * WIDTH * 4
    assert need(tiny["lfm2"]).cache == 2 * (HEAD_CELL_BYTES * TOKENS + RECURRENT_SEQUENCES * state_bytes)


@pytest.mark.parametrize(
    ("cache_type", "flash_attention", "bytes_per_32"),
    [("q8_0", "", 34), ("Q4_0", "1", 18), ("q8_0", "0", 64), ("q3", "", 64)],
)
def test_the_cache_type_applies_with_flash_attention(tiny, monkeypatch, cache_type, flash_attention, bytes_per_32):
    monkeypatch.setenv("OLLAMA_KV_CACHE_TYPE", cache_type)
    monkeypatch.setenv("OLLAMA_FLASH_ATTENTION", flash_attention)
    assert need(tiny["qwen3moe"]).cache == LAYERS * 2 * bytes_per_32 * TOKENS
    assert np.isfinite([token.logprob for token in reply(tiny["qwen3moe"]).logprobs]).all()


def test_heads_that_cannot_be_quantised_keep_half_floats(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_KV_CACHE_TYPE", "q8_0")
    monkeypatch.setattr(test_architectures, "HEAD", 16)
    spec = ModelSpec("narrow", (write_model(tmp_path / "narrow", "qwen3moe"),))
    assert load(spec, ON_CPU).shape.cache_type == "f16"


def test_num_parallel_gives_each_request_a_whole_window(tiny, monkeypatch):
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "3")
    assert need(tiny["gemma2"]).cache == 3 * LAYERS * HEAD_CELL_BYTES * TOKENS
    prompts = [text(200, seed) for seed in range(3)]
    with Model(tiny["gemma2"], num_ctx=256, num_thread=1) as model:
        model.generate(prompts, **GREEDY)
        assert [each.cached_tokens for each in model.generate(prompts, **GREEDY)] == [200] * 3
        assert model.generate(text(300, 3), **GREEDY).truncated_tokens > 0


@pytest.mark.parametrize(
    ("vram_gib", "setting", "windows"),
    [(0, "", [4096]), (22, "", [4096]), (23, "", [32768, 4096]), (47, "0", [262144, 32768, 4096]), (80, "512", [512])],
)
def test_the_default_window_goes_by_vram(monkeypatch, vram_gib, setting, windows):
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", setting)
    assert default_windows(vram_gib * 2**30) == windows


def test_adapters_and_drafts_count_but_not_a_projector_that_is_never_loaded(tiny, tmp_path):
    spec, plain = tiny["gemma2"], need(tiny["gemma2"])
    adapted = replace(spec, adapters=(write_adapter(tmp_path / "lora", 1),))
    assert need(adapted).weights - plain.weights == 2 * RANK * WIDTH * 4
    (projector,) = write_gguf(tmp_path / "projector", architecture="clip")
    assert need(replace(spec, projectors=(projector,))) == plain
    drafted = need(replace(spec, draft=spec))
    assert (drafted.weights, drafted.cache) == (2 * plain.weights, 2 * plain.cache)


def test_an_adapter_changes_the_reply_unless_it_is_zero(tiny, tmp_path):
    plain = reply(tiny["gemma2"])
    zero, strong = (
        reply(replace(tiny["gemma2"], adapters=(write_adapter(tmp_path / str(scale), scale),))) for scale in (0, 1)
    )
    test_architectures.assert_close(zero, plain)
    assert abs(strong.logprobs[0].logprob - plain.logprobs[0].logprob) > 0.01


def test_an_adapter_that_does_not_belong_says_so(tiny, tmp_path):
    adapter = write_adapter(tmp_path / "lora", 1)
    with pytest.raises(ModelFileError, match=r"gpt2 cannot be loaded: .*arch mismatch"):
        load(replace(tiny["gpt2"], adapters=(adapter,)), ON_CPU)
    with pytest.raises(ModelFileError, match="is a LoRA adapter; name it as the ADAPTER"):
        load(ModelSpec("lora", (adapter,)), ON_CPU)


def test_a_models_own_draft_is_passed_over_if_it_cannot_draft(tiny, caplog):
    assert load(replace(tiny["gemma2"], draft=tiny["gpt2"]), ON_CPU).draft is not None
    spec = replace(tiny["gemma2"], draft=tiny["lfm2"])
    assert load(spec, ON_CPU).draft is None
    Worker(spec, ON_CPU).close()
    in_process, from_worker = caplog.messages
    assert in_process == from_worker
    assert in_process.startswith("gemma2 runs without its DRAFT: lfm2 cannot draft for gemma2: lfm2 is recurrent")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on the address space")
def test_an_allocation_that_fails_says_what_it_was_for(text_gguf):
    script = f"""
        import resource, psutil
        from pathlib import Path
        from ollama_native.loading import LoadOptions, ModelSpec, load

        def confine(estimate):
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9,) * 2)

        load(ModelSpec("m", (Path({str(text_gguf)!r}),)), LoadOptions(num_ctx=8192, num_gpu=0, num_thread=1), confine)
    """
    _, errors = python(script, {"OLLAMA_NUM_PARALLEL": "16"}).communicate()
    assert "NotEnoughMemoryError: m does not fit in memory: the cache and buffers for num_ctx 8192 could not" in errors


def test_the_estimate_is_near_the_peak_of_a_worker_with_a_full_cache(text_gguf, embedding_gguf):
    for path in text_gguf, embedding_gguf:
        comparison = compare(ModelSpec(path.name, (path,)), LoadOptions(num_ctx=256, num_gpu=0))
        assert comparison.close_enough, str(comparison)
