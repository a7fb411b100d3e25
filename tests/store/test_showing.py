import json

import gguf
import numpy as np
import pytest

from ollama_native.errors import ModelFileError, NotFoundError
from ollama_native.formats import gguf_writer
from ollama_native.formats.ggml_types import TensorType
from ollama_native.formats.gguf_file import TensorInfo
from ollama_native.store import derived, editing, summary
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.showing import show
from tests.formats.ggufs import write_gguf
from tests.store.stores import CONFIG, LIBRARY, write_model

PATH = f"{LIBRARY}/m/latest"
JINJA = {"tokenizer.chat_template": "{% if tools %}<think></think>{% endif %}"}


@pytest.fixture
def weights(tmp_path):
    def make(metadata=None, architecture="llama", tensor="w"):
        writer = gguf.GGUFWriter(tmp_path / "w.gguf", architecture)
        for key, value in (metadata or {}).items():
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        writer.add_tensor(tensor, np.zeros((2, 32), np.float16))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return (tmp_path / "w.gguf").read_bytes()

    return make


def test_the_answer_has_ollamas_shape(store, weights):
    metadata = {"general.name": "M", "llama.epsilon": 1e-5, "llama.base": 1e5, "llama.odd": np.inf, "words": ["a"]}
    parameters = {"stop": ["<a>", 'é\n"'], "num_ctx": 1048576, "top_k": 40, "min_p": 0.05, "use_mmap": True}
    messages = [{"role": "user", "content": "Hi"}]
    layers = {"template": b"<u>{{ .Prompt }}", "system": b"S", "license": b"MIT", "params": parameters}
    write_model(store, PATH, CONFIG | {"requires": "0.5.0"}, model=weights(metadata), messages=messages, **layers)
    body = show(store, "M")
    assert body.pop("modelfile")
    assert body.pop("modified_at") == store.describe("m").modified_at.isoformat()
    assert json.dumps(body.pop("model_info")) == (
        '{"general.architecture": "llama", "general.parameter_count": 64, "llama.base": 100000, '
        '"llama.epsilon": 1e-05, "llama.odd": null, "words": null}'
    )
    assert body == {
        "license": "MIT",
        "parameters": 'stop                           "<a>"\n'
        'stop                           "é\\n\\""\n'
        "num_ctx                        1.048576e+06\n"
        "top_k                          40\n"
        "min_p                          0.05\n"
        "use_mmap                       true",
        "template": "<u>{{ .Prompt }}",
        "system": "S",
        "details": store.describe("m").details,
        "messages": messages,
        "tensors": [{"name": "w", "type": "F16", "shape": [32, 2]}],
        "capabilities": ["completion"],
        "requires": "0.5.0",
    }


def test_verbose_adds_the_arrays_of_model_and_projector(store, weights):
    write_model(store, PATH, model=weights({"scores": [0.1, 2.0]}), projector=weights({"mean": [0.5]}, "clip"))
    assert show(store, "m")["projector_info"]["mean"] is None
    body = show(store, "m", verbose=True)
    assert (body["model_info"]["scores"], body["projector_info"]["mean"]) == ([0.1, 2], [0.5])


def test_the_modelfile_names_every_layer_and_takes_overrides(store, weights):
    files = {"model": weights(), "projector": weights(architecture="clip"), "adapter": b"a", "draft": b"d"}
    write_model(store, PATH, CONFIG | {"parser": "qwen3"}, system=b"S", params={"top_k": 1, "seed": 2}, **files)
    body, spec = show(store, "m", system='"Be brief"', options={"top_k": 5}), store.resolve("m")
    text = Modelfile.parse(body["modelfile"])
    paths = (*spec.weights, *spec.projectors, *spec.adapters, *spec.draft.weights)
    assert [text.source, *text.more_sources, *text.adapters, text.draft] == list(map(str, paths))
    assert (text.system, text.parameters, text.parser) == ('"Be brief"', {"top_k": 5, "seed": 2}, "qwen3")
    assert (body["system"], body["parameters"].split()) == ('"Be brief"', ["top_k", "1", "seed", "2"])


def test_the_jinja_template_is_shown_but_kept_out_of_the_modelfile(store, weights):
    write_model(store, PATH, model=weights(JINJA))
    body = show(store, "m")
    assert body["template"] == JINJA["tokenizer.chat_template"]
    assert "tokenizer.chat_template" not in body["model_info"]
    assert Modelfile.parse(body["modelfile"]).template is None


@pytest.mark.parametrize(
    ("metadata", "config", "template", "expected"),
    [
        ({"llama.pooling_type": 0}, {}, "", "embedding"),
        ({"llama.vision.block_count": 1, "llama.audio.block_count": 1}, {}, "", "completion vision audio"),
        (JINJA, {}, "", "completion tools thinking"),
        ({}, {}, "{{ .Suffix }}{{ .Tools }}", "completion tools insert"),
        ({}, {}, "{{ if", "completion"),
        (JINJA, {"renderer": "qwen3-coder", "parser": "qwen3-coder"}, "{{ .Prompt }}", "completion tools"),
        ({}, {"parser": "qwen3.5"}, "", "completion tools thinking"),
        ({}, {"parser": "unheard-of"}, "", "completion"),
        ({}, {"model_family": "gptoss"}, "", "completion thinking"),
        ({}, {"capabilities": ["tools", "completion"]}, "", "tools completion"),
    ],
)
def test_capabilities(store, weights, metadata, config, template, expected):
    write_model(store, PATH, CONFIG | config, model=weights(metadata), template=template.encode())
    assert show(store, "m")["capabilities"] == store.list()[0].as_json()["capabilities"] == expected.split()


