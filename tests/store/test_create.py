import errno
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ollama_native.errors import Error, InvalidRequestError, ModelFileError, NotFoundError
from ollama_native.formats.gguf_file import read_header
from ollama_native.request import Message, Preset
from ollama_native.store.creating import create
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.showing import show
from ollama_native.store.store import Store
from tests.formats.checkpoints import convert, tiny_llama
from tests.formats.ggufs import tensors_of, write_gguf
from tests.store.stores import CONFIG, LIBRARY, contents, write_model


@pytest.fixture
def make(store, tmp_path):
    write_gguf(tmp_path / "model.gguf")
    return lambda name, text="FROM model.gguf", **more: create(name, Modelfile.parse(text, tmp_path), store, **more)


def in_a_process(store, tmp_path, before):
    script = (
        "import os, sys\n"
        "from ollama_native.errors import Error\n"
        "from ollama_native.store.creating import create\n"
        "from ollama_native.store.modelfile import Modelfile\n"
        "from ollama_native.store.store import Store\n"
        f"{before}\n"
        "try: create('m', Modelfile('model.gguf'), Store(sys.argv[1]))\n"
        "except Error as error: print(error)"
    )
    command = [sys.executable, "-B", "-c", script, store.root]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)


def test_a_created_model_has_ollamas_layout(make, store, tmp_path):
    events = []
    text = "FROM model.gguf\nSYSTEM Café\nTEMPLATE {{ .Prompt }}\nPARAMETER stop x\nMESSAGE user Hi\nLICENSE MIT"
    spec = make("me/Mario:v1", text, progress=events.append)
    assert spec == store.resolve("me/mario:V1")
    assert spec.preset == Preset("{{ .Prompt }}", "Café", (Message("user", "Hi"),), {"stop": ("x",)})
    assert spec.weights[0].read_bytes() == (tmp_path / "model.gguf").read_bytes()
    manifest = json.loads((store.manifests / "registry.ollama.ai/me/Mario/v1").read_text())
    kinds = [layer["mediaType"].removeprefix("application/vnd.ollama.image.") for layer in manifest["layers"]]
    assert sorted(kinds) == ["license", "messages", "model", "params", "system", "template"]
    named = {layer["digest"].replace(":", "-") for layer in [manifest["config"], *manifest["layers"]]}
    assert named == {f"sha256-{hashlib.sha256(blob.read_bytes()).hexdigest()}" for blob in store.blobs.iterdir()}
    assert named == set(os.listdir(store.blobs))
    assert [event.status for event in events[-2:]] == ["writing manifest", "success"]


def test_a_split_model_is_stored_as_one_blob(make, tmp_path):
    parts = write_gguf(tmp_path / "split" / "m.gguf", parts=3)
    (blob,) = make("m", f"FROM split/{parts[1].name}").weights
    assert tensors_of(blob) == tensors_of(*parts)
    assert make("n", "FROM ./split").weights == (blob,)


def test_a_derived_model_shares_weights_and_merges_parameters(make, store):
    base = make("base", "FROM model.gguf\nSYSTEM a\nTEMPLATE b\nPARAMETER stop x\nPARAMETER top_k 3\nMESSAGE user Hi")
    child = make("child", 'FROM BASE\nTEMPLATE ""\nPARAMETER stop y\nPARAMETER seed 1')
    assert child.weights == base.weights
    assert child.preset == Preset("", "a", base.preset.messages, {"stop": ("y",), "top_k": 3, "seed": 1})
    assert store.resolve("base") == base


def test_what_only_ollama_understands_is_inherited_too(make, store):
    config = CONFIG | {"renderer": "r"}
    write_model(store, "registry.ollama.ai/library/base/latest", config, model=b"w", projector=b"p", params={"new": 1})
    make("child", "FROM base\nPARAMETER seed 1")
    _, manifest = store.read("child")
    assert store.json_object(manifest.config)["renderer"] == "r"
    assert [store.blob_path(layer).read_bytes() for layer in manifest.layers] == [b"w", b"p", b'{"new":1,"seed":1}']


