"""Damage is found, and whatever has the right bytes mends it."""

import json
import random

import pytest

from ollama_native.errors import Error, ModelFileError, NotFoundError
from ollama_native.store import damage, draft
from ollama_native.store.archive import export_model, import_model
from ollama_native.store.creating import create, create_from
from ollama_native.store.editing import copy, delete
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.pulling import pull
from ollama_native.store.recipe import Recipe
from ollama_native.store.showing import show
from ollama_native.store.uploads import Upload, has_blob
from ollama_native.store.verifying import repair, verify
from tests.formats.checkpoints import tiny_llama
from tests.formats.ggufs import write_gguf
from tests.store.registries import home, registry  # noqa: F401
from tests.store.stores import LIBRARY, contents, digest_of, write_model

# ruff: noqa: F811

WEIGHTS = random.Random(0).randbytes(20_000)


@pytest.fixture(autouse=True)
def weights_count_as_large(monkeypatch):
    monkeypatch.setattr(damage, "HASHED_BYTES", 2000)


@pytest.fixture
def gguf(tmp_path):
    return write_gguf(tmp_path / "m.gguf")[0]


def blob_of(store, data):
    return store.blobs / digest_of(data).replace(":", "-")


def spoil(path):
    """Keeps the size, and returns what the file then holds."""
    data = path.read_bytes()
    path.write_bytes(data := data[:-1] + bytes([data[-1] ^ 1]))
    return data


def told(faults):
    return {fault.path: (fault.problem, sorted(map(str, fault.models))) for fault in faults}


def snapshot(store):
    return {name: (store.root / name).read_bytes() for name in contents(store)}


def upload(store, data):
    if not has_blob(store, digest_of(data)):
        with Upload(store, digest_of(data)) as receiver:
            receiver.write(data)
            receiver.finish()
    return {"m.gguf": digest_of(data)}


def test_each_fault_is_found_with_all_the_models_that_need_the_file_and_nothing_is_changed(store):
    write_model(store, f"{LIBRARY}/a/latest", model=WEIGHTS, system=b"cut", license=b"gone")
    write_model(store, f"{LIBRARY}/b/latest", model=WEIGHTS)
    write_model(store, f"{LIBRARY}/whole/latest", model=b"whole")
    liar = write_model(store, f"{LIBRARY}/liar/latest", model=b"whole")
    liar.write_text(liar.read_text().replace('"size": 5', '"size": 6'))
    (broken := write_model(store, f"{LIBRARY}/broken/latest", model=b"unnamed")).write_text("{")
    for data in WEIGHTS, b"unnamed":
        spoil(blob_of(store, data))
    blob_of(store, b"cut").write_bytes(b"c")
    blob_of(store, b"gone").unlink()
    (store.blobs / f"sha256-{'0' * 64}-partial").write_bytes(b"Ollama's")
    before = snapshot(store)
    assert told(verify(store).faults) == {
        blob_of(store, WEIGHTS): ("does not match its digest", ["a:latest", "b:latest"]),
        blob_of(store, b"cut"): ("does not match its digest", ["a:latest"]),
        blob_of(store, b"gone"): ("is missing", ["a:latest"]),
        blob_of(store, b"unnamed"): ("does not match its digest", []),
        liar: (f"has the wrong size for {digest_of(b'whole')}", ["liar:latest"]),
        broken: ("is not a manifest", ["broken:latest"]),
    }
    assert [models for _, models in told(verify(store, ["B"]).faults).values()] == [["a:latest", "b:latest"]]
    assert verify(store, ["whole"]).faults == ()
    assert snapshot(store) == before
    with pytest.raises(NotFoundError):
        verify(store, ["nothing"])


def test_an_empty_store_is_sound_and_is_not_created(store):
    assert (verify(store).faults, store.root.exists()) == ((), False)


def test_a_model_that_is_deleted_meanwhile_is_no_fault(store):
    write_model(store, f"{LIBRARY}/m/latest", model=WEIGHTS)
    blob_of(store, WEIGHTS).unlink()
    assert verify(store, progress=lambda _: store.list() and delete(store, "m")).faults == ()


@pytest.mark.parametrize("way", ["pull", "create", "upload", "import"])
def test_whatever_has_the_right_bytes_mends_a_blob_that_was_found_damaged(store, registry, gguf, tmp_path, way):
    data = gguf.read_bytes()
    registry.add("library/new:latest", model=data)
    write_model(store, f"{LIBRARY}/m/latest", model=data)
    export_model(store, "m", tmp_path / "m.tar")
    spoil(blob_of(store, data))
    assert verify(store).faults
    {
        "pull": lambda: pull("new", store),
        "create": lambda: create("new", Modelfile(str(gguf)), store),
        "upload": lambda: create_from("new", Recipe(files=upload(store, data)), store),
        "import": lambda: import_model(store, tmp_path / "m.tar", "new"),
    }[way]()
    assert store.resolve("m").weights[0].read_bytes() == data
    assert not list(store.own.rglob("*.damaged"))


def test_a_small_blob_is_mended_without_verify(store, registry):
    registry.add("library/m:latest", model=WEIGHTS, system=b"Be brief.")
    pull("m", store)
    spoil(blob_of(store, b"Be brief."))
    pull("m", store)
    assert (store.resolve("m").preset.system, len(registry.storage.sent)) == ("Be brief.", 1)


