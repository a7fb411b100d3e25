"""`OLLAMA_NATIVE_API_KEY`, on the server and in our clients."""

import asyncio
import re
import socket

import anthropic
import httpx
import ollama
import openai
import pytest
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.testclient import TestClient

import ollama_native
from ollama_native.errors import InvalidRequestError
from ollama_native.server.address import exposure
from ollama_native.server.app import create_app
from tests.cli.processes import run
from tests.processes import PATIENCE_S
from tests.server.blocks.scripted import Scripted
from tests.server.running import SERVE, Server

VARIABLE = "OLLAMA_NATIVE_API_KEY"
KEY = "k3y-of/the+Team="
HELLO = [{"role": "user", "content": "Hi"}]
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


@pytest.fixture(scope="module")
def server(tiny_models):
    with Server(**tiny_models, **{VARIABLE: KEY}, OLLAMA_DEBUG="1") as server:
        yield server
    assert "path=/api/chat" in server.log()
    assert KEY not in server.log()


@pytest.fixture
def stranger(server):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=PATIENCE_S) as http:
        yield http


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def test_no_route_is_open_but_those_named(stranger):
    paths = {re.sub(r"{.*}", "a", route.path) for route in create_app(None).routes}
    assert {"/api/chat", "/api/blobs/a", "/v1/messages", "/metrics", "/openapi.json"} < paths
    found = {(m, path) for path in paths for m in METHODS if stranger.request(m, path).status_code != 401}
    page = {path for path in paths if path.split("/")[1] == "ui"}
    assert found == {(m, path) for path in {"/", "/api/version", "/health", "/ready", *page} for m in ("GET", "HEAD")}


@pytest.mark.parametrize(
    "target", ["/api/tags/", "//api/tags", "/uix", "/health/../api/tags", "/api/tags?/ui/", "/ui/../api/tags", "/none"]
)
def test_no_spelling_of_a_path_gets_past_the_key(server, stranger, target):
    reply = stranger.get("/", extensions={"target": target.encode()})
    assert reply.status_code == (404 if target.startswith("/ui/") else 401)


@pytest.mark.parametrize("root", ["", "/llm"])
def test_a_new_route_is_closed_wherever_the_application_is_mounted(monkeypatch, root):
    monkeypatch.setenv(VARIABLE, KEY)
    app = create_app(Scripted())
    app.routes.append(Route("/new", lambda _: PlainTextResponse("secret")))
    with TestClient(app, root_path=root) as http:  # This also sends the events of a lifespan.
        assert [http.get(root + path).status_code for path in ("/new", "/health")] == [401, 200]
        assert http.get(f"{root}/new", headers={"x-api-key": KEY}).text == "secret"


@pytest.mark.parametrize(
    ("headers", "said"),
    [
        ({"Authorization": f"Bearer {KEY}"}, None),
        ({"Authorization": f"bearer  {KEY}"}, None),
        ({"X-Api-Key": KEY}, None),
        ({"Authorization": "Bearer none", "x-api-key": KEY}, None),
        ({"Authorization": f"Bearer {KEY}", "x-api-key": "none"}, None),
        ({}, "needs an API key"),
        ({"Authorization": "Bearer", "x-api-key": ""}, "needs an API key"),
        ({"Authorization": f"Basic {KEY}"}, "needs an API key"),
        *(({"x-api-key": key}, "not this server's") for key in (KEY[:-1], f"{KEY}a", KEY.lower(), b"\xff\xfe")),
        ([("x-api-key", KEY), ("x-api-key", "another guess")], "not this server's"),
    ],
)
def test_either_header_carries_the_key(stranger, headers, said):
    reply = stranger.get("/api/tags", headers=headers)
    if said:
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
        assert re.search(f"{said}; set {VARIABLE}", reply.json()["error"])
    else:
        assert reply.json()["models"]


def test_a_page_may_ask_its_preflight_and_read_the_refusal(stranger):
    origin = {"Origin": "http://localhost:3000"}
    assert stranger.options("/api/chat", headers={**origin, "Access-Control-Request-Method": "POST"}).status_code == 204
    refusal = stranger.post("/api/chat", headers=origin)
    assert (refusal.status_code, refusal.headers["access-control-allow-origin"]) == (401, origin["Origin"])


def test_the_refusal_comes_before_the_body(server, stranger):
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE_S) as connection:
        connection.sendall(b"POST /api/chat HTTP/1.1\r\nHost: localhost\r\n")
        connection.sendall(b"Content-Length: 1000\r\nExpect: 100-continue\r\n\r\n")
        assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 401"
    # Most clients send all of it before they read.
    assert stranger.post("/api/chat", content=bytes(2**23)).status_code == 401


def test_ollamas_client(server, monkeypatch):
    with pytest.raises(ollama.ResponseError, match=r"^this server needs an API key.*401"):
        next(server.ollama.chat("text", HELLO, stream=True))
    monkeypatch.setenv("OLLAMA_API_KEY", KEY)
    assert ollama.Client(server.url).chat("text", HELLO).done


def test_openais_client(server):
    client = server.openai
    for ask in client.models.list, lambda: client.responses.create(model="text", input="Hi", stream=True):
        with pytest.raises(openai.AuthenticationError) as refused:
            ask()
        assert (refused.value.code, refused.value.type) == ("invalid_api_key", "invalid_request_error")
    assert client.with_options(api_key=KEY).chat.completions.create(model="text", messages=HELLO).choices