def test_replacing_a_model_keeps_its_spelling(make, store, tmp_path):
    old = make("Mario")
    write_gguf(tmp_path / "model.gguf", seed=1)
    assert make("MARIO").weights != old.weights
    assert [model.name for model in store.list()] == ["Mario:latest"]


def test_a_model_can_be_its_own_base(make):
    weights = make("m", "FROM model.gguf\nSYSTEM a\nLICENSE MIT").weights
    again = make("m", "FROM m\nPARAMETER seed 1\nLICENSE MIT")
    assert (again.weights, again.preset.system, weights[0].exists()) == (weights, "a", True)


def test_a_file_that_the_store_has_is_not_copied_again(make):
    first, second = [], []
    make("a", progress=first.append)
    digest = make("b", progress=second.append).weights[0].name.replace("-", ":")
    assert {"copying model.gguf", f"creating new layer {digest}"} <= {event.status for event in first}
    assert "copying model.gguf" not in {event.status for event in second}
    assert f"using existing layer {digest}" in {event.status for event in second}


@pytest.mark.parametrize(
    "text",
    ["FROM model.gguf\nFROM mmproj.gguf", "FROM mmproj.gguf\nFROM model.gguf", "FROM base\nFROM mmproj.gguf", "FROM ."],
)
def test_a_projector_is_known_by_its_content(make, store, tmp_path, text):
    (projector,) = write_gguf(tmp_path / "mmproj.gguf", architecture="clip")
    base = make("base")
    spec = make("m", text)
    assert (spec.weights, [path.read_bytes() for path in spec.projectors]) == (base.weights, [projector.read_bytes()])
    details = store.describe("m").details
    assert (details["family"], details["families"]) == ("llama", ["llama", "clip"])


def test_a_draft_model_is_stored_quantised_and_inherited(make, tmp_path):
    tiny_llama(tmp_path / "tiny")
    spec = make("m", "FROM model.gguf\nDRAFT ./tiny", draft_quantize="q4_0")
    assert [read_header(model.weights[0]).file_type for model in (spec, spec.draft)] == ["F16", "Q4_0"]
    assert make("child", "FROM m").draft.weights == spec.draft.weights


def test_renderer_parser_and_requires_are_stored_unchecked_and_inherited(make, store):
    make("base", "FROM model.gguf\nRENDERER unheard-of\nPARSER harmony\nREQUIRES 99.0.0")
    preset = make("child", "FROM base\nPARSER qwen3").preset
    assert (preset.renderer, preset.parser, show(store, "child")["requires"]) == ("unheard-of", "qwen3", "99.0.0")


def test_an_architecture_that_ollama_formats_in_code_gets_its_renderer(make, tmp_path):
    write_gguf(tmp_path / "model.gguf", architecture="gemma4")
    preset = make("m", "FROM model.gguf\nPARSER gemma4-no-thinking").preset
    assert (preset.renderer, preset.parser) == ("gemma4", "gemma4-no-thinking")


def test_an_architecture_that_is_unknown_here_is_stored_with_a_warning(make, store, tmp_path):
    write_gguf(tmp_path / "model.gguf", architecture="martian")
    events = []
    make("m", progress=events.append)
    assert [model.details["family"] for model in store.list()] == ["martian"]
    assert any(re.match('warning: .*unknown architecture "martian"', event.status) for event in events)


@pytest.mark.parametrize("system", ['"Be brief"', "Café\r\n\n  two lines\n", 'Write:\n"""Docs."""\nand stop'])
def test_a_shown_modelfile_creates_the_same_model(make, store, tmp_path, system):
    for name, architecture in ("mmproj", "clip"), ("small", "qwen2"):
        write_gguf(tmp_path / f"{name}.gguf", architecture=architecture)
    text = "FROM model.gguf\nFROM mmproj.gguf\nDRAFT small.gguf\nPARAMETER stop <a>\nPARAMETER top_p 0.5\nLICENSE MIT"
    modelfile = Modelfile.parse(text, tmp_path)
    modelfile.system, modelfile.messages = system, [Message("user", system), Message("assistant", "")]
    create("first", modelfile, store)
    (tmp_path / "Modelfile").write_bytes(show(store, "first")["modelfile"].encode())
    preset = create("second", Modelfile.read(tmp_path / "Modelfile"), store).preset
    assert (preset.system, list(preset.messages)) == (system, modelfile.messages)
    assert store.describe("first").digest == store.describe("second").digest


