"""Blobs, create, show, copy, delete and ps, on a tiny model in a store of its own."""

import hashlib
import os
import socket
from contextlib import suppress
from datetime import datetime, timedelta

import ollama
import pytest

from ollama_native.store.store import Store
from tests.formats.checkpoints import convert, tiny_llama
from tests.processes import PATIENCE_S, wait_until
from tests.server.running import Server

BODY_LIMIT = 2**16


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def server(store, tmp_path_factory):
    """It holds the model "tiny", whose upload is larger than a JSON body may be."""
    weights = convert(tiny_llama(tmp_path_factory.mktemp("weights") / "tiny"), "F16")
    assert weights.stat().st_size > BODY_LIMIT
    with Server(OLLAMA_MODELS=str(store.root), OLLAMA_NATIVE_MAX_BODY=str(BODY_LIMIT)) as server:
        files = {"tiny.gguf": server.ollama.create_blob(weights)}
        server.ollama.create("tiny", files=files, template="[{{ .System }}|{{ .Prompt }}]")
        yield server


def listed(server):
    return {model.model: model for model in server.ollama.list().models}


def loaded(server):
    return [model.model for model in server.ollama.ps().models]


def is_on_disk(store, data):
    """The server may remove things meanwhile. Unlike `rglob`, `os.walk` passes over a folder that is gone."""
    for folder, _, names in os.walk(store.root):
        for name in names:
            with suppress(FileNotFoundError), open(os.path.join(folder, name), "rb") as file:
                if file.read(len(data)) == data:
                    return True
    return False


def begin_upload(server, store):
    """Returns the connection once the first part of the blob is on disk, and the start of that part."""
    data = os.urandom(3 * 2**20)
    connection = socket.create_connection(("127.0.0.1", server.port), PATIENCE_S)
    connection.sendall(f"POST /api/blobs/{digest_of(data)} HTTP/1.1\r\nHost: localhost\r\n".encode())
    connection.sendall(b"Content-Length: %d\r\n\r\n%b" % (len(data), data[:-1]))
    wait_until(lambda: is_on_disk(store, data[:64]))
    return connection, data[:64]


def test_a_blob_is_stored_once(server, store):
    data = os.urandom(5 * 2**19 + 1)
    url = f"/api/blobs/{digest_of(data)}"
    assert server.http.head(url).status_code == 404
    assert [server.http.post(url, content=content).status_code for content in (iter([data]), data)] == [201, 200]
    assert server.http.head(url.replace(":", "-")).status_code == 200
    assert (store.blobs / digest_of(data).replace(":", "-")).read_bytes() == data


@pytest.mark.parametrize(("digest", "message"), [("sha256:12", "invalid digest"), (digest_of(b"x"), "digest mismatch")])
def test_a_blob_with_a_wrong_digest_is_refused(server, store, digest, message):
    response = server.http.post(f"/api/blobs/{digest}", content=b"not what was promised")
    assert (response.status_code, message in response.json()["error"]) == (400, True)
    assert not is_on_disk(store, b"not what was promised")


def test_an_abandoned_upload_leaves_nothing(server, store):
    connection, start = begin_upload(server, store)
    with connection:
        assert "tiny:latest" in listed(server)
    wait_until(lambda: not is_on_disk(store, start))


def test_stopping_the_server_ends_a_stalled_upload(start_server, tmp_path):
    server = start_server(OLLAMA_MODELS=str(tmp_path))
    connection, start = begin_upload(server, Store(tmp_path))
    with connection:
        server.process.terminate()
        assert connection.recv(12) == b"HTTP/1.1 503"
    assert (server.log(), server.process.returncode, is_on_disk(Store(tmp_path), start)) == ("", 0, False)


