"""What a client uploads, and what `request_body` makes of a Modelfile for it."""

import hashlib
import shutil
import threading

import pytest

from ollama_native.api.routes import JOB_ROUTES
from ollama_native.errors import Error, InvalidRequestError, ModelFileError
from ollama_native.formats.gguf_file import read_header
from ollama_native.request import Message, ToolCall
from ollama_native.store import digests
from ollama_native.store.creating import create, create_from
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.recipe import Recipe
from ollama_native.store.reporting import silent
from ollama_native.store.sending import request_body
from ollama_native.store.store import Store
from ollama_native.store.uploads import Upload
from tests.families.makers.gemma import embedding_gemma
from tests.formats.adapters import tiny_adapter
from tests.formats.checkpoints import add_pooling, tiny_llama
from tests.formats.ggufs import tensors_of, write_gguf
from tests.store.stores import contents, write_model


def digest_of(path):
    return f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


@pytest.fixture
def upload(store):
    def send(path, digest=None):
        digest = digest or digest_of(path)
        with Upload(store, digest) as blob:
            blob.write(path.read_bytes())
            blob.finish()
        return digest

    return send


@pytest.fixture
def files(upload, tmp_path):
    return {"model.gguf": upload(*write_gguf(tmp_path / "model.gguf"))}


def test_an_uploaded_gguf_becomes_the_weights_with_ollamas_statuses(store, files):
    events = []
    create_from("m", Recipe(files=files, system="Hi"), store, events.append)
    assert store.resolve("m").weights[0].name == files["model.gguf"].replace(":", "-")
    assert [event.status for event in events] == [
        "parsing GGUF",
        f"using existing layer {files['model.gguf']}",
        f"creating new layer sha256:{hashlib.sha256(b'Hi').hexdigest()}",
        "writing manifest",
        "success",
    ]


def test_uploads_are_known_by_content_and_their_names_reach_no_file_system(store, upload, tmp_path):
    parts = write_gguf(tmp_path / "m.gguf", parts=3)
    (projector,) = write_gguf(tmp_path / "p.gguf", architecture="clip")
    names = ["z" * 500, "C:\\models\\con", "deep/er/\0", "weights.bin"]
    create_from("m", Recipe(files=dict(zip(names, map(upload, [*parts, projector]), strict=True))), store)
    spec = store.resolve("m")
    assert (tensors_of(*spec.weights), tensors_of(*spec.projectors)) == (tensors_of(*parts), tensors_of(projector))


@pytest.mark.parametrize(("quantize", "file_type"), [(None, "F16"), ("q8_0", "Q8_0"), ("q4_K", "Q4_K_M")])
def test_uploaded_safetensors_are_f16_unless_a_type_is_asked_for(store, upload, tmp_path, quantize, file_type):
    files = {path.name: upload(path) for path in tiny_llama(tmp_path / "tiny", shards=2).iterdir()}
    create_from("m", Recipe(files=files, quantize=quantize), store)
    assert store.describe("m").details["quantization_level"] == file_type


def test_what_a_modelfile_cannot_say_is_stored_too(store, files):
    call = ToolCall("add", {"a": 2**53 + 1}, "call_1")
    messages = (
        Message("user", "Sum?", images=(b"\x89PNG",)),
        Message("assistant", thinking="Hm.", tool_calls=(call,)),
        Message("tool", "3", tool_name="add", tool_call_id="call_1"),
    )
    info = {"capabilities": ["thinking"], "context_length": 512.0, "parameter_size": "9B", "unknown": 1}
    create_from("m", Recipe(files=files, messages=messages, parameters={"new": 1, "top_k": 2.0}, info=info), store)
    model = store.describe("m")
    assert (store.resolve("m").preset.messages, model.contents.parameters) == (messages, {"new": 1, "top_k": 2})
    details = model.as_json()["details"]
    assert ("thinking" in model.capabilities, details["context_length"], details["parameter_size"]) == (True, 512, "9B")


ABSENT = "sha256:" + "0" * 64


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"files": {}}, "neither 'from' or 'files' was specified"),
        ({"files": {"../m.gguf": ABSENT}}, "file path must be relative"),
        ({"adapters": {"/m.gguf": ABSENT}}, "file path must be relative, and '/m.gguf' in adapters"),
        ({"files": {"m.gguf": "sha256:xyz"}}, "invalid digest format"),
        ({"draft_files": {"m.gguf": ABSENT}}, "for 'm.gguf' in draft_files not found"),
        ({"parameters": {"top_k": "many"}}, 'option "top_k" must be of type integer'),
        ({"parameters": {"logit_bias": {1: float("-inf")}}}, "parameters cannot be stored"),
        ({"system": "\ud800"}, "system cannot be stored"),
        ({"template": "{{ if }}"}, "template error"),
        ({"requires": "1.x"}, "requires must be a valid semver"),
        ({"info": {"context_length": "long"}}, "info.context_length must be a whole number"),
        ({"info": {"capabilities": [1]}}, "info.capabilities must be a list of strings"),
        ({"quantize": "q9"}, "unknown weight type"),
    ],
)
def test_a_bad_field_is_refused_before_the_first_status(store, files, fields, message):
    before, events = contents(store), []
    with pytest.raises(InvalidRequestError, match=message):
        create_from("m", Recipe(**{"files": files} | fields), store, events.append)
    assert (contents(store), events) == (before, [])