@pytest.mark.parametrize(("encoding", "newline"), [("utf-16", "\r\n"), ("utf-8-sig", "\n"), ("utf-8", "\r\n")])
def test_a_loosely_written_modelfile_from_windows_loses_nothing(make, store, tmp_path, encoding, newline):
    text = 'system\t"""Café\nouvert"""\nparameter\xa0stop User:\nPARAMETER top_k 5\nfrom model.gguf'
    (tmp_path / "Modelfile").write_bytes(text.replace("\n", newline).encode(encoding))
    preset = create("m", Modelfile.read(tmp_path / "Modelfile"), store).preset
    assert preset == Preset(system="Café\nouvert", options={"stop": ("User:",), "top_k": 5})


def test_a_base_on_the_hub_is_pulled_and_success_comes_once(make, hub):
    write_gguf(hub.root / "me/repo/m-Q4_K_M.gguf")
    events = []
    assert make("m", "FROM hf.co/me/repo\nSYSTEM a", progress=events.append).preset.system == "a"
    assert [event.status for event in events].index("success") == len(events) - 1


@pytest.mark.parametrize("source", ["tiny", "tiny-F16.gguf", "base"])
def test_quantizing_from_each_kind_of_source(make, store, tmp_path, source):
    convert(tiny_llama(tmp_path / "tiny", width=256, hidden=256), "F16")
    make("base", "FROM tiny-F16.gguf")
    header = read_header(make("small", f"FROM {source}", quantize="q4_k_m").weights[0])
    assert "Q4_K" in {tensor.type.name for tensor in header.tensors}
    assert {model.name: model.details["quantization_level"] for model in store.list()} == {
        "base:latest": "F16",
        "small:latest": "Q4_K_M",
    }
    with pytest.raises(InvalidRequestError, match=r"only supported for F16, BF16 and F32.*NAME:Q2_K"):
        make("smaller", "FROM small", quantize="Q2_K")