def test_a_blob_that_ollama_has_put_back_is_trusted_again(store, registry):
    registry.add("library/m:latest", model=WEIGHTS)
    write_model(store, f"{LIBRARY}/m/latest", model=WEIGHTS)
    spoil(blob_of(store, WEIGHTS))
    verify(store)
    write_model(store, f"{LIBRARY}/m/latest", model=WEIGHTS)
    pull("m", store)
    assert registry.storage.sent == []


def test_nothing_new_is_built_on_damage(store, gguf):
    write_model(store, f"{LIBRARY}/m/latest", model=(data := gguf.read_bytes()))
    spoil(blob := blob_of(store, data))
    verify(store)
    for source in "m", str(blob):
        with pytest.raises(ModelFileError, match=r"is damaged.*ollama-native verify"):
            create("new", Modelfile(source), store)
    with pytest.raises(ModelFileError, match=r"m\.gguf is damaged in the store; POST it"):
        create_from("new", Recipe(files={"m.gguf": digest_of(data)}), store)
    assert [model.name for model in store.list()] == ["m:latest"]


def test_what_was_learnt_from_a_damaged_header_goes_with_the_damage(store, gguf):
    write_model(store, f"{LIBRARY}/m/latest", model=(data := gguf.read_bytes()))
    blob_of(store, data).write_bytes(data.replace(b"llama", b"lXama"))
    assert show(store, "m")["model_info"]["general.architecture"] == "lXama"
    verify(store)
    create("new", Modelfile(str(gguf)), store)
    assert show(store, "m")["model_info"]["general.architecture"] == "llama"


def test_repair_fetches_by_digest_so_that_a_model_keeps_its_version(store, registry):
    manifest = registry.add("library/m:latest", model=WEIGHTS, system=b"old", license=b"whole")
    pull("m", store)
    copy(store, "m", "a-copy")
    registry.add("library/m:latest", model=b"newer")
    spoil(blob_of(store, WEIGHTS))
    blob_of(store, b"old").unlink()
    assert repair(store, verify(store).faults) == []
    assert verify(store).faults == ()
    assert store.read_manifest(store.find("m"))[0] == manifest


def test_repair_does_not_call_mended_what_it_could_not_touch(store, registry, monkeypatch):
    registry.add("library/m:latest", model=WEIGHTS)
    pull("m", store)
    spoil(blob_of(store, WEIGHTS))
    monkeypatch.setattr("ollama_native.store.derived.may_create", lambda *_: False)
    with pytest.raises(Error, match="run as the store's owner"):
        repair(store, verify(store).faults)


def test_repair_converts_a_model_from_the_hub_again(store, hub):
    tiny_llama(hub.root / "me/tiny")
    pull("hf.co/me/tiny", store)
    before = snapshot(store)
    spoil(store.resolve("hf.co/me/tiny").weights[0])
    store.blob_path(store.read("hf.co/me/tiny")[1].config).unlink()
    assert repair(store, verify(store).faults) == []
    assert snapshot(store) == before


def test_a_blob_that_cannot_be_had_stays_as_it_is_and_in_use(store, registry):
    registry.add("library/m:latest", model=WEIGHTS)
    registry.storage.spoil = lambda data: data[::-1]
    for name in "m", "mine":
        write_model(store, f"{LIBRARY}/{name}/latest", model=WEIGHTS)
    edited, said = spoil(blob_of(store, WEIGHTS)), []
    faults = verify(store).faults
    assert repair(store, faults, said.append) == list(faults)
    assert any("digest mismatch" in progress.status for progress in said)
    assert store.resolve("mine").weights[0].read_bytes() == edited


@pytest.mark.parametrize("harm", [spoil, lambda path: path.write_bytes(b"cut")], ids=["changed", "cut"])
def test_a_failed_pull_does_not_take_back_a_blob_that_it_mended(store, registry, monkeypatch, harm):
    def fail(*_):
        raise Error("no manifest")

    registry.add("library/new:latest", model=WEIGHTS)
    write_model(store, f"{LIBRARY}/m/latest", model=WEIGHTS)
    harm(blob_of(store, WEIGHTS))
    verify(store)
    monkeypatch.setattr(draft, "put_manifest", fail)
    with pytest.raises(Error, match="no manifest"):
        pull("new", store)
    assert store.resolve("m").weights[0].read_bytes() == WEIGHTS


@pytest.mark.parametrize("size", [len(WEIGHTS), 7], ids=["other bytes", "another size"])
def test_a_registry_that_lies_about_a_stored_blob_cannot_change_it(store, registry, size):
    write_model(store, f"{LIBRARY}/m/latest", model=WEIGHTS)
    manifest = json.loads(registry.add("library/liar:latest", model=WEIGHTS))
    manifest["layers"] = [manifest["layers"][0] | {"size": size}, manifest["layers"][0] | {"size": 8}]
    registry.manifests["library/liar:latest"] = json.dumps(manifest).encode()
    registry.blobs[digest_of(WEIGHTS)] = bytes(8)
    before = snapshot(store)
    with pytest.raises(Error):
        pull("liar", store)
    assert snapshot(store) == before
