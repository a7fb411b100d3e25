"""Models on a GPU answer through the server as they do on the CPU. With `--gpu` it is the machine's own."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.gpu.simulated import Gpu, Gpus
from tests.models import NEAR_TIE, TEXT_MODEL
from tests.processes import wait_until
from tests.server.running import Server
from tests.test_architectures import FAMILIES, LAYERS, text, write_model

OPTIONS = {"temperature": 0, "num_ctx": 256, "num_thread": 1, "num_predict": 4, "draft_num_predict": 0}
PATIENCE_S = 900
"""A driver may compile for minutes, and a software device takes seconds for a token."""


@pytest.fixture(scope="module")
def serving(request, tmp_path_factory):
    env = {} if request.config.getoption("--gpu") else Gpus(tmp_path_factory.mktemp("gpus"), Gpu()).env

    @contextmanager
    def serve(**more):
        # In its log, llama.cpp itself says where it has put the layers.
        with Server(OLLAMA_DEBUG="1", OLLAMA_MAX_LOADED_MODELS="1", **env, **more) as server:
            server.http.timeout = PATIENCE_S
            yield server

    return serve


@pytest.fixture(scope="module")
def server(serving, tmp_path_factory):
    with serving(OLLAMA_MODELS=str(tmp_path_factory.mktemp("store"))) as server:
        yield server


def create(server, name, *paths):
    files = {f"{number}.gguf": server.ollama.create_blob(path) for number, path in enumerate(paths)}
    assert server.lines("/api/create", model=name, files=files)[-1] == {"status": "success"}


def generate(server, model, num_gpu, **body):
    options = OPTIONS | {"num_gpu": num_gpu}
    response = server.post(
        "/api/generate", model=model, options=options, stream=False, logprobs=True, top_logprobs=2, **body
    )
    assert response.status_code == 200, response.text
    return response.json()


@contextmanager
def offloaded(server, layers, of, *more_lines):
    """The model that is loaded meanwhile has so many layers on a GPU."""
    start = len(server.printed())
    yield
    for pattern in f"offloaded {layers}/{of} layers to GPU", *more_lines:
        wait_until(lambda pattern=pattern: re.search(pattern, server.printed()[start:]))
    (loaded,) = server.ollama.ps().models
    assert loaded.size_vram == loaded.size if layers == of else 0 < loaded.size_vram < loaded.size


def assert_alike(reply, expected):
    """Up to the first near-tie that rounding has tipped."""
    assert reply["prompt_eval_count"] == expected["prompt_eval_count"]
    for ours, theirs in zip(reply.get("logprobs", []), expected.get("logprobs", []), strict=False):
        found, wanted = ([each["logprob"] for each in token["top_logprobs"]] for token in (ours, theirs))
        assert found == pytest.approx(wanted, abs=NEAR_TIE)
        if ours["bytes"] != theirs["bytes"]:
            assert wanted[0] - wanted[1] < NEAR_TIE
            return
    assert reply["response"] == expected["response"]


def test_a_real_model_counts_on_with_all_or_half_of_its_layers_on_the_gpu(serving, text_gguf):
    asked = {"prompt": "1, 2, 3, 4,", "raw": True}
    with serving() as server:
        assert generate(server, TEXT_MODEL, 0, **asked)["response"] == " 5, "
        assert server.ollama.ps().models[0].size_vram == 0
        for num_gpu, layers in (-1, 31), (15, 15):
            with offloaded(server, layers, 31):
                assert generate(server, TEXT_MODEL, num_gpu, **asked)["response"] == " 5, "


@pytest.mark.parametrize(
    "family", [name if name == "qwen3moe" else pytest.param(name, marks=pytest.mark.exhaustive) for name in FAMILIES]
)
def test_concurrent_requests_are_answered_as_on_the_cpu(server, tmp_path, family):
    create(server, family, write_model(tmp_path / "model.gguf", family))
    prompts = [text(20, 0) + text(length, length) for length in (1, 5, 14, 40)]

    def replies(num_gpu):
        with ThreadPoolExecutor(len(prompts)) as clients:
            return list(clients.map(lambda each: generate(server, family, num_gpu, prompt=each, raw=True), prompts))

    expected = replies(0)
    assert all(reply["logprobs"] for reply in expected)
    for num_gpu, layers in (-1, LAYERS + 1), (LAYERS, LAYERS):
        with offloaded(server, layers, LAYERS + 1):
            for reply, wanted in zip(replies(num_gpu), expected, strict=True):
                assert_alike(reply, wanted)


def test_an_image_is_seen_as_on_the_cpu(server):
    pytest.importorskip("transformers", reason="it makes the checkpoint")
    from tests.families import tiny
    from tests.families.oracle import picture
    from tests.formats.reference import DECODER

    spec, count = tiny.converted("smolvlm"), DECODER["num_hidden_layers"] + 1
    create(server, "seeing", *spec.weights, *spec.projectors)

    def reply(num_gpu, seed=0):
        image = base64.b64encode(picture(seed, 128, 96)).decode()
        return generate(server, "seeing", num_gpu, prompt="the fox", images=[image])

    expected = reply(0)
    with pytest.raises(AssertionError):
        assert_alike(reply(0, seed=1), expected)
    for num_gpu, layers in (-1, count), (2, 2):
        with offloaded(server, layers, count, r"mtmd_backends: using (?!CPU)"):
            assert_alike(reply(num_gpu), expected)
