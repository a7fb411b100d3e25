"""Models that never run here are refused early and in the same words everywhere, and can still be managed."""

import json

import pytest

from ollama_native import Model, refusals
from ollama_native.errors import ModelFileError
from ollama_native.store import editing, hub_pull
from ollama_native.store.creating import create
from ollama_native.store.locating import locate
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.pulling import pull
from ollama_native.store.sending import request_body
from ollama_native.store.showing import show
from tests.formats.checkpoints import edit_json, tiny_llama
from tests.formats.ggufs import write_gguf
from tests.server.running import Server
from tests.store.mock_registry import LARGE_BYTES
from tests.store.registries import home, registry  # noqa: F401
from tests.store.stores import CONFIG, LIBRARY, contents, digest_of, write_model

# ruff: noqa: F811

WORDS = {
    "mllama": r'^the architecture "mllama" \(Llama 3.2 Vision\) is not supported; for images use gemma3 or qwen3-vl',
    "solar": r'^the architecture "solar" \(Solar Pro\) is not supported; use solar:10.7b',
    "mlx": "^this model requires MLX support, .*; choose a tag with GGUF weights",
    "flux": "^image generation models are not currently supported; draw with diffusers",
}
ARCHITECTURES = ("mllama", "solar", "flux")


def in_ollamas_form(kind, folder):
    """The config and the layers."""
    if kind in ("mllama", "solar"):
        (path,) = write_gguf(folder / f"{kind}.gguf", architecture=kind, words=1000)
        return CONFIG | {"model_family": kind, "model_families": [kind]}, {"model": path.read_bytes()}
    config = {"model_format": "safetensors", "capabilities": ["image" if kind == "flux" else "completion"]}
    return config, {"tensor": bytes(LARGE_BYTES), "json": b"{}"}


def as_a_checkpoint(kind, folder):
    tiny_llama(folder)
    if kind == "flux":
        (folder / "config.json").rename(folder / "model_index.json")
    else:
        changes = {
            "mllama": {"architectures": ["MllamaForConditionalGeneration"], "vision_config": {}},
            "solar": {"architectures": ["SolarForCausalLM"]},
            "mlx": {"quantization": {"group_size": 64, "bits": 4}},
        }
        edit_json(folder / "config.json", **changes[kind])
    return folder


@pytest.mark.parametrize("kind", WORDS)
def test_a_pull_and_a_create_ask_a_registry_for_the_config_alone(kind, store, registry, tmp_path):
    config, layers = in_ollamas_form(kind, tmp_path)
    registry.add("library/m:latest", config, **layers)
    with pytest.raises(ModelFileError, match=WORDS[kind]):
        pull("m", store)
    with pytest.raises(ModelFileError, match=WORDS[kind]):
        create("mine", Modelfile("m"), store)
    asked = {request.path.rpartition("/")[2] for request in registry.seen}
    assert (asked, contents(store)) == ({"latest", digest_of(json.dumps(config).encode())}, [])


def test_an_image_generator_is_also_known_by_the_index_of_its_pipeline(store, registry):
    manifest = json.loads(registry.add("library/m:latest", {}, tensor=bytes(LARGE_BYTES), json=b"{ }"))
    manifest["layers"][1]["name"] = "model_index.json"
    registry.manifests["library/m:latest"] = json.dumps(manifest).encode()
    with pytest.raises(ModelFileError, match=WORDS["flux"]):
        pull("m", store)


@pytest.mark.parametrize("config", [b"", b"[]", b"\xff", {"model_family": ["mllama"], "capabilities": "image"}])
def test_a_config_that_says_nothing_does_not_stop_a_pull(config, store, registry):
    registry.add("library/m:latest", config, model=b"weights")
    pull("m", store)
    assert store.read("m")


