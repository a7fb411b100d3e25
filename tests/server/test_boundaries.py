"""What a client of the server must not reach, and what the server's log must not hold."""

import re
import shutil
from urllib.parse import quote

import pytest

from ollama_native.store.store import Store
from tests.fuzz import tiny
from tests.server.running import Server
from tests.store.mock_registry import MockRegistry, running
from tests.store.stores import LIBRARY, digest_of, write_model

CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
MODEL_ROUTES = {
    **{f"/api/{route}": {"prompt": "Hi", "input": "Hi"} for route in ("generate", "embed", "embeddings")},
    "/api/chat": CHAT,
    "/api/tokenize": {"content": "Hi"},
    "/api/detokenize": {"tokens": [3]},
    **{f"/api/{route}": {} for route in ("show", "pull", "push")},
    "/api/rerank": {"query": "a", "documents": ["b"]},
    "/v1/chat/completions": CHAT,
    "/v1/completions": {"prompt": "Hi"},
    "/v1/embeddings": {"input": "Hi"},
    "/v1/responses": {"input": "Hi"},
    "/v1/messages": CHAT,
    "/v1/messages/count_tokens": CHAT,
}


def tiny_store(folder, **keys):
    store = Store(folder / "store")
    write_model(store, f"{LIBRARY}/m/latest", model=tiny.decoder("llama", keys).file())
    return store


def requests_that_name(path):
    """Each field that takes a model's name, a digest or an image."""
    yield from (("POST", route, {"model": path, **fields}) for route, fields in MODEL_ROUTES.items())
    yield "GET", f"/v1/models/{quote(path, safe='')}", None
    yield "POST", f"/api/blobs/{quote(path, safe='')}", None
    yield "DELETE", "/api/delete", {"model": path}
    yield "POST", "/api/copy", {"source": path, "destination": "taken"}
    yield "POST", "/api/copy", {"source": "m", "destination": path}
    yield "POST", "/api/create", {"model": path, "from": "m"}
    yield "POST", "/api/create", {"model": "taken", "from": path}
    yield "POST", "/api/create", {"model": "taken", "path": path, "modelfile": f"FROM {path}"}
    yield "POST", "/api/generate", {"model": "m", "prompt": "Hi", "options": {"draft_model": path}}
    yield "POST", "/api/generate", {"model": "m", "prompt": "Hi", "images": [path]}
    yield "POST", "/api/generate", {"model": "m", "prompt": "Hi", "format": {"$ref": path}}


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "ollama-native" not in path.parts)
    return {path: path.read_bytes() for path in files}


def test_no_field_reads_or_writes_outside_the_store_or_tells_what_is_there(tmp_path):
    store = tiny_store(tmp_path)
    outside = tmp_path / "outside"
    outside.mkdir()
    shutil.copy(store.resolve("m").weights[0], outside / "m.gguf")
    shutil.copy(store.manifests / LIBRARY / "m/latest", outside / "latest")
    (outside / "schema.json").write_text('{"type": "null"}')
    paths = [str(outside / "m.gguf"), str(outside), "~/outside/m.gguf", f"file://{outside}/schema.json"]
    paths += ["../../outside", "../../outside/m.gguf", "m:../../../../../outside/latest", "..\\..\\outside"]
    requests = [request for path in paths for request in requests_that_name(path)]
    for field in "files", "adapters", "draft_files":
        digest = f"sha256:{'./' * 22}../../outside/m.gguf"
        requests.append(("POST", "/api/create", {"model": "taken", "from": "m", field: {"m.gguf": digest}}))
    name = {"../../outside/new.gguf": digest_of((outside / "m.gguf").read_bytes())}
    requests.append(("POST", "/api/create", {"model": "taken", "files": name}))

    with Server(OLLAMA_MODELS=str(store.root), HOME=str(tmp_path)) as server:

        def answers(chosen):
            replies = (server.http.request(method, route, json=body) for method, route, body in chosen)
            return [(reply.status_code, re.sub(r"req_\w+", "", reply.text)) for reply in replies]

        before, present = tree(tmp_path), answers(requests)
        assert [pair for pair in zip(requests, present, strict=True) if not 400 <= pair[1][0] < 500] == []
        assert [text for _, text in present[: len(MODEL_ROUTES)] if "invalid model name" not in text] == []
        assert tree(tmp_path) == before
        shutil.rmtree(outside)
        assert answers(requests[:-4]) == present[:-4]


def test_a_stored_parameter_names_no_path_either(tmp_path):
    store = tiny_store(tmp_path)
    weights = store.resolve("m").weights[0]
    write_model(store, f"{LIBRARY}/m/latest", model=weights.read_bytes(), params={"draft_model": str(weights)})
    with Server(OLLAMA_MODELS=str(store.root)) as server:
        reply = server.post("/api/generate", model="m", prompt="Hi")
    assert (reply.status_code, "invalid model name" in reply.text) == (400, True)


@pytest.mark.parametrize("debug", ["", "1"])
def test_the_log_holds_no_prompt_key_token_or_control_sequence(tmp_path, debug):
    template = "{% for m in messages %}{{ raise_exception(m.content) if '!' in m.content else m.content }}{% endfor %}"
    store = tiny_store(tmp_path, **{"tokenizer.chat_template": template, "general.name": "\x1b]0;t\x07\x9b"})
    with running(MockRegistry()) as registry:
        registry.private = True
        registry.add("library/private:latest", model=b"weights")
        registry.blobs[digest_of(b"weights")] = b"weighty"
        secrets = {"HF_TOKEN": "hf_SECRET", "HF_ENDPOINT": registry.url.replace("//", "//me:SECRET@")}
        secrets |= {"OLLAMA_NATIVE_REGISTRY": registry.url, "HOME": str(tmp_path)}
        with Server(OLLAMA_MODELS=str(store.root), OLLAMA_DEBUG=debug, **secrets) as server:
            server.http.headers.update({"Authorization": "Bearer SECRET", "x-api-key": "SECRET"})
            errors = [server.post("/api/pull", model=name, stream=False).text for name in ("private", "hf.co/a/b")]
            assert "digest mismatch" in errors[0]
            statuses = set()
            for text in "SECRET", "SECRET!", "SECRET " * 100, ["SECRET", 1]:
                fields = {"model": "m", "messages": [{"role": "user", "content": text}], "prompt": text, "input": text}
                fields |= {"max_tokens": 2, "max_output_tokens": 16, "options": {"num_predict": 2}, "stream": False}
                routes = MODEL_ROUTES.keys() - {"/api/pull", "/api/push"}
                statuses |= {server.post(route, **fields).status_code for route in sorted(routes)}
            server.http.post("/api/chat", content='{"prompt": "SECRET')
            assert statuses >= {200, 400}
    key = (tmp_path / ".ollama/id_ed25519").read_text().splitlines()[2]
    told = server.log() + "".join(errors)
    assert [secret for secret in ("SECRET", key, registry.signature, *registry.tokens) if secret in told] == []
    assert (set(server.log()) & set("\x1b\x07\x9b"), "general.name" in server.log()) == (set(), bool(debug))
