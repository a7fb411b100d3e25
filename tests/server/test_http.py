"""The rules that hold for every route. No model is loaded here."""

import signal

import ollama
import openai
import pytest
from starlette.testclient import TestClient

import ollama_native
from ollama_native.errors import Error
from ollama_native.server import serve
from ollama_native.server.address import parse_host
from ollama_native.server.app import create_app
from tests.processes import python, wait_until
from tests.server.blocks.scripted import Scripted

HELLO = [{"role": "user", "content": "hi"}]


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("", ("127.0.0.1", 11434)),
        (":8080", ("127.0.0.1", 8080)),
        ("0.0.0.0", ("0.0.0.0", 11434)),
        ("http://localhost", ("localhost", 80)),
        ("https://box.local/path", ("box.local", 443)),
        ("http://[::1]:99/path", ("::1", 99)),
        ("::1", ("::1", 11434)),
    ],
)
def test_every_part_of_the_address_is_optional(text, address):
    assert parse_host(text) == address


@pytest.mark.parametrize("host", ["localhost:port", "localhost:99999", "ftp://localhost", "[::1", "a..b"])
def test_a_bad_address_is_explained(monkeypatch, host):
    monkeypatch.setenv("OLLAMA_HOST", host)
    with pytest.raises(Error, match="OLLAMA_HOST"):
        serve()


def test_a_busy_port_is_explained(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    with pytest.raises(Error, match=f"127.0.0.1:{server.port}.*already running"):
        serve()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_server_quietly(start_server, number):
    server = start_server()
    server.http.get("/")
    server.process.send_signal(number)
    assert (server.log(), server.process.returncode) == ("", 0)


def test_the_server_loads_no_heavy_library():
    with python("import sys, ollama_native.server; print(*sys.modules)") as script:
        modules = set(script.communicate()[0].split())
    assert "starlette" in modules
    assert not modules & {"numpy", "gguf", "huggingface_hub", "httpx", "filelock", "rich", "ollama_native._core"}
    assert not modules & {f"ollama_native.store.{name}" for name in ("creating", "pulling", "showing", "uploads")}


def test_the_server_says_what_it_is(server):
    assert server.http.get("/").text == "Ollama is running"
    response = server.http.get("/api/version")
    assert response.headers["content-type"] == "application/json; charset=utf-8"
    assert response.json() == {"version": "0.33.0", "native_version": ollama_native.__version__}
    assert [server.http.head(path).status_code for path in ("/", "/api/version", "/api/tags")] == [200] * 3


def test_an_empty_store_lists_nothing(start_server, tmp_path):
    server = start_server(OLLAMA_MODELS=str(tmp_path / "none"))
    assert server.ollama.list().models == []
    assert server.openai.models.list().data == []


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        *((path, 404, "404 page not found") for path in ("/nowhere", "/v1/nowhere")),
        *((path, 405, "405 method not allowed") for path in ("/api/chat", "/v1/completions")),
        *((path, 301, "") for path in ("/api/tags/", "/v1/models/")),
    ],
)
def test_wrong_paths_and_methods_get_ollamas_answers(server, path, status, text):
    response = server.http.get(path)
    assert (response.status_code, response.text) == (status, text)


@pytest.mark.parametrize("root", ["", "/llm"])
def test_a_trailing_slash_is_redirected_wherever_the_application_is_mounted(root):
    with TestClient(create_app(Scripted()), root_path=root, follow_redirects=False) as http:
        response = http.get(f"{root}/api/tags/")
    assert (response.status_code, response.headers.get("location")) == (301, f"{root}/api/tags")


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ["", "LOCALHOST:1", "a.localhost", "a.local", "a.internal", "10.1.2.3", "[::1]:80"]),
        *((host, 403) for host in ["example.com", "localhost.example.com", "8.8.8.8", "[oops"]),
    ],
)
def test_only_local_names_pass_the_host_check(server, host, status):
    response = server.http.get("/", headers={"Host": host})
    assert (response.status_code, bool(response.text)) == (status, status == 200)