@pytest.mark.parametrize("keep", [lambda size: size // 2, lambda size: size - 1000, lambda size: 1000, lambda size: 0])
def test_a_cut_gguf_is_refused_and_registers_nothing(make, store, tmp_path, keep):
    path = tmp_path / "model.gguf"
    path.write_bytes(path.read_bytes()[: keep(path.stat().st_size)])
    with pytest.raises(ModelFileError, match=r"model\.gguf is incomplete"):
        make("m")
    assert contents(store) == []


@pytest.mark.parametrize(
    ("text", "more", "error", "message"),
    [
        ("FROM ./nope.gguf", {}, NotFoundError, "file not found"),
        ("FROM nope", {}, NotFoundError, "model 'nope' not found"),
        ("FROM zebra.gguf", {"quantize": "Q4_0"}, ModelFileError, 'unknown architecture "zebra"'),
        ("FROM clip.gguf", {}, ModelFileError, "is not a model, but a projector"),
        ("FROM model.gguf\nFROM zebra.gguf", {}, InvalidRequestError, "are both models"),
        ("FROM m\nFROM zebra.gguf", {}, InvalidRequestError, "are both models"),
        ("FROM m\nFROM other", {}, InvalidRequestError, "FROM names two models"),
        ("FROM zebra.gguf\nADAPTER clip.gguf", {}, ModelFileError, "is not a LoRA adapter"),
        ("FROM m\nADAPTER nope", {}, NotFoundError, "file not found: .*ADAPTER takes"),
        ("FROM m\nADAPTER a\nADAPTER b", {}, InvalidRequestError, "only one adapter"),
        ("FROM m\nDRAFT m", {}, NotFoundError, "DRAFT takes a GGUF file"),
        ("FROM zebra.gguf\nDRAFT clip.gguf", {}, InvalidRequestError, "DRAFT must be a model"),
        ("FROM model.gguf\nDRAFT ./model.gguf", {}, InvalidRequestError, "not the same as FROM"),
        ("FROM m", {"draft_quantize": "Q8_0"}, InvalidRequestError, "needs a DRAFT"),
        ("FROM model.gguf\nTEMPLATE {{ if }}", {}, InvalidRequestError, "template"),
        ("FROM model.gguf\nTEMPLATE {% if x %}{{ x['y'] }}{% endif %}", {}, InvalidRequestError, "looks like Jinja"),
        ("FROM model.gguf", {"quantize": "Q9"}, InvalidRequestError, 'unknown weight type "Q9".*Q4_K_M'),
    ],
)
def test_a_failed_create_leaves_the_store_as_it_was(make, store, tmp_path, text, more, error, message):
    for architecture in "zebra", "clip":
        write_gguf(tmp_path / f"{architecture}.gguf", architecture=architecture)
    spec, before = make("m"), contents(store)
    with pytest.raises(error, match=message):
        make("m", text, **more)
    assert (store.resolve("m"), contents(store)) == (spec, before)


def test_a_disk_that_fills_up_while_writing_gives_one_message(make, store, tmp_path):
    pytest.importorskip("resource")
    result = in_a_process(store, tmp_path, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))")
    assert (result.stdout.startswith("not enough disk space"), result.stderr) == (True, "")
    assert contents(store) == []
    assert make("m").name == "m:latest"


def test_a_store_that_cannot_be_written_gives_one_message(make, tmp_path):
    with pytest.raises(Error, match="cannot store the model in"):
        create("m", Modelfile("model.gguf", tmp_path), Store(tmp_path / "model.gguf" / "store"))


def test_a_create_cancelled_at_any_step_leaves_the_store_as_it_was(make, store, tmp_path):
    spec, before = make("m"), contents(store)
    write_gguf(tmp_path / "other.gguf", seed=1)
    for step in "parsing", "gathering", "copying", "creating new", "writing manifest":

        def cancel(progress, step=step):
            if progress.status.startswith(step):
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            make("m", "FROM other.gguf\nSYSTEM new", progress=cancel)
        assert (store.resolve("m"), contents(store)) == (spec, before)


def test_creates_at_the_same_moment_agree_on_one_spelling(make, store):
    names = ["Mario:a", "mario:b", "MARIO:c", "mArio:d"]
    barrier = threading.Barrier(len(names), timeout=60)
    with ThreadPoolExecutor(len(names)) as pool:
        specs = list(
            pool.map(
                lambda name: make(name, progress=lambda p: p.status == "writing manifest" and barrier.wait()), names
            )
        )
    assert len({spec.name.partition(":")[0] for spec in specs}) == 1
    assert len(store.list()) == len(names)


def test_the_shown_modelfile_of_a_model_stored_in_parts_creates_it_whole(make, store, tmp_path):
    parts = write_gguf(tmp_path / "split.gguf", parts=2)
    path = write_model(store, f"{LIBRARY}/m/latest", second=parts[1].read_bytes(), model=parts[0].read_bytes())
    path.write_text(path.read_text().replace("image.second", "image.model"))
    assert tensors_of(*make("whole", show(store, "m")["modelfile"]).weights) == tensors_of(*parts)


def test_a_base_is_read_as_leniently_as_when_it_runs(make, store, tmp_path):
    weights = (tmp_path / "model.gguf").read_bytes()
    write_model(store, f"{LIBRARY}/base/latest", b'{"base_name":"\\ud800"}', model=weights, params=b"null")
    assert make("m", "FROM base\nPARAMETER seed 1").preset.options == {"seed": 1}


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_source_that_cannot_be_read_is_not_blamed_on_the_store(make, tmp_path, monkeypatch, name):
    def refusing(path, *arguments, **options):
        if path.name == name:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path, *arguments, **options)

    tiny_llama(tmp_path / "tiny")
    real = Path.open
    monkeypatch.setattr(Path, "open", refusing)
    with pytest.raises(ModelFileError, match=f"^cannot read .*{name}: Permission denied$"):
        make("m", "FROM ./tiny")
