"""A prompt that one load has read is not computed by the next, and the reply is the same."""

import os
import shutil
import threading
import weakref
from functools import partial
from types import SimpleNamespace

import pytest

import ollama_native
from ollama_native import InvalidRequestError, Model, settings
from ollama_native.engine import loop
from ollama_native.planning import prompt_cache
from ollama_native.request import ModelSpec
from ollama_native.runtime.worker import Worker
from ollama_native.store import editing
from ollama_native.store.creating import create
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.prompt_blocks import BlockFolder
from ollama_native.store.store import Store
from tests import test_architectures
from tests.engine.steps import watch
from tests.models import assert_same_reply
from tests.processes import PATIENCE_S, python, wait_until
from tests.saving import assert_states_are_restored, load_patiently, save_in
from tests.server.running import Server
from tests.test_architectures import GREEDY, WIDTH, alone, assert_close, assert_same, load, text, write_model
from tests.test_estimate import write_adapter
from tests.test_prefixes import RULES

PROMPT = text(200, 0)
SAVED_TOKENS = 192


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    save_in(tmp_path / "prompts", monkeypatch)
    return tmp_path / "prompts"


@pytest.fixture
def tiny(tmp_path):
    return write_model(tmp_path / "tiny.gguf", "qwen3moe")


@pytest.fixture
def store(tiny, tmp_path, monkeypatch):
    """It has the model `tiny`, and the saved prompts in their default place."""
    monkeypatch.delenv("OLLAMA_NATIVE_PROMPT_CACHE_DIR")
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "models"))
    create("tiny", Modelfile(str(tiny)), Store())
    return Store()


def blocks(folder):
    return sorted(folder.glob("*.kv"), key=lambda path: int(path.stem.partition("-")[2]))


def test_a_real_model_reads_a_system_prompt_from_the_disk_and_answers_the_same(text_gguf, monkeypatch):
    options = {"temperature": 0, "num_predict": 4, "top_logprobs": 2}

    def ask(question):
        with Model(text_gguf, num_ctx=256, draft_num_predict=0) as model:
            messages = [{"role": "system", "content": RULES}, {"role": "user", "content": question}]
            return SimpleNamespace(backend=model.backend), model.chat(messages, **options)

    ask("Why is the sky blue?")
    steps = watch(monkeypatch)
    model, restored = ask("Name a fruit.")
    assert restored.cached_tokens == 64
    assert sum(steps) == restored.prompt_tokens - 64 + restored.generated_tokens - 1
    monkeypatch.delenv("OLLAMA_NATIVE_PROMPT_CACHE")
    _, cold = ask("Name a fruit.")
    assert cold.cached_tokens == 0
    assert_same_reply(model, restored, cold, options)


@pytest.mark.parametrize(("family", "shared"), [("gemma2", 96), ("qwen3moe", 64), ("gpt2", 64)])
def test_all_or_part_of_a_prompt_is_restored_to_the_last_bit(family, shared, tmp_path, folder):
    path, branch = write_model(tmp_path / "model.gguf", family), PROMPT[:100] + text(50, 1)
    cold_branch = alone(path, branch)
    shutil.rmtree(folder)
    cold, restored, restored_branch = (alone(path, prompt) for prompt in (PROMPT, PROMPT, branch))
    assert (cold.cached_tokens, restored.cached_tokens, restored_branch.cached_tokens) == (0, SAVED_TOKENS, shared)
    assert_same(restored, cold)
    assert_same(restored_branch, cold_branch)