def test_a_bad_upload_is_called_by_the_clients_name(store, upload, files, tmp_path):
    whole = (tmp_path / "model.gguf").read_bytes()
    part = write_gguf(tmp_path / "split.gguf", parts=2)[0].read_bytes()
    for name, data, message in [
        ("cut.gguf", whole[:-1000], r"^cut\.gguf is incomplete"),
        ("empty.gguf", b"", r"^empty\.gguf is incomplete"),
        ("part.gguf", part, r"^part\.gguf is one of 2 parts"),
        ("notes.txt", b"hello", r"^supplied file was not in GGUF format.*notes\.txt"),
        ("model.safetensors", b"hello", "the uploaded checkpoint: it has no config.json"),
    ]:
        (tmp_path / "bad").write_bytes(data)
        recipe, before = Recipe(files={name: upload(tmp_path / "bad")}), contents(store)
        with pytest.raises(Error, match=message) as caught:
            create_from("m", recipe, store)
        assert (caught.value.status_code, contents(store)) == (400, before)


def test_a_checkpoint_whose_folders_were_dropped_is_explained(store, upload, tmp_path):
    add_pooling(tiny_llama(tmp_path / "tiny"), {"pooling_mode": "cls"})
    files = {path.name: upload(path) for path in (tmp_path / "tiny").rglob("*.*")}
    with pytest.raises(InvalidRequestError, match="not the folders that it names"):
        create_from("m", Recipe(files=files), store)


@pytest.mark.parametrize(
    "text",
    [
        "FROM split/m-00002-of-00002.gguf\nFROM p/model.gguf\nDRAFT model.gguf\nPARAMETER stop a\nMESSAGE user Hi",
        "FROM model.gguf\nFROM p/model.gguf\nLICENSE MIT\nREQUIRES 0.1.0\nRENDERER r\nPARSER p",
        'FROM base\nSYSTEM ""\nTEMPLATE {{ .System }}',
        "FROM ./tiny\nADAPTER ./lora\nDRAFT ./tiny:Q4_0",
        "FROM ./embedder",
    ],
)
def test_a_modelfile_gives_the_same_model_with_a_server_as_without(store, upload, tmp_path, text):
    write_gguf(tmp_path / "model.gguf", seed=1)
    write_gguf(tmp_path / "split" / "m.gguf", parts=2)
    write_gguf(tmp_path / "p" / "model.gguf", architecture="clip")
    tiny_llama(tmp_path / "tiny")
    add_pooling(tiny_llama(tmp_path / "embedder"), {"pooling_mode": "cls"})
    tiny_adapter(tmp_path / "lora")
    modelfile, direct = Modelfile.parse(text, tmp_path), Store(tmp_path / "direct")
    for each in store, direct:
        create("base", Modelfile.parse("FROM model.gguf\nSYSTEM a", tmp_path), each)
    create("m", modelfile, direct)
    body = request_body(modelfile, upload)
    assert str(tmp_path) not in repr(body)
    JOB_ROUTES["create"]({"model": "m"} | body)(store, silent)

    def facts(store):
        spec = store.resolve("m")
        headers = map(read_header, [*spec.weights, *spec.projectors, *spec.adapters, *(spec.draft or spec).weights])
        described = [({**h.metadata.encoded, "general.name": None}, tensors_of(h.path)) for h in headers]
        return spec.preset, store.describe("m").details, described

    assert facts(store) == facts(direct)


def test_dense_layers_are_sent_with_their_checkpoint(store, upload, tmp_path):
    embedding_gemma(tmp_path / "tiny")
    JOB_ROUTES["create"]({"model": "m"} | request_body(Modelfile("./tiny", tmp_path), upload))(store, silent)
    assert {"dense_2.weight", "dense_3.weight"} <= tensors_of(*store.resolve("m").weights).keys()


def test_nothing_is_sent_if_a_file_is_cut(tmp_path):
    (path,) = write_gguf(tmp_path / "m.gguf")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ModelFileError, match="incomplete"):
        request_body(Modelfile("m.gguf", tmp_path), lambda *_: pytest.fail("a blob was sent"))


def test_files_are_hashed_at_the_same_time(tmp_path, monkeypatch):
    paths = write_gguf(tmp_path / "m.gguf", parts=2)
    both_started, read_range, events = threading.Barrier(2, timeout=60), digests.read_range, []

    def read_together(*arguments):
        both_started.wait()
        return read_range(*arguments)

    monkeypatch.setattr(digests, "read_range", read_together)
    monkeypatch.setattr(digests.os, "cpu_count", lambda: 2)
    assert digests.digests(paths, events.append) == {path: digest_of(path) for path in paths}
    assert events[-1].completed == events[-1].total == sum(path.stat().st_size for path in paths)


def test_another_model_cannot_pass_its_weights_off_as_an_uploads(store, upload, tmp_path):
    paths, elsewhere = list(tiny_llama(tmp_path / "tiny").iterdir()), Store(tmp_path / "elsewhere")
    recipe = Recipe(files={path.name: upload(path) for path in paths})
    shutil.copytree(store.blobs, elsewhere.blobs, copy_function=shutil.copyfile)
    create_from("m", recipe, elsewhere)
    (forged,) = write_gguf(tmp_path / "forged.gguf")
    write_model(store, "example.com/me/x/latest", elsewhere.describe("m").contents.config, model=forged.read_bytes())
    create_from("m", recipe, store)
    assert store.resolve("m").weights[0].name == elsewhere.resolve("m").weights[0].name
