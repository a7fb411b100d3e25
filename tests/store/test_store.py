import hashlib
import json
import os
import subprocess
import sys

import pytest

from ollama_native.errors import InvalidRequestError, ModelFileError, NotFoundError
from ollama_native.request import Message, Preset, ToolCall
from ollama_native.store.names import Name
from ollama_native.store.store import Store
from tests.formats.ggufs import write_gguf
from tests.store.stores import LIBRARY, write_model


@pytest.mark.parametrize(
    ("text", "path", "shown"),
    [
        ("m", f"{LIBRARY}/m/latest", "m:latest"),
        ("library/m.1:7b-q4_0", f"{LIBRARY}/m.1/7b-q4_0", "m.1:7b-q4_0"),
        ("me/_m", "registry.ollama.ai/me/_m/latest", "me/_m:latest"),
        ("localhost:5000/library/m:t", "localhost:5000/library/m/t", "localhost:5000/library/m:t"),
        ("https://hf.co/Me/M", "hf.co/Me/M/latest", "hf.co/Me/M:latest"),
    ],
)
def test_names_get_ollamas_defaults_and_are_shown_without_them(text, path, shown):
    assert ("/".join(Name.parse(text)), str(Name.parse(text))) == (path, shown)


@pytest.mark.parametrize(
    "name",
    [
        "",
        "..",
        "../m",
        "h/../m",
        "m:..",
        "/m",
        "m/",
        "m:",
        "a/b/c/d",
        "a.b/m",
        "a\\m",
        "D:/Users/me:notes.txt",
        "D:Users/me/notes:a",
        "m m",
        "m\n",
        "-m",
        "é",
        "m" * 81,
        "h" * 256 + "/n/m",
    ],
)
def test_invalid_names_are_refused(store, name):
    with pytest.raises(InvalidRequestError, match="invalid model name"):
        store.resolve(name)


def test_an_empty_store_has_nothing_and_is_not_created_by_reading(store):
    with pytest.raises(NotFoundError, match=r"^model 'Nope:1b' not found$"):
        store.resolve("Nope:1b")
    assert store.list() == []
    assert not store.root.exists()


def test_the_default_store_follows_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", "~no-such-user/models")
    assert Store().root.parts[-2:] == ("~no-such-user", "models")
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    assert Store().root == tmp_path


def test_a_model_that_ollama_wrote_is_read_whole(store):
    write_model(
        store,
        f"{LIBRARY}/Mario/Latest",
        system="Café".encode(),
        license=b"MIT",
        model=b"weights",
        prompt=b"{{ .Prompt }}",
        params={"stop": ["<a>"], "temperature": 1, "penalize_newline": True},
        messages=[{"role": "user", "content": "Hi"}],
    )
    spec = store.resolve("REGISTRY.ollama.ai/library/mario")
    assert (spec.name, spec.weights[0].read_bytes()) == ("Mario:Latest", b"weights")
    assert spec.preset == Preset(
        "{{ .Prompt }}", "Café", (Message("user", "Hi"),), {"stop": ("<a>",), "temperature": 1.0}
    )


def test_every_kind_of_layer_reaches_the_spec(store):
    config = {"renderer": "qwen3-coder", "parser": "qwen3"}
    write_model(store, f"{LIBRARY}/m/latest", config, model=b"w", adapter=b"a", projector=b"p", draft=b"d", embed=b"e")
    spec = store.resolve("m")
    files = (*spec.weights, *spec.adapters, *spec.projectors, *spec.draft.weights)
    assert [path.read_bytes() for path in files] == [b"w", b"a", b"p", b"d"]
    assert spec.preset == Preset(renderer="qwen3-coder", parser="qwen3")


def test_a_saved_conversation_keeps_its_calls_images_and_thinking(store):
    call = {"id": "c", "function": {"name": "f", "arguments": {"n": 1}}}
    messages = [
        {"role": "User", "images": ["aGk="]},
        {"role": "assistant", "thinking": "Hm", "tool_calls": [call]},
        {"role": "tool", "content": "2", "tool_name": "f", "tool_call_id": "c"},
    ]
    write_model(store, f"{LIBRARY}/m/latest", model=b"w", messages=messages)
    assert store.resolve("m").preset.messages == (
        Message("user", images=(b"hi",)),
        Message("assistant", thinking="Hm", tool_calls=(ToolCall("f", {"n": 1}, "c"),)),
        Message("tool", "2", tool_name="f", tool_call_id="c"),
    )


def test_the_ending_local_is_dropped_unless_it_is_a_tag(store):
    write_model(store, f"{LIBRARY}/m/latest", model=b"w")
    assert [store.resolve(name).name for name in ("m:local", "m:latest:local")] == ["m:latest", "m:latest"]
    write_model(store, f"{LIBRARY}/m/local", model=b"w")
    assert store.resolve("m:local").name == "m:local"