@pytest.mark.parametrize("parallel", ["", "1"])
@pytest.mark.parametrize("family", ["gemma2", "gpt2", "lfm2"])
def test_prompts_that_each_fill_the_pool_take_turns_and_are_all_restored(family, parallel, tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", parallel)
    path, prompts = write_model(tmp_path / "model.gguf", family), [text(200, seed) for seed in range(3)]
    expected = [alone(path, prompt) for prompt in prompts]
    with load(path) as model:
        replies = model.generate(prompts * 2, **GREEDY)
    for reply, cold in zip(replies, expected * 2, strict=True):
        assert reply.cached_tokens >= SAVED_TOKENS
        assert_same(reply, cold)


def without_attention(writer):
    inner, state, rank = 2 * WIDTH, 16, 4
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_time_step_rank(rank)
    layer = {"in": (2 * inner, WIDTH), "conv1d": (inner, 4), "x": (rank + 2 * state, inner), "dt": (inner, rank)}
    layer |= {"a": (inner, state), "out": (WIDTH, inner)} | dict.fromkeys(("conv1d.bias", "dt.bias", "d"), (inner,))
    return {"output_norm": (WIDTH,)}, [{f"ssm_{name}": shape for name, shape in layer.items()}] * 2


@pytest.mark.parametrize("family", ["lfm2", "mamba"])
def test_a_hybrid_or_recurrent_model_is_restored_to_the_last_bit(family, tmp_path, monkeypatch):
    monkeypatch.setitem(test_architectures.FAMILIES, "mamba", without_attention)
    assert_states_are_restored(write_model(tmp_path / "model.gguf", family), tmp_path / "states", monkeypatch)


def test_a_model_that_cannot_save_says_so(tiny, folder, caplog, monkeypatch):
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "256")
    with load(tiny, num_batch=256) as model:
        model.generate(PROMPT[:100], **GREEDY)
    assert not folder.exists()
    assert "are not saved" in caplog.text


def test_a_damaged_block_is_computed_and_saved_again(tiny, folder):
    cold = alone(tiny, PROMPT)
    os.truncate(blocks(folder)[1], 1000)
    replies = [alone(tiny, PROMPT) for _ in range(2)]
    assert [reply.cached_tokens for reply in replies] == [64, SAVED_TOKENS]
    for reply in replies:
        assert_same(reply, cold)


@pytest.mark.parametrize(("name", "value"), [("OLLAMA_KV_CACHE_TYPE", "q8_0"), ("OLLAMA_FLASH_ATTENTION", "0")])
def test_each_kind_of_cache_has_blocks_of_its_own(tiny, monkeypatch, name, value):
    alone(tiny, PROMPT)
    with monkeypatch.context() as patch:
        patch.setenv(name, value)
        cold, restored = alone(tiny, PROMPT), alone(tiny, PROMPT)
    assert [reply.cached_tokens for reply in (cold, restored, alone(tiny, PROMPT))] == [0, SAVED_TOKENS, SAVED_TOKENS]
    assert_close(restored, cold)


def test_other_weights_adapters_kernels_or_builds_restore_nothing(tmp_path, monkeypatch):
    path = write_model(tmp_path / "model.gguf", "gemma2")
    adapted = ModelSpec("adapted", (path,), adapters=(write_adapter(tmp_path / "lora.gguf", 1),))
    assert [alone(source, PROMPT).cached_tokens for source in (path, adapted, adapted)] == [0, 0, SAVED_TOKENS]
    # As `cp -p` would replace it: with the same size and date.
    before = path.stat()
    path.write_bytes(path.read_bytes()[:-1] + b"\x3f")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert alone(path, PROMPT).cached_tokens == 0
    monkeypatch.setattr(prompt_cache, "kernels", lambda: "other")
    assert alone(path, PROMPT).cached_tokens == 0
    monkeypatch.setattr(prompt_cache, "core", SimpleNamespace(__file__=__file__))
    assert [alone(path, PROMPT).cached_tokens for _ in range(2)] == [0, SAVED_TOKENS]


def test_num_ctx_matters_only_across_the_length_at_which_rope_changes(tmp_path, monkeypatch):
    def extended(writer):
        writer.add_rope_scaling_orig_ctx_len(512)
        return experts(writer)

    experts = test_architectures.FAMILIES["qwen3moe"]
    monkeypatch.setitem(test_architectures.FAMILIES, "qwen3moe", extended)
    monkeypatch.setattr(test_architectures, "TRAINED_TOKENS", 1024)
    path, cached = write_model(tmp_path / "model.gguf", "qwen3moe"), []
    for num_ctx in (256, 512, 768, 1024):
        with load(path, num_ctx=num_ctx) as model:
            cached.append(model.generate(PROMPT, **GREEDY).cached_tokens)
    assert cached == [0, SAVED_TOKENS, 0, SAVED_TOKENS]