@pytest.mark.parametrize("kind", WORDS)
def test_a_checkpoint_is_refused_without_its_weights_being_fetched_or_sent(kind, store, hub):
    folder = as_a_checkpoint(kind, hub.root / "me/m")
    for attempt in (
        lambda: pull("hf.co/me/m", store),
        lambda: locate(folder, store),
        lambda: create("m", Modelfile(str(folder)), store),
        lambda: request_body(Modelfile(str(folder)), lambda *blob: pytest.fail("a file was sent")),
    ):
        with pytest.raises(ModelFileError, match=WORDS[kind]):
            attempt()
    assert (hub.sent, contents(store)) == ([], [])


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_of_a_large_gguf_file_on_the_hub_only_the_start_is_fetched(kind, store, hub, monkeypatch):
    monkeypatch.setattr(hub_pull, "WORTH_A_LOOK_BYTES", 100_000)
    (path,) = write_gguf(hub.root / "me/m/m-Q4_K_M.gguf", architecture=kind, words=10_000)
    with pytest.raises(ModelFileError, match=WORDS[kind]):
        pull("hf.co/me/m", store)
    ((start, end),) = hub.sent
    assert (start, end < path.stat().st_size / 2, contents(store)) == (0, True, [])


@pytest.mark.parametrize("fault", [{}, {"failures": [500]}, {"ranges": False}, {"cut_at": 10, "cuts_left": 1}])
def test_the_look_at_its_start_never_stops_a_model_that_runs(fault, store, hub, monkeypatch):
    monkeypatch.setattr(hub_pull, "WORTH_A_LOOK_BYTES", 100_000)
    (path,) = write_gguf(hub.root / "me/m/m-Q4_K_M.gguf", words=10_000)
    vars(hub).update(fault)
    pull("hf.co/me/m", store)
    assert store.resolve("hf.co/me/m").weights[0].read_bytes() == path.read_bytes()
    hub.downloads.clear()
    pull("hf.co/me/m", store)
    assert hub.downloads == []


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_gguf_file_is_neither_run_nor_stored_nor_sent(kind, store, hub):
    (path,) = write_gguf(hub.root / "me/m/m.gguf", architecture=kind)
    for attempt in (
        lambda: Model(path),
        lambda: pull("hf.co/me/m", store),
        lambda: create("m", Modelfile(str(path)), store),
        lambda: request_body(Modelfile(str(path)), lambda *blob: pytest.fail("a file was sent")),
    ):
        with pytest.raises(ModelFileError, match=WORDS[kind]):
            attempt()
    assert contents(store) == []


@pytest.mark.parametrize("kind", WORDS)
def test_what_ollama_stored_can_be_managed_but_not_run(kind, store, tmp_path):
    config, layers = in_ollamas_form(kind, tmp_path)
    write_model(store, f"{LIBRARY}/m/latest", config, **layers)
    editing.copy(store, "m", "twin")
    assert sorted(model.as_json()["name"] for model in store.list()) == ["m:latest", "twin:latest"]
    assert show(store, "twin")["details"]["format"] == config["model_format"]
    for attempt in lambda: locate("twin", store), lambda: create("mine", Modelfile("twin"), store):
        with pytest.raises(ModelFileError, match=WORDS[kind]):
            attempt()
    editing.delete(store, "m")
    editing.delete(store, "twin")
    assert contents(store) == []


def test_the_server_gives_the_same_words(store, tmp_path):
    for kind in WORDS:
        config, layers = in_ollamas_form(kind, tmp_path)
        write_model(store, f"{LIBRARY}/{kind}/latest", config, **layers)
    hello = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 1}
    with Server(OLLAMA_MODELS=str(store.root)) as server:
        for kind, words in WORDS.items():
            with pytest.raises(ModelFileError, match=words) as refusal:
                store.resolve(kind)
            for route in "/api/chat", "/v1/chat/completions", "/v1/messages":
                response = server.post(route, model=kind, **hello)
                assert (response.status_code, json.dumps(str(refusal.value)) in response.text) == (400, True)
        drawing = [
            server.post("/v1/images/generations", model="flux", prompt="a cat", size="64x64"),
            server.http.post("/v1/images/edits", data={"prompt": "a cat"}, files={"image": b"\x89PNG"}),
            *(server.post("/api/generate", model="flux", prompt="a cat", **{key: 8}) for key in ("width", "steps")),
        ]
        assert [(each.status_code, refusals.IMAGE_GENERATION in each.text) for each in drawing] == [(400, True)] * 4
        assert drawing[0].json()["error"]["type"] == "invalid_request_error"
        for kind in WORDS:
            server.ollama.delete(kind)
    assert contents(store) == []