def test_a_cloud_model_is_listed_but_does_not_run(store):
    remote = {"remote_host": "https://cloud.invalid", "remote_model": "big"}
    write_model(store, f"{LIBRARY}/big/cloud", remote | {"capabilities": ["completion"], "context_length": 99})
    entry = store.describe("big:cloud").as_json()
    assert remote.items() <= entry.items()
    assert (entry["capabilities"], entry["details"]["context_length"]) == (["completion"], 99)
    with pytest.raises(ModelFileError, match="ollama cloud is disabled") as caught:
        store.resolve("big:cloud")
    assert caught.value.status_code == 403


def test_listing_imports_nothing_heavy(store):
    write_model(store, f"{LIBRARY}/m/latest", model=b"w")
    script = (
        "import sys; from ollama_native.store.store import Store; [m.as_json() for m in Store(sys.argv[1]).list()]; "
        "print(*{'numpy', 'httpx', 'filelock', 'pydantic', 'ollama_native._core'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script, store.root], text=True).strip() == ""


def test_a_tag_is_found_under_any_spelling_of_its_model(store):
    write_model(store, f"{LIBRARY}/M/a", model=b"a")
    write_model(store, f"{LIBRARY}/m/b", model=b"b")
    assert [store.resolve(name).weights[0].read_bytes() for name in ("m:A", "M:B")] == [b"a", b"b"]


def test_parts_stored_as_layers_come_back_in_order(store, tmp_path):
    first, second = (path.read_bytes() for path in write_gguf(tmp_path / "m.gguf", parts=2))
    layers = json.loads(write_model(store, f"{LIBRARY}/m/latest", model=first).read_text())["layers"]
    path = write_model(store, f"{LIBRARY}/m/latest", model=second)
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest | {"layers": manifest["layers"] + layers}))
    assert [part.read_bytes() for part in store.resolve("m").weights] == [first, second]


def test_the_list_is_newest_first_and_skips_what_is_damaged(store):
    old = write_model(store, f"{LIBRARY}/a/latest", model=b"12345")
    os.utime(old, (1e9, 1e9))
    write_model(store, "hf.co/me/b/Q4_0", model=b"1")
    for tag, content in {"cut": "{", "odd": "[]", "bare": "{}", ".DS_Store": old.read_text()}.items():
        (old.parent / tag).write_text(content)
    (old.parent / "folder").mkdir()
    newer, older = store.list()
    assert (newer.name, older.name, older.modified_at.timestamp()) == ("hf.co/me/b:Q4_0", "a:latest", 1e9)
    assert older.digest == hashlib.sha256(old.read_bytes()).hexdigest()
    assert older.size == 5 + json.loads(old.read_text())["config"]["size"]
    assert older.details == {
        "parent_model": "",
        "format": "gguf",
        "family": "llama",
        "families": ["llama"],
        "parameter_size": "1B",
        "quantization_level": "Q4_0",
    }


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ({}, "no GGUF weights"),
        ({"tensor": b"t"}, "requires MLX support"),
        ({"model": b"w", "params": [1]}, "is damaged"),
        ({"model": b"w", "params": b"{"}, "is damaged"),
        ({"model": b"w", "params": {"top_k": "many"}}, 'option "top_k"'),
        ({"model": b"w", "messages": [1]}, "is damaged"),
    ],
)
def test_a_model_that_cannot_run_as_stored_says_why(store, layers, message):
    write_model(store, f"{LIBRARY}/m/latest", **layers)
    with pytest.raises(ModelFileError, match=message):
        store.resolve("m")


def test_a_cut_blob_is_noticed(store):
    write_model(store, f"{LIBRARY}/m/latest", model=b"weights")
    store.resolve("m").weights[0].write_bytes(b"wei")
    with pytest.raises(ModelFileError, match="missing or incomplete; pull or create it again"):
        store.resolve("m")


def test_a_digest_cannot_name_a_file_outside_the_store(store):
    path = write_model(store, f"{LIBRARY}/m/latest", model=b"weights")
    (store.root / "outside").write_bytes(b"weights")
    manifest = json.loads(path.read_text())
    manifest["layers"][0]["digest"] = "../outside"
    path.write_text(json.dumps(manifest))
    with pytest.raises(ModelFileError, match="is not a manifest"):
        store.resolve("m")


@pytest.mark.parametrize(
    "config",
    [b'{"model_families":NaN}', b'{"model_families":[5]}', b'{"context_length":1e999}', b'{"model_family":"\\ud800"}'],
)
def test_a_strange_config_cannot_spoil_the_list(store, config):
    write_model(store, f"{LIBRARY}/m/latest", config, model=b"w")
    (entry,) = [model.as_json() for model in store.list()]
    assert json.dumps(entry, allow_nan=False, ensure_ascii=False).encode()
    assert not entry["details"]["families"]


def test_a_stored_parameter_that_is_out_of_range_takes_the_nearest_value(store):
    parameters = {"top_p": 1.5, "temperature": -1, "num_keep": -7, "min_p": 0.5}
    write_model(store, f"{LIBRARY}/m/latest", model=b"weights", params=parameters)
    assert store.resolve("m").preset.options == {"top_p": 1, "temperature": 0, "num_keep": -1, "min_p": 0.5}