def test_a_folder_that_cannot_be_made_costs_only_the_saving(tiny, folder, caplog):
    folder.touch()
    first, second = alone(tiny, PROMPT), alone(tiny, PROMPT)
    assert_same(second, first)
    assert second.cached_tokens == 0
    assert "cannot be saved" in caplog.text


def test_a_disk_that_hangs_holds_neither_the_close_nor_the_models_memory(tiny, monkeypatch):
    contexts, blocks_of = [], prompt_cache.PromptCache.blocks

    def watched(self, model, context, plan):
        contexts.append(weakref.ref(context))
        return blocks_of(self, model, context, plan)

    monkeypatch.setattr(prompt_cache.PromptCache, "blocks", watched)
    asked, freed = threading.Event(), threading.Event()
    monkeypatch.setattr(loop, "LAST_TIDYING_S", 0.01)
    monkeypatch.setattr(BlockFolder, "write", lambda *_: asked.set() or not freed.wait())
    try:
        with load(tiny) as model:
            model.generate(PROMPT, **GREEDY)
            assert asked.wait(PATIENCE_S)
        assert [context() for context in contexts] == [None]
    finally:
        freed.set()


@pytest.mark.parametrize(("value", "size"), [("", 0), ("0", 0), ("off", 0), ("4GB", 4e9), ("1.5 TiB", 1.5 * 2**40)])
def test_the_setting_is_a_size(monkeypatch, value, size):
    monkeypatch.setenv("OLLAMA_NATIVE_PROMPT_CACHE", value)
    assert settings.prompt_cache_bytes() == size
    monkeypatch.setenv("OLLAMA_NATIVE_IMAGE_CACHE", value)
    assert settings.image_cache_bytes() == (size if value else settings.DEFAULT_IMAGE_CACHE_BYTES)


@pytest.mark.parametrize("value", ["1", "true", "-5GB", "5Gb"])
def test_a_setting_that_is_no_size_fails_the_load(tiny, monkeypatch, value):
    monkeypatch.setenv("OLLAMA_NATIVE_PROMPT_CACHE", value)
    with pytest.raises(InvalidRequestError, match=r"OLLAMA_NATIVE_PROMPT_CACHE is .* give a size"):
        load(tiny)


def test_nothing_is_saved_unless_it_is_asked_for(tiny, folder, monkeypatch):
    monkeypatch.delenv("OLLAMA_NATIVE_PROMPT_CACHE")
    alone(tiny, PROMPT)
    assert not folder.exists()


def test_a_script_that_ends_without_closing_its_model_leaves_its_prompt(tiny):
    script = f"""
        from ollama_native import Model
        from ollama_native.engine import loop
        loop.LAST_TIDYING_S = {PATIENCE_S}
        model = Model({str(tiny)!r}, num_thread=1)
        model.generate({PROMPT!r}, raw=True, num_predict=1)
    """
    assert python(script).communicate(timeout=PATIENCE_S) == ("", "")
    assert alone(tiny, PROMPT).cached_tokens == SAVED_TOKENS


def test_a_worker_that_is_unloaded_at_once_leaves_its_prompt(tiny, monkeypatch):
    monkeypatch.setattr("ollama_native.library.Worker", partial(Worker, load=load_patiently))
    monkeypatch.setattr("ollama_native.runtime.worker._SAVING_S", PATIENCE_S)
    with load(tiny, isolate=True) as model:
        model.generate(PROMPT, raw=True, num_predict=1)
    assert alone(tiny, PROMPT).cached_tokens == SAVED_TOKENS


def test_what_a_killed_server_read_serves_the_client_in_this_process_and_outlasts_pruning(store):
    request = {"model": "tiny", "prompt": PROMPT, "raw": True, "options": {"num_predict": 4, "temperature": 0}}
    with Server() as server:
        cold = server.post("/api/generate", **request, stream=False).json()
        wait_until(lambda: len(blocks(store.own / "prompts")) == 3)
        for process in (*server.workers(), server.process):
            process.kill()
    editing.copy(store, "tiny", "other")
    editing.delete(store, "other")
    restored = ollama_native.generate(**request, keep_alive=0)
    assert (restored.response, restored.prompt_eval_cached_count) == (cold["response"], SAVED_TOKENS)
    editing.delete(store, "tiny")
    assert len(blocks(store.own / "prompts")) == 3
