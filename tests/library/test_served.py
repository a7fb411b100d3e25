"""A model as the library has it, with both towers in one blob, from its create to its delete."""

import hashlib

import pytest

from ollama_native.store.store import Store
from tests.families import tiny
from tests.families.oracle import picture
from tests.library.towers import both_towers
from tests.server.running import Server

OPTIONS = {"temperature": 0, "num_predict": 4, "num_ctx": 256, "num_thread": 1}
GEMMA = "{{ range .Messages }}<start_of_turn>{{ .Role }}\n{{ .Content }}<end_of_turn>\n{{ end }}<start_of_turn>model\n"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def server(store):
    with Server(OLLAMA_MODELS=str(store.root)) as server:
        yield server


def create(server, name, *paths, **recipe):
    files = {f"{number}.gguf": server.ollama.create_blob(path) for number, path in enumerate(paths)}
    assert server.lines("/api/create", model=name, files=files, **recipe)[-1] == {"status": "success"}


def answer(server, route, name, image):
    """The prompt's length, and each token with its probability."""
    asked = {"messages": [{"role": "user", "content": "the fox", "images": [image]}]}
    asked = asked if route == "chat" else {"prompt": "the fox", "images": [image]}
    reply = getattr(server.ollama, route)(name, **asked, options=OPTIONS, logprobs=True)
    return reply.prompt_eval_count, [(each.token, each.logprob) for each in reply.logprobs]


def derived(store):
    return list(store.own.glob("derived/*.gguf"))


@pytest.mark.parametrize(
    ("name", "recipe"),
    [("gemma3", {"template": GEMMA}), ("qwen3_vl", {"renderer": "qwen3-vl-instruct", "parser": "qwen3-vl-instruct"})],
    ids=["a Go template", "a renderer"],
)
def test_it_sees_as_our_conversion_does_and_leaves_nothing(server, store, tmp_path, name, recipe):
    blob, converted = both_towers(name), tiny.converted(name)
    del blob.keys["tokenizer.chat_template"]
    create(server, "library", blob.write(tmp_path / "blob.gguf"), **recipe)
    create(server, "converted", *converted.weights, *converted.projectors)

    shown = server.ollama.show("library")
    assert {"completion", "vision"} <= set(shown.capabilities)
    assert shown.modelinfo[f"{blob.architecture}.vision.block_count"] == blob.keys["vision.block_count"]
    assert not derived(store)

    first, second = (picture(seed, 128, 96) for seed in (0, 1))
    expected = answer(server, "chat", "converted", first)
    assert answer(server, "chat", "library", first) == answer(server, "generate", "library", first) == expected
    assert answer(server, "chat", "library", second) != expected
    sizes = {model.model: model.size for model in server.ollama.ps().models}
    assert sizes["library:latest"] == pytest.approx(sizes["converted:latest"], abs=1024)

    (weights,), (projector,) = store.resolve("library").weights, derived(store)
    assert weights.name == f"sha256-{hashlib.sha256(weights.read_bytes()).hexdigest()}"
    assert projector.stat().st_size == pytest.approx(converted.projectors[0].stat().st_size, abs=1024)
    for model in "library", "converted":
        server.ollama.delete(model)
    assert not derived(store)


def test_it_still_sees_once_it_is_quantised(server, store, tmp_path):
    converted = tiny.converted("qwen3_5")
    create(server, "library", both_towers("qwen3_5").write(tmp_path / "blob.gguf"), quantize="Q8_0")
    create(server, "converted", *converted.weights, *converted.projectors, quantize="Q8_0")
    assert server.ollama.show("library").details.quantization_level == "Q8_0"
    image = picture(0, 128, 96)
    assert answer(server, "chat", "library", image) == answer(server, "chat", "converted", image)
    for model in "library", "converted":
        server.ollama.delete(model)