@pytest.mark.parametrize("origin", ["http://localhost:3000", "https://127.0.0.1", "app://x", "vscode-webview://x"])
def test_local_origins_are_echoed(server, origin):
    for response in (server.http.get(path, headers={"Origin": origin}) for path in ("/api/version", "/nowhere")):
        assert (response.headers["access-control-allow-origin"], response.headers["vary"]) == (origin, "Origin")


@pytest.mark.parametrize("origin", ["https://example.com", "http://localhost.example.com", "null", "moz-extension://x"])
def test_other_origins_are_refused(server, origin):
    response = server.http.post("/api/chat", headers={"Origin": origin})
    assert (response.status_code, response.text) == (403, "")


def test_a_preflight_allows_the_headers_that_clients_send(server):
    response = server.http.options("/v1/chat/completions", headers={"Origin": "http://localhost"})
    assert (response.status_code, response.headers["access-control-max-age"]) == (204, "43200")
    allowed = set(response.headers["access-control-allow-headers"].split(","))
    assert {"Authorization", "x-stainless-os", "x-api-key", "anthropic-dangerous-direct-browser-access"} <= allowed


def test_the_environment_adds_origins(start_server):
    server = start_server(OLLAMA_ORIGINS="https://*.example.com, moz-extension://*")
    origins = ["https://a.example.com", "moz-extension://x", "http://localhost", "https://a.exampleXcom"]
    assert [server.http.get("/", headers={"Origin": origin}).status_code for origin in origins] == [200, 200, 200, 403]


def test_a_missing_model_is_a_404_in_each_dialect(server):
    with pytest.raises(ollama.ResponseError) as native:
        list(server.ollama.chat("nope", HELLO, stream=True))
    assert (native.value.status_code, native.value.error) == (404, "model 'nope' not found")
    with pytest.raises(ollama.ResponseError, match='model "nope" not found, try pulling it first'):
        server.ollama.embed("nope", "hi")
    with pytest.raises(openai.NotFoundError) as other:
        server.openai.chat.completions.create(model="nope", messages=HELLO, stream=True)
    named = {"type": "not_found_error", "param": "model", "code": "model_not_found"}
    assert other.value.body == {"message": native.value.error, **named}


def test_a_client_cannot_name_a_file(server, tmp_path):
    path = tmp_path / "model.gguf"
    answers = []
    for _ in ("absent", "present"):
        response = server.post("/api/generate", model=str(path), prompt="hi")
        answers.append((response.status_code, response.text))
        path.write_bytes(b"GGUF")
    assert answers[0] == answers[1]
    assert answers[0][0] in (400, 404)


def test_bad_input_is_a_400_in_each_dialect(server):
    assert server.http.post("/api/chat").json() == {"error": "missing request body"}
    response = server.post("/api/generate", model="m", prompt="x" * 100_000 + "\ud800")
    assert (response.status_code, response.json()["error"][:7]) == (400, "prompt:")
    with pytest.raises(openai.BadRequestError, match="n: input should be"):
        server.openai.chat.completions.create(model="m", messages=HELLO, n=-1)
    with pytest.raises(openai.BadRequestError, match="send text"):
        server.openai.embeddings.create(model="m", input=[[7592, 2088]])


def test_json_is_escaped_as_go_escapes_it(server):
    response = server.post("/api/generate", model="m", think="<&>\x85\u2028\u2029")
    assert rb"\u003c\u0026\u003e\u0085\u2028\u2029" in response.content


@pytest.mark.parametrize("chunked", [False, True])
def test_a_huge_body_is_a_413(server, chunked):
    body = b'{"prompt": "%b"}' % (b"x" * 33 * 2**20)
    response = server.http.post("/api/generate", content=iter([body]) if chunked else body)
    assert response.status_code == 413
    assert "OLLAMA_NATIVE_MAX_BODY" in response.json()["error"]


@pytest.mark.parametrize(("name", "status"), [("not a name", 400), ("nope", 404)])
def test_a_failed_pull_is_an_error_and_leaves_no_process(start_server, tmp_path, name, status):
    server = start_server(OLLAMA_MODELS=str(tmp_path), HOME=str(tmp_path))
    with pytest.raises(ollama.ResponseError) as refusal:
        server.ollama.pull(name)
    assert refusal.value.status_code == status
    wait_until(lambda: not server.workers())
