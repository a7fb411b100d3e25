"""The names of the real test models, and a prompt whose continuation is known."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
STORE = ROOT / "build" / "test-store"

TEXT_MODEL = "hf.co/HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT_MODEL_AT_F16 = f"{TEXT_MODEL}:F16"
EMBEDDING_MODEL = "hf.co/sentence-transformers/all-MiniLM-L6-v2"
VISION_MODEL = "hf.co/HuggingFaceTB/SmolVLM-256M-Instruct"
RERANK_MODEL = "hf.co/cross-encoder/ms-marco-MiniLM-L6-v2"
REAL_MODELS = (TEXT_MODEL, TEXT_MODEL_AT_F16, EMBEDDING_MODEL, VISION_MODEL, RERANK_MODEL)
"""All that `STORE` may hold. Tests run side by side, so those that change a store use one of their own."""

COUNT = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,"
"""Sent raw at temperature 0, the text model continues this with ` 13, 14, 15, 16,`."""

NEAR_TIE = 0.15
"""In nats. Two Q8_0 kernels that round activations differently can reorder tokens that are closer than this."""


def pulled(name):
    # Child processes import this module too, and must not load more than they would in use.
    from ollama_native import NetworkError, settings
    from ollama_native.store.locating import locate
    from ollama_native.store.store import Store

    try:
        return locate(name, Store(STORE))
    except NetworkError:
        if settings.flag("HF_HUB_OFFLINE"):
            import pytest

            pytest.skip(f"{name} is not stored, and HF_HUB_OFFLINE is set")
        raise


def gpu_in_use():
    """The name of the first GPU. Without `--gpu` all are hidden."""
    from ollama_native.native import core
    from ollama_native.planning.gpus import passed_over

    devices = core.devices()
    return next((each.name for each in devices if each.is_gpu and each.name not in passed_over(devices)), None)


def native_model(*paths, **settings):
    """For tests of the binding, which places nothing by itself: with `--gpu`, all layers go onto the GPU."""
    from ollama_native.native import core
    from ollama_native.planning.placement import all_on

    gpus = all_on(gpu).gpus if (gpu := gpu_in_use()) else ()
    return core.Model(paths, gpus=list(gpus), packs=not gpus, **settings)


def assert_same_apart_from_near_ties(reply, expected):
    """Both replies are greedy and list two alternatives."""
    for found, wanted in zip(reply.logprobs, expected.logprobs, strict=False):
        if found.bytes != wanted.bytes:
            best, second = wanted.top_logprobs
            assert found.bytes == second.bytes
            assert best.logprob - second.logprob < NEAR_TIE
            return
    assert reply.text == expected.text


def assert_same_reply(model, reply, expected, options):
    """To the last bit where our kernels do all the work. Both replies list two alternatives."""
    if "ollama-native" in model.backend:
        assert (reply.text, reply.logprobs) == (expected.text, expected.logprobs)
        assert (reply.done_reason, reply.generated_tokens) == (expected.done_reason, expected.generated_tokens)
    elif options.get("temperature") == 0 and "repeat_penalty" not in options:
        assert_same_apart_from_near_ties(reply, expected)
    else:
        # Rounding may tip any draw, so only what the first is made from can be compared.
        first, wanted = reply.logprobs[0].top_logprobs[0], expected.logprobs[0].top_logprobs[0]
        assert abs(first.logprob - wanted.logprob) < NEAR_TIE