def test_a_derived_model_is_shown_and_used_as_it_was_asked_for(server):
    fields = {"system": "Be brief", "license": ["MIT", "BSD"], "parameters": {"num_predict": 2, "stop": ["x"]}}
    statuses = [step.status for step in server.ollama.create("me/brief", from_="tiny:local", **fields, stream=True)]
    assert statuses[-2:] == ["writing manifest", "success"]
    shown = server.ollama.show("me/brief")
    assert (shown.capabilities, shown.license.split()) == (["completion"], ["MIT", "BSD"])
    assert shown.modelinfo["general.architecture"] == shown.details.family == "llama"
    assert sorted(line.split() for line in shown.parameters.splitlines()) == [["num_predict", "2"], ["stop", '"x"']]
    assert server.post("/api/show", name="me/brief", system="Other").json()["system"] == "Other"
    rendered = server.post("/api/generate", model="me/brief:local", prompt="hi", _debug_render_only=True).json()
    assert (rendered["model"], rendered["done"]) == ("me/brief:local", False)
    assert rendered["_debug_info"] == {"rendered_template": "[Be brief|hi]"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [({}, "neither 'from' or 'files'"), ({"from": "tiny", "template": "{{"}, "template error")],
)
def test_a_create_that_cannot_start_is_a_400_and_stores_nothing(server, fields, message):
    response = server.post("/api/create", model="broken", **fields)
    assert (response.status_code, message in response.json()["error"]) == (400, True)
    assert "broken:latest" not in listed(server)


def test_a_client_cannot_import_a_file_of_the_servers(server, store):
    path = str(store.resolve("tiny").weights[0])
    for fields in ({"from": path}, {"files": {"a.gguf": path}}, {"from": "tiny", "adapters": {"a.gguf": path}}):
        assert server.post("/api/create", model="taken", **fields).status_code == 400
    assert "taken:latest" not in listed(server)


def test_copy_and_delete_answer_with_an_empty_body(server):
    copied = server.post("/api/copy", source="tiny", destination="twin")
    assert listed(server)["twin:latest"].digest == listed(server)["tiny:latest"].digest
    deleted = server.http.request("DELETE", "/api/delete", json={"name": "twin"})
    assert [(response.status_code, response.text) for response in (copied, deleted)] == [(200, "")] * 2
    assert "twin:latest" not in listed(server)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("show", ["nope"], "model 'nope' not found"),
        ("delete", ["nope"], "model 'nope' not found"),
        ("copy", ["nope", "other"], 'model "nope" not found'),
        ("embeddings", ["nope", "hi"], 'model "nope" not found, try pulling it first'),
    ],
)
def test_a_missing_model_is_a_404_in_ollamas_words(server, function, arguments, message):
    with pytest.raises(ollama.ResponseError) as refusal:
        getattr(server.ollama, function)(*arguments)
    assert (refusal.value.status_code, refusal.value.error) == (404, message)


def test_ps_follows_a_model_from_its_load_to_its_deletion(server):
    for name in "kept", "spare":
        server.ollama.copy("tiny", name)
    server.ollama.generate("kept", options={"num_ctx": 128}, keep_alive="1h")
    (model,), stored = server.ollama.ps().models, listed(server)["kept:latest"]
    assert (model.name, model.digest, model.details) == ("kept:latest", stored.digest, stored.details)
    assert (model.context_length, model.size > 0, model.size_vram <= model.size) == (128, True, True)
    assert timedelta(minutes=59) < model.expires_at - datetime.now().astimezone() <= timedelta(hours=1)
    server.ollama.delete("spare")
    assert loaded(server) == ["kept:latest"]
    server.ollama.delete("KEPT")
    assert loaded(server) == []
    wait_until(lambda: not server.workers())


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/api/signout", None),
        ("DELETE", "/api/user/keys/a2V5", None),
        ("POST", "/api/experimental/web_search", {"query": "pumps"}),
        ("POST", "/api/experimental/web_fetch", {"url": "a.invalid"}),
        ("GET", "/api/experimental/model-recommendations", None),
        ("POST", "/api/chat", {"model": "big:cloud"}),
        ("POST", "/api/show", {"model": "big:120b-cloud"}),
        ("POST", "/api/pull", {"model": "big:120b-cloud"}),
        ("POST", "/api/create", {"model": "m", "from": "big:cloud"}),
        ("POST", "/api/create", {"model": "m", "from": "tiny", "remote_host": "a.invalid"}),
    ],
)
def test_hosted_services_say_that_they_are_not_ours(server, method, path, body):
    response = server.http.request(method, path, json=body)
    assert (response.status_code, "not of ollama-native" in response.json()["error"]) == (403, True)
    assert server.http.get("/api/status").json()["cloud"]["disabled"] is True


def test_no_one_is_signed_in_which_does_not_stop_the_push_of_ollamas_command(server):
    response = server.http.post("/api/me")
    assert (response.status_code, response.json()["name"]) == (200, "")
    assert "not of ollama-native" in response.json()["notice"]
