"""A checkpoint's files name other files. None of those names may lead to a file that is not the checkpoint's."""

import json
import pickle
import shutil

import pytest

from ollama_native.errors import InvalidRequestError, ModelFileError
from ollama_native.store.creating import create, create_from
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.pulling import pull
from ollama_native.store.recipe import Recipe
from tests.formats.checkpoints import add_pooling, edit_json, tiny_llama
from tests.store.stores import digest_of


@pytest.fixture
def folder(hub):
    return tiny_llama(hub.root / "me/tiny", shards=2)


@pytest.fixture(params=["folder", "upload", "hub"])
def store_it(request, store, folder):
    def upload():
        store.blobs.mkdir(parents=True)
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        for data in files.values():
            (store.blobs / digest_of(data).replace(":", "-")).write_bytes(data)
        create_from("m", Recipe(files={name: digest_of(data) for name, data in files.items()}), store)

    ways = {"folder": lambda: create("m", Modelfile(str(folder)), store), "hub": lambda: pull("hf.co/me/tiny", store)}
    return ways.get(request.param, upload)


@pytest.mark.parametrize("absolute", [False, True])
def test_an_index_cannot_name_a_shard_elsewhere(store, folder, store_it, absolute):
    index, shard = folder / "model.safetensors.index.json", "model-00002-of-00002.safetensors"
    outside = shutil.move(folder / shard, folder.parent)
    index.write_text(index.read_text().replace(shard, str(outside) if absolute else f"../{shard}"))
    with pytest.raises(ModelFileError, match=f"{shard} is missing"):
        store_it()
    assert store.list() == []


@pytest.mark.parametrize("absolute", [False, True])
def test_a_module_cannot_lie_elsewhere(folder, store_it, absolute):
    add_pooling(folder, {"pooling_mode": "mean"})
    outside, modules = shutil.copytree(folder / "1_Pooling", folder.parent / "1_Pooling"), folder / "modules.json"
    modules.write_text(modules.read_text().replace("1_Pooling", str(outside) if absolute else "../1_Pooling"))
    with pytest.raises(ModelFileError, match=r"1_Pooling/config\.json is missing"):
        store_it()


class _Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_neither_code_nor_a_pickle_beside_the_weights_is_run(store, folder, store_it, tmp_path):
    ran = tmp_path / "ran"
    (folder / "modeling.py").write_text(f"open({json.dumps(str(ran))}, 'w')")
    for name in "config.json", "tokenizer_config.json":
        edit_json(folder / name, auto_map=dict.fromkeys(["AutoConfig", "AutoModel", "AutoTokenizer"], "modeling.Own"))
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(_Toucher(ran)))
    store_it()
    assert (len(store.list()), ran.exists()) == (1, False)


def test_weights_that_are_only_pickled_are_refused(folder, store_it, tmp_path):
    for path in folder.glob("model*"):
        path.unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(_Toucher(tmp_path / "ran")))
    with pytest.raises((ModelFileError, InvalidRequestError), match=r"n?or safetensors"):
        store_it()
    assert not (tmp_path / "ran").exists()