def test_anthropics_client(server):
    fields = {"model": "text", "messages": HELLO, "max_tokens": 2}
    with anthropic.Anthropic(base_url=server.url, api_key="wrong", max_retries=0) as client:
        for ask in client.models.list, lambda: client.messages.create(**fields):
            with pytest.raises(anthropic.AuthenticationError) as refused:
                ask()
            assert refused.value.body["error"]["type"] == "authentication_error"
        assert refused.value.request_id == refused.value.body["request_id"]
        assert client.with_options(api_key=KEY).messages.create(**fields).role == "assistant"


def test_no_worker_is_told_the_key(server):
    assert server.post("/api/generate", model="text").status_code == 200
    environments = [worker.environ() for worker in server.workers()]
    assert environments
    assert all("OLLAMA_MODELS" in each and KEY not in str(each) for each in environments)


def test_a_key_in_the_query_is_neither_taken_nor_logged(stranger):
    assert stranger.post(f"/api/chat?key={KEY}").status_code == 401  # The fixture reads the log.


def test_our_clients_send_the_key(server, monkeypatch):
    async def listed():
        async with ollama_native.AsyncClient(server.url) as client:
            return await client.list()

    with pytest.raises(ollama_native.ResponseError, match=f"needs an API key; set {VARIABLE}.*401"):
        asyncio.run(listed())
    monkeypatch.setenv(VARIABLE, KEY)
    monkeypatch.setenv("OLLAMA_API_KEY", "for ollama.com")
    with ollama_native.Client(server.url) as client:
        assert list(client.chat("text", HELLO, stream=True))[-1].done
        assert client.list() == asyncio.run(listed())


def test_the_command_sends_the_key_and_says_what_to_do_without(server):
    for words in ["list"], ["show", "text"]:
        assert run(*words, OLLAMA_HOST=server.url, **{VARIABLE: KEY}).returncode == 0
        refused = run(*words, OLLAMA_HOST=server.url, **{VARIABLE: "stale"})
        assert refused.returncode == 1
        assert re.fullmatch(f"Error: the API key is not this server's; set {VARIABLE} .*\n", refused.stderr)


def client_of(host, answer, **arguments):
    """Nothing is sent anywhere: `answer` stands for every host."""
    return ollama_native.Client(host, transport=httpx.MockTransport(answer), **arguments)


@pytest.mark.parametrize(
    ("host", "is_told"),
    [
        *((host, True) for host in ("https://team.test:11434", "https://TEAM.test:11434/a", "localhost:1", "[::1]:1")),
        *((host, False) for host in ("team.test:11434", "https://team.test", "https://other.test:11434")),
        ("localhost.other.test", False),
    ],
)
def test_only_its_own_server_learns_a_clients_key(monkeypatch, host, is_told):
    def refuse(request):
        sent.append(request.headers.get("authorization"))
        return httpx.Response(401, json={"error": f"this server needs an API key; set {VARIABLE}"})

    sent = []
    monkeypatch.setenv(VARIABLE, KEY)
    monkeypatch.setenv("OLLAMA_HOST", "https://team.test:11434")
    for headers in {}, {"authorization": "Bearer mine"}:
        with pytest.raises(ollama_native.ResponseError) as refused:
            client_of(host, refuse, headers=headers).list()
        assert ("set OLLAMA_HOST to this one" in refused.value.error) != is_told
    assert sent == [f"Bearer {KEY}" if is_told else None, "Bearer mine"]


@pytest.mark.parametrize(("there", "keeps"), [("/b", True), ("http://other.test/b", False), ("//localhost:2/b", False)])
def test_the_key_does_not_follow_a_redirect_to_another_origin(monkeypatch, there, keeps):
    def answer(request):
        if request.url.path != "/b":
            return httpx.Response(307, headers={"location": there})
        return httpx.Response(200, json={"model_info": dict(request.headers)})

    monkeypatch.setenv(VARIABLE, KEY)
    assert (KEY in str(client_of("localhost:1", answer).show("m").modelinfo)) == keeps


def test_a_file_is_not_uploaded_to_a_server_that_refuses_the_key():
    methods = []
    client = client_of("localhost:1", lambda request: methods.append(request.method) or httpx.Response(401))
    with pytest.raises(ollama_native.ResponseError, match=f"set {VARIABLE}"):
        client.create_blob(__file__)
    assert methods == ["HEAD"]


@pytest.mark.parametrize("key", ["two SECRET", "SECRET\nb", "SECRETé"])
def test_a_key_that_no_header_can_carry_is_refused_unquoted(monkeypatch, key):
    monkeypatch.setenv(VARIABLE, key)
    for start in lambda: create_app(None), lambda: ollama_native.Client("localhost:1"):
        with pytest.raises(InvalidRequestError, match=VARIABLE) as refused:
            start()
        assert "SECRET" not in str(refused.value)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.7", "127.0.0.1", "127.0.0.2", "::1", "localhost"])
def test_only_an_open_server_beyond_loopback_is_warned_of(host, monkeypatch):
    monkeypatch.setenv(VARIABLE, "a-key")
    assert exposure(host, "use it") is None
    monkeypatch.delenv(VARIABLE)
    assert (VARIABLE in (exposure(host, "use it") or "")) == (host in ("0.0.0.0", "::", "192.0.2.7"))


def test_the_warning_follows_the_greeting():
    """It listens on loopback all the same."""
    pretend = "from ollama_native.server import address; real = address.exposure; "
    pretend += "address.exposure = lambda host, risk: real('0.0.0.0', risk); "
    with Server(pretend + SERVE) as server:
        assert server.http.get("/api/tags").status_code == 200
    assert re.fullmatch(f"warning: whoever can reach 0.0.0.0 .* set {VARIABLE}.*\n", server.log())