def test_a_projector_and_a_ranking_head_count_too(store, weights):
    write_model(store, PATH, model=weights(), projector=weights({"clip.has_audio_encoder": True}, "clip"))
    write_model(store, f"{LIBRARY}/ranker/latest", model=weights(tensor="cls.output.weight"))
    assert store.describe("m").capabilities == ("completion", "vision", "audio")
    assert store.describe("ranker").capabilities == ("embedding",)


def test_a_split_model_is_shown_as_one(store, tmp_path):
    first, second = (path.read_bytes() for path in write_gguf(tmp_path / "m.gguf", parts=2))
    layers = json.loads(write_model(store, PATH, model=first).read_text())["layers"]
    path = write_model(store, PATH, {}, model=second)
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest | {"layers": [*manifest["layers"], layers[0] | {"from": "base:latest"}]}))
    body = show(store, "m")
    assert (len(body["tensors"]), body["model_info"]["general.architecture"]) == (6, "llama")
    assert (body["details"]["parent_model"], body["details"]["quantization_level"]) == ("base:latest", "F16")


def test_an_mlx_model_is_described_from_its_config(store):
    config = {"model_format": "safetensors", "capabilities": ["completion"]}
    path = write_model(
        store, PATH, config, json={"model_type": "gemma3", "text_config": {"hidden_size": 8}}, tensor=b"t"
    )
    manifest = json.loads(path.read_text())
    manifest["layers"][0]["name"] = "config.json"
    path.write_text(json.dumps(manifest))
    body = show(store, "m")
    assert body["model_info"] == {"general.architecture": "gemma3", "gemma3.embedding_length": 8}
    assert (body["capabilities"], Modelfile.parse(body["modelfile"]).source) == (["completion"], "m:latest")


def test_weights_that_cannot_be_read_fail_show_but_not_the_list(store):
    write_model(store, PATH, model=b"not weights")
    assert "capabilities" not in store.list()[0].as_json()
    with pytest.raises(ModelFileError, match="is not a GGUF file"):
        show(store, "m")
    with pytest.raises(NotFoundError, match=r"^model 'N' not found$"):
        show(store, "N")


def test_a_header_is_read_once_and_forgotten_with_its_blob(store, weights, monkeypatch):
    write_model(store, PATH, model=weights({"llama.context_length": 64}))
    body = show(store, "m")
    (remembered,) = store.own.glob("derived/*.header-*")
    remembered.write_text("{")
    derived._text.cache_clear()
    assert show(store, "m") == body
    derived._text.cache_clear()
    monkeypatch.delattr(summary, "read_header")
    assert (show(store, "m"), store.list()[0].as_json()["details"]["context_length"]) == (body, 64)
    editing.delete(store, "m")
    assert list(store.own.glob("derived/*")) == []


def test_remembered_capabilities_follow_the_template_and_the_environment(store, weights, monkeypatch):
    write_model(store, PATH, model=weights(JINJA), template=b"{{ .Prompt }}")
    assert store.describe("m").capabilities == ("completion", "tools", "thinking")
    monkeypatch.setenv("OLLAMA_GO_TEMPLATE", "1")
    assert store.describe("m").capabilities == ("completion",)
    write_model(store, PATH, model=weights(JINJA), template=b"{{ .Suffix }}")
    assert store.describe("m").capabilities == ("completion", "insert")


def test_a_store_that_cannot_be_written_is_shown(store, weights):
    write_model(store, PATH, model=weights())
    store.own.write_bytes(b"")
    assert show(store, "m")["capabilities"] == ["completion"]


def test_real_models(store, text_gguf, embedding_gguf):
    for name, blob in ("text", text_gguf), ("embedding", embedding_gguf):
        path = write_model(store, f"{LIBRARY}/{name}/latest", model=b"")
        manifest = json.loads(path.read_text())
        manifest["layers"][0] |= {"digest": blob.name, "size": blob.stat().st_size}
        path.write_text(json.dumps(manifest))
        (store.blobs / blob.name).symlink_to(blob)
    text, embedding = show(store, "text"), show(store, "embedding")
    assert (text["capabilities"], embedding["capabilities"]) == (["completion"], ["embedding"])
    assert text["model_info"]["general.parameter_count"] == 134_515_008
    assert text["model_info"]["llama.attention.layer_norm_rms_epsilon"] == 1e-5
    assert "<|im_start|>" in text["template"]


def test_ollamas_own_number_for_mxfp4_is_understood(store):
    tensor = TensorInfo("blk.0.ffn_up_exps.weight", (32, 2), TensorType("MXFP4", 4, 32, 17))
    file = gguf_writer.write({"general.architecture": gguf_writer.encode("gptoss")}, [(tensor, [bytes(34)])])
    write_model(store, f"{LIBRARY}/m/latest", model=b"".join(file.chunks))
    shown = show(store, "m")
    assert shown["tensors"] == [{"name": tensor.name, "type": "MXFP4", "shape": [32, 2]}]
    assert shown["capabilities"] == ["completion"]
