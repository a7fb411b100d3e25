from pathlib import Path

import pytest

from ollama_native.errors import InvalidRequestError, ModelFileError, NotFoundError
from ollama_native.formats.gguf_file import read_header
from ollama_native.store.locating import locate
from ollama_native.store.names import Name
from tests.formats.checkpoints import tiny_llama
from tests.formats.ggufs import write_gguf
from tests.store.stores import write_model


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize("source", ["m.gguf", "./m.gguf", "~/m.gguf", Path("m.gguf"), "."])
def test_a_gguf_file_is_used_where_it_lies(store, tmp_path, source):
    paths = write_gguf(tmp_path / "m.gguf")
    assert locate(source, store).weights == paths
    assert not store.root.exists()


def test_a_gguf_file_needs_no_suffix(store, tmp_path):
    paths = write_gguf(tmp_path / "weights")
    assert locate("weights", store).weights == paths


def test_any_part_of_a_split_model_will_do_if_all_are_whole(store, tmp_path):
    parts = write_gguf(tmp_path / "m.gguf", parts=3)
    assert locate(parts[2], store).weights == parts
    parts[1].write_bytes(parts[1].read_bytes()[:500])
    with pytest.raises(ModelFileError, match=f"{parts[1].name} is incomplete"):
        locate(parts[0], store)


def test_a_folder_is_converted_once_until_its_files_change(store, tmp_path):
    folder, events = tiny_llama(tmp_path / "my modèle"), []
    first = locate("my modèle", store, events.append)
    assert (read_header(first.weights[0]).file_type, events[-1].status) == ("Q8_0", "success")
    events.clear()
    for source in folder, f"{folder}/", folder / "model.safetensors", "./my modèle:latest":
        assert locate(source, store, events.append) == first
    assert events == []
    tiny_llama(folder, seed=1)
    assert locate(folder, store).weights != first.weights
    assert len(store.list()) == 1


def test_folders_of_one_name_and_types_of_one_folder_are_kept_apart(store, tmp_path):
    tiny_llama(tmp_path / "a" / "tiny")
    tiny_llama(tmp_path / "b" / "tiny", seed=1)
    specs = [locate(source, store) for source in ("a/tiny", "b/tiny", "b/tiny:f16", "b/tiny:Q4_0")]
    assert [read_header(spec.weights[0]).file_type for spec in specs] == ["Q8_0", "Q8_0", "F16", "Q4_0"]
    assert len({spec.weights for spec in specs}) == len(store.list()) == 4


def test_a_damaged_model_does_not_stop_the_conversion_of_a_folder(store, tmp_path):
    write_model(store, "registry.ollama.ai/library/other/latest", b"[" * 100_000, model=b"weights")
    assert locate(tiny_llama(tmp_path / "tiny"), store).weights


def test_a_tag_that_is_no_type_means_the_stored_model_and_not_the_folder(store, tmp_path):
    write_model(store, "registry.ollama.ai/library/tiny/7b", model=b"weights")
    tiny_llama(tmp_path / "tiny")
    assert locate("tiny:7b", store) == store.resolve("tiny:7b")


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch])
def test_something_of_the_same_name_that_is_no_model_does_not_hide_a_stored_one(store, make):
    write_model(store, "registry.ollama.ai/library/mario/latest", model=b"weights")
    make(Path("mario"))
    assert locate("mario", store) == store.resolve("mario")


@pytest.mark.parametrize(
    "source", ["m.gguf", "./m", "/no/such/m", "~/m", "a/b/c/d", "m.safetensors", Path("m"), "./m:F16"]
)
def test_a_missing_path_is_not_taken_for_a_name(store, source):
    with pytest.raises(NotFoundError, match="file not found: /"):
        locate(source, store)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("owner/name", NotFoundError, "model 'owner/name' not found; .*hf.co/OWNER/NAME"),
        ("", InvalidRequestError, "invalid model name"),
        ("two words", InvalidRequestError, "invalid model name"),
        ("hf.co/only-an-owner", InvalidRequestError, "hf.co/OWNER/NAME"),
        (".", ModelFileError, "neither GGUF files nor safetensors weights"),
    ],
)
def test_anything_else_is_explained(store, source, error, message):
    with pytest.raises(error, match=message):
        locate(source, store)


@pytest.mark.parametrize("name", ["m.gguf", "me/m:Q4_0.gguf"])
def test_a_stored_name_may_end_like_a_file(store, tmp_path, name):
    write_model(store, "/".join(Name.parse(name)), model=b"stored")
    assert locate(name, store).weights[0].read_bytes() == b"stored"
    with pytest.raises(NotFoundError, match="file not found"):
        locate(f"./{name}", store)
    (tmp_path / "me").mkdir()
    paths = write_gguf(tmp_path / name)
    assert locate(name, store).weights == paths
