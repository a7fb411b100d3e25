"""Real loads onto simulated GPUs, each in a worker process."""

import re
from dataclasses import replace
from itertools import count

import pytest

from ollama_native import InvalidRequestError, Model, NotEnoughMemoryError
from ollama_native.native import kernels
from ollama_native.planning.placement import RESERVE_BYTES
from ollama_native.request import ModelSpec
from tests import test_architectures
from tests.gpu.simulated import GIB, Gpu, Gpus
from tests.gpu.test_offload import create, generate
from tests.server.running import Server
from tests.test_architectures import GREEDY, assert_close, text, write_model

BLOCKS = 8
SLOW = pytest.mark.exhaustive
OPTIONS = {"num_thread": 1, "num_batch": 32, "draft_num_predict": 0}
PROMPTS = [text(3, 0), text(70, 1)]
"""The second is long enough for a GPU to offer to do the work of the CPU's layers."""


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(test_architectures, "LAYERS", BLOCKS)
        return {name: write_model(folder / f"{name}.gguf", name) for name in ("gemma2", "gpt2", "qwen3moe")}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Gives these GPUs to the workers that start from now on."""
    numbers = count()

    def install(*described):
        gpus = Gpus(tmp_path / str(next(numbers)), *described)
        for name, value in gpus.env.items():
            monkeypatch.setenv(name, value)
        return gpus

    return install


@pytest.fixture(scope="module")
def whole(tiny, tmp_path_factory):
    """What each model really takes of a GPU that has room for all of it."""
    sizes = {}
    for name in "gemma2", "qwen3moe":
        gpus = Gpus(tmp_path_factory.mktemp("gpus"), Gpu())
        with pytest.MonkeyPatch.context() as patch:
            for variable, value in gpus.env.items():
                patch.setenv(variable, value)
            with load(tiny[name]) as model:
                assert model.backend == f"{BLOCKS + 1} layers on Sim0 (simulated GPU)"
                sizes[name] = gpus.use().held_bytes
                assert model._info.vram_bytes == model._info.size_bytes == pytest.approx(sizes[name], rel=0.01)
    return sizes


def with_room(size, **fields):
    """It refuses what goes beyond that, so a plan that is a byte too large shows."""
    return Gpu(**{"free_bytes": RESERVE_BYTES + int(size), "real_bytes": int(size)} | fields)


def load(source, **options):
    return Model(source, isolate=True, **OPTIONS | options)


def assert_answers_as_the_cpu(model, path):
    with Model(path, num_gpu=0, **OPTIONS) as on_cpu:
        for reply, expected in zip(*(each.generate(PROMPTS, **GREEDY) for each in (model, on_cpu)), strict=True):
            assert_close(reply, expected)


def layers_on(model):
    return {name: int(layers) for layers, name in re.findall(r"(\d+) layers? on (Sim\d+|the CPU)", model.backend)}


@pytest.mark.parametrize(
    "attention", [{"row_lists": False}, pytest.param({"flash_attention": False}, marks=SLOW)], ids=str
)
def test_what_does_not_fit_runs_on_our_kernels(tiny, whole, install, caplog, attention):
    gpus = install(with_room(0.7 * whole["gemma2"], **attention))
    with load(tiny["gemma2"]) as model:
        assert sum(layers_on(model).values()) == BLOCKS + 1
        assert min(layers_on(model)["Sim0"], layers_on(model)["the CPU"]) > 1
        assert kernels() == "off" or model.backend.endswith(f"on the CPU, ollama-native {kernels()} kernels")
        assert_answers_as_the_cpu(model, tiny["gemma2"])
        assert model._info.size_bytes > model._info.vram_bytes == pytest.approx(gpus.use().held_bytes, rel=0.01)
    assert (gpus.use().products > 0, gpus.use().refusals) == (True, 0)
    assert "does not fit in GPU memory, and runs with" in caplog.text


def test_the_cpus_layers_do_not_cross_to_the_gpu_and_back(tiny, install):
    gpus = install(Gpu())
    with load(tiny["gpt2"], num_gpu=3) as model:
        model.generate(text(31, 0), **GREEDY | {"num_predict": 1})
        assert kernels() == "off" or gpus.use().graphs == 1
        assert_answers_as_the_cpu(model, tiny["gpt2"])


def test_two_unequal_gpus_share_a_model_that_neither_holds(tiny, whole, install):
    gpus = install(with_room(0.55 * whole["gemma2"]), with_room(0.9 * whole["gemma2"]))
    with load(tiny["gemma2"]) as model:
        assert set(layers_on(model)) == {"Sim0", "Sim1"}
        assert layers_on(model)["Sim0"] < layers_on(model)["Sim1"]
        assert_answers_as_the_cpu(model, tiny["gemma2"])
    assert [(gpus.use(index).products > 0, gpus.use(index).refusals) for index in (0, 1)] == [(True, 0)] * 2


def test_experts_stay_on_the_cpu_so_that_all_layers_fit(tiny, whole, install):
    gpus = install(with_room(0.75 * whole["qwen3moe"]))
    with load(tiny["qwen3moe"]) as model:
        assert re.match(rf"{BLOCKS + 1} layers on Sim0 .*; the experts of [2-7] layers on the CPU", model.backend)
        assert_answers_as_the_cpu(model, tiny["qwen3moe"])
    assert gpus.use().refusals == 0


def test_main_gpu_the_spread_and_the_overhead_are_honoured(tiny, install, monkeypatch):
    install(Gpu(), Gpu(7 * GIB), Gpu(64 * GIB, integrated=True))
    with load(tiny["gemma2"], main_gpu=1) as model:
        assert set(layers_on(model)) == {"Sim1"}
    with pytest.raises(InvalidRequestError, match="main_gpu is 2; it can be 0 for Sim0 or 1 for Sim1, or -1"):
        load(tiny["gemma2"], main_gpu=2)
    monkeypatch.setenv("OLLAMA_SCHED_SPREAD", "1")
    with load(tiny["gemma2"]) as model:
        assert set(layers_on(model)) == {"Sim0", "Sim1"}
    monkeypatch.setenv("OLLAMA_GPU_OVERHEAD", str(8 * GIB))
    with load(tiny["gemma2"]) as model:
        assert model.backend.startswith("CPU")


def test_the_default_window_goes_by_the_gpus_and_gives_way_if_they_cannot_hold_it(install, tmp_path, monkeypatch):
    monkeypatch.setattr(test_architectures, "TRAINED_TOKENS", 2**20)
    path = write_model(tmp_path / "long.gguf", "gemma2")
    # Together they are large enough for a longer default, but only the last has more than the reserve.
    crowd = [Gpu(RESERVE_BYTES)] * 46
    for room, num_ctx in (2**28, 32768), (2**22, 4096):
        install(*crowd, Gpu(RESERVE_BYTES + room))
        with load(path) as model:
            assert (model.num_ctx, set(layers_on(model))) == (num_ctx, {"Sim46"})


@SLOW
def test_a_gpu_with_memory_to_spare_gets_a_larger_batch(install, tmp_path, monkeypatch):
    monkeypatch.setattr(test_architectures, "TRAINED_TOKENS", 4096)
    path = write_model(tmp_path / "long.gguf", "gemma2")

    def taken(gpu):
        gpus = install(gpu)
        with load(path, num_batch=0) as model:
            assert (model.backend, gpus.use().refusals) == ("3 layers on Sim0 (simulated GPU)", 0)
            return gpus.use().held_bytes

    most = taken(Gpu())
    assert 0.4 * most < taken(with_room(0.9 * most)) < 0.7 * most


@pytest.mark.parametrize("share", [pytest.param(0.6, marks=SLOW), 0])
def test_a_refused_allocation_is_tried_again_with_fewer_layers(tiny, whole, install, caplog, share):
    gpus = install(Gpu(real_bytes=int(share * whole["gemma2"])))
    with load(tiny["gemma2"]) as model:
        assert 1 < layers_on(model)["Sim0"] < BLOCKS if share else model.backend.startswith("CPU")
        assert model._info.vram_bytes == pytest.approx(gpus.use().held_bytes, rel=0.01)
        assert_answers_as_the_cpu(model, tiny["gemma2"])
    assert gpus.use().refusals > 0
    assert re.search("is loaded again with .* on Sim0 failed: out of memory", caplog.text)


@pytest.mark.parametrize("known", [True, False])
def test_layers_that_were_demanded_are_not_given_up(tiny, whole, install, known):
    size = whole["gemma2"] // 2
    install(Gpu(free_bytes=size) if known else Gpu(real_bytes=size))
    with pytest.raises(NotEnoughMemoryError, match=r"Sim0.*lower num_gpu"):
        load(tiny["gemma2"], num_gpu=99)


@pytest.mark.parametrize("cards", [1, 2])
def test_a_card_that_the_build_has_no_code_for_is_passed_over(tiny, install, monkeypatch, caplog, cards):
    install(*[Gpu(16 * GIB), Gpu()][:cards])
    monkeypatch.setenv("SIMULATED_GPU_BACKEND", "CUDA")
    monkeypatch.setenv("SIMULATED_GPU_ERROR", "no kernel image is available for execution on the device")
    with load(tiny["gemma2"]) as model:
        assert model.backend.startswith("CPU" if cards == 1 else f"{BLOCKS + 1} layers on Sim1")
        assert_answers_as_the_cpu(model, tiny["gemma2"])
    assert "Sim0 is not used: this build has no code for it (CUDA error: no kernel image" in caplog.text


def test_a_draft_model_joins_the_gpu_if_there_is_room(tiny, whole, install):
    spec = ModelSpec("drafted", (tiny["gemma2"],))
    for share, is_left in (2.1, False), (1.1, True):
        gpus = install(with_room(share * whole["gemma2"]))
        with load(replace(spec, draft=spec), draft_num_predict=3) as model:
            assert model.backend.endswith("; the draft model on the CPU") == is_left
            assert (gpus.use().held_bytes > 1.5 * whole["gemma2"], gpus.use().refusals) == (not is_left, 0)
            assert_answers_as_the_cpu(model, tiny["gemma2"])


def test_a_projector_that_does_not_fit_stays_on_the_cpu(install):
    from tests.families import tiny
    from tests.families.oracle import picture

    def look(gpu):
        gpus = install(gpu)
        with load(tiny.converted("smolvlm")) as model:
            size = gpus.use().held_bytes
            messages = [{"role": "user", "content": "the fox", "images": [picture(0, 128, 96)]}]
            return model.backend, size, model.chat(messages, temperature=0, num_predict=2, top_logprobs=2)

    backend, size, expected = look(Gpu())
    assert "CPU" not in backend
    # The second has room for all but the encoder's buffers, and does not say so.
    for gpu in with_room(0.9 * size), Gpu(real_bytes=size - 1):
        backend, _, reply = look(gpu)
        assert backend.endswith("; the image encoder on the CPU")
        assert_close(reply, expected)


@SLOW
def test_saved_prompts_go_by_the_split_and_not_by_how_it_came_about(tiny, install, monkeypatch, tmp_path):
    monkeypatch.setenv("OLLAMA_NATIVE_PROMPT_CACHE", "10MB")
    monkeypatch.setenv("OLLAMA_NATIVE_PROMPT_CACHE_DIR", str(tmp_path / "prompts"))
    install(Gpu(), Gpu())

    def restored(**options):
        with load(tiny["gpt2"], **options) as model:
            return model.generate(text(200, 0), **GREEDY).cached_tokens > 0

    assert [restored(), restored(num_gpu=99, main_gpu=1), restored(num_gpu=4)] == [False, True, False]


def test_the_server_fills_the_emptier_gpu_and_then_evicts_before_it_splits(tiny, whole, tmp_path):
    gpus = Gpus(tmp_path, with_room(1.6 * whole["qwen3moe"]), with_room(1.5 * whole["qwen3moe"]))
    with Server(OLLAMA_MODELS=str(tmp_path / "store"), **gpus.env) as server:
        for number, name in enumerate("abc"):
            (path := tmp_path / name).write_bytes(tiny["qwen3moe"].read_bytes() + bytes(32 * number))
            create(server, name, path)

        def use(name, **options):
            server.ollama.generate(name, options=OPTIONS | options)
            return {model.model[0]: model.size_vram == model.size for model in server.ollama.ps().models}

        assert use("a") == {"a": True}
        assert (gpus.use(0).held_bytes > 0, gpus.use(1).held_bytes) == (True, 0)
        assert use("b") == {"a": True, "b": True}
        assert gpus.use(0).held_bytes == gpus.use(1).held_bytes
        assert use("c", main_gpu=1) == {"a": True, "c": True}
        assert generate(server, "c", -1, prompt="a", raw=True)["eval_count"] > 0
    assert gpus.use(0).refusals == gpus.use(1).refusals == 0


def test_ps_shows_the_split_that_a_retry_came_to(tiny, whole, tmp_path):
    gpus = Gpus(tmp_path, Gpu(real_bytes=int(0.6 * whole["gemma2"])))
    with Server(OLLAMA_MODELS=str(tmp_path / "store"), **gpus.env) as server:
        create(server, "model", tiny["gemma2"])
        server.ollama.generate("model", options=OPTIONS)
        (loaded,) = server.ollama.ps().models
        assert loaded.size > loaded.size_vram == pytest.approx(gpus.use().held_bytes, rel=0.01)
