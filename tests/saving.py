"""Saves prompts without the limits on waiting, which would make results depend on the machine's load."""

from ollama_native.engine import loop
from ollama_native.engine.saved import restoring
from ollama_native.engine.saved.blocks import BLOCK_TOKENS
from ollama_native.runtime.worker import load_here
from tests.processes import PATIENCE_S
from tests.test_architectures import alone, assert_same, text


def save_in(folder, monkeypatch):
    monkeypatch.setenv("OLLAMA_NATIVE_PROMPT_CACHE", "100MB")
    monkeypatch.setenv("OLLAMA_NATIVE_PROMPT_CACHE_DIR", str(folder))
    monkeypatch.setattr(loop, "LAST_TIDYING_S", PATIENCE_S)
    monkeypatch.setattr(restoring, "PATIENCE_S", PATIENCE_S)


def load_patiently(*arguments):
    """For a worker, which no patch reaches."""
    loop.LAST_TIDYING_S = PATIENCE_S
    return load_here(*arguments)


def assert_states_are_restored(path, folder, monkeypatch):
    """Near the end of a prompt, and where a second one has left it. Each request has a load of its own."""
    prompts = [text(100, 0) + text(120, seed) for seed in (1, 2, 3)]
    monkeypatch.delenv("OLLAMA_NATIVE_PROMPT_CACHE", raising=False)
    cold = [alone(path, prompt) for prompt in prompts]
    save_in(folder, monkeypatch)
    order = [0, 0, 1, 2]
    replies = [alone(path, prompts[index]) for index in order]
    near_end = (cold[0].prompt_tokens - 8) // BLOCK_TOKENS * BLOCK_TOKENS
    assert [reply.cached_tokens for reply in replies] == [0, near_end, 0, BLOCK_TOKENS]
    for index, reply in zip(order, replies, strict=True):
        assert_same(reply, cold[index])
