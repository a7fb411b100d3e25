"""Two Ray nodes on this machine, each with a store of its own: `pytest --exhaustive tests/cluster/test_live.py`."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest

from benchmarks.cluster.nodes import free_port, local_nodes
from ollama_native import Model
from ollama_native.store.creating import create
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.pushing import push
from ollama_native.store.store import Store
from tests.cluster.live import ENDLESS, KEY, PATIENCE_S, Clients, eventually, start
from tests.models import COUNT, ROOT
from tests.processes import has_ended
from tests.server.running import Server
from tests.store.mock_registry import MockRegistry, running

pytestmark = [pytest.mark.exhaustive, pytest.mark.timeout(1500)]

TEXT, VECTORS = "team/text:latest", "team/vectors:latest"
GREEDY = {"temperature": 0, "num_predict": 12}
HELLO = [{"role": "user", "content": "Name three fruits."}]
WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}}}
VARYING = ("id", "item_id", "call_id", "created", "created_at", "completed_at", "modified_at", "peak_memory")


@pytest.fixture(scope="module")
def site(tmp_path_factory, text_gguf, embedding_gguf):
    """The nodes have nothing, and a registry has the models."""
    folder = tmp_path_factory.mktemp("site")
    origin, stores = Store(folder / "origin"), [Store(folder / "head"), Store(folder / "other")]
    with running(MockRegistry()) as registry, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OLLAMA_NATIVE_REGISTRY", registry.url)
        patch.setenv("HOME", str(folder))
        for name, weights in (TEXT, text_gguf), (VECTORS, embedding_gguf):
            create(name, Modelfile(str(weights), parameters={"num_thread": 1}), origin)
            push(name, origin)
        registry.seen.clear()
        with local_nodes([{"OLLAMA_MODELS": str(store.root)} for store in stores], cpus=3):
            yield SimpleNamespace(folder=folder, origin=origin, stores=stores, registry=registry)


def command(site, *words, **variables):
    port = free_port()
    log = site.folder / f"{port}.log"
    env = {**os.environ, "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NATIVE_API_KEY": KEY, **variables}
    return start("ollama-native", "cluster", *words, env=env, log=log), log, env["OLLAMA_HOST"]


def replica_processes(model):
    """Ray names each process after its deployment."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if model.replace("/", "_").replace(":", "_") in " ".join(process.cmdline()[:1]):
                found.append(process)
    return found


def steady(value):
    """Without what differs between two runs of one server."""
    if hasattr(value, "model_dump"):
        return steady(value.model_dump(warnings=False))
    if isinstance(value, dict):
        kept = (key for key in value if key not in VARYING and "duration" not in key and "cache" not in key)
        return {key: steady(value[key]) for key in kept}
    return list(map(steady, value)) if isinstance(value, list) else value


def claude(clients, **more):
    return clients.anthropic.messages.create(
        model=TEXT, messages=HELLO, max_tokens=12, extra_body={"temperature": 0}, **more
    )


def gpt(clients, **more):
    return clients.openai.chat.completions.create(
        model=TEXT, messages=HELLO, **{"temperature": 0, "max_tokens": 40, **more}
    )


def respond(clients, **more):
    return clients.openai.responses.create(model=TEXT, input="Hello", temperature=0, max_output_tokens=16, **more)


def refusal(clients, path, **body):
    response = clients.http.post(path, json=body)
    assert response.is_error
    return response.status_code, {key: value for key, value in response.json().items() if key != "request_id"}


ASKS = {
    "chat": lambda c: c.ollama.chat(TEXT, HELLO, options=GREEDY, logprobs=True, top_logprobs=2),
    "another spelling": lambda c: c.ollama.chat("TEAM/text", HELLO, options=GREEDY),
    "generate, streamed": lambda c: list(c.ollama.generate(TEXT, COUNT, raw=True, options=GREEDY, stream=True)),
    "format": lambda c: c.ollama.chat(TEXT, HELLO, options=GREEDY, format={"enum": ["apple", "pear"]}),
    "load": lambda c: c.ollama.generate(TEXT),
    "embed": lambda c: c.ollama.embed(VECTORS, ["one text", "another"]),
    "show": lambda c: c.ollama.show(VECTORS).model_dump(exclude={"modelfile"}),
    "list": lambda c: sorted(c.ollama.list().models, key=lambda model: model.model),
    "tokenize": lambda c: c.http.post("/api/tokenize", json={"model": TEXT, "content": "Hello there"}).json(),
    "version": lambda c: c.http.get("/api/version").json(),
    "OpenAI, streamed": lambda c: list(gpt(c, stream=True, max_tokens=8)),
    "OpenAI, several choices": lambda c: gpt(c, n=4, seed=1, temperature=1, max_tokens=8),
    "OpenAI, a call": lambda c: gpt(c, tools=[{"type": "function", "function": WEATHER}], tool_choice="required"),
    "OpenAI's embeddings": lambda c: c.openai.embeddings.create(model=VECTORS, input="a text"),
    "OpenAI's models": lambda c: sorted(c.openai.models.list().data, key=lambda model: model.id),
    "OpenAI's model": lambda c: c.openai.models.retrieve(TEXT),
    "Responses": respond,
    "Responses, streamed": lambda c: list(respond(c, stream=True)),
    "Anthropic": lambda c: claude(c).model_dump(exclude={"usage": {"input_tokens"}}),
    "Anthropic, streamed": lambda c: [event for event in claude(c, stream=True) if "block" in event.type],
    "Anthropic's count": lambda c: c.anthropic.messages.count_tokens(model=TEXT, messages=HELLO),
    "the wrong kind of model": lambda c: refusal(c, "/api/embed", model=TEXT, input="a"),
    "a wrong option": lambda c: refusal(c, "/api/chat", model=TEXT, messages=HELLO, options={"top_p": 2}),
    "a wrong schema": lambda c: refusal(c, "/api/chat", model=TEXT, messages=HELLO, format={"$ref": "#/no"}),
    "a wrong name": lambda c: refusal(c, "/v1/messages", model="../x", messages=HELLO, max_tokens=1),
}


def test_the_command_says_why_a_model_cannot_start(site):
    process, log, _ = command(site, "team/absent", "--cpus", "1")
    assert process.wait(PATIENCE_S) == 1
    assert "Error: cannot start a replica of team/absent:latest: pull model manifest" in log.read_text()
    assert "Traceback" not in log.read_text()


class TestTheCommand:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls, site):
        process, log, host = command(site, TEXT, VECTORS, "--replicas", "3", "--cpus", "1")
        try:
            eventually(lambda: "listening on" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield Clients(f"http://{host}")
            workers = [child.pid for replica in replica_processes(TEXT) for child in replica.children()]
            process.terminate()
            assert (process.wait(PATIENCE_S), "Traceback" in log.read_text()) == (0, False), log.read_text()
            eventually(lambda: all(map(has_ended, workers)))
        finally:
            process.kill()

    @pytest.fixture(scope="class")
    @classmethod
    def one_server(cls, site):
        with Server(OLLAMA_MODELS=str(site.origin.root), OLLAMA_NATIVE_API_KEY=KEY) as server:
            yield Clients(server.url)

    @pytest.mark.parametrize("ask", ASKS.values(), ids=ASKS)
    def test_the_official_clients_get_what_one_server_gives(self, cluster, one_server, ask):
        assert steady(ask(cluster)) == steady(ask(one_server))

    def test_both_nodes_have_fetched_each_model_once_for_their_three_replicas(self, site, cluster):
        for name in TEXT, VECTORS:
            holders = [store for store in site.stores if name in map(str, store.names())]
            asked = [seen for seen in site.registry.seen if f"/{name.replace(':', '/manifests/')}" in seen.path]
            assert (cluster.replicas(name), len(holders), len(asked)) == (3, 2, 2)

    def test_the_key_and_the_guards_hold(self, cluster):
        assert cluster.anonymous.post("/api/chat", json={"model": TEXT}).status_code == 401
        assert [cluster.anonymous.get(path).status_code for path in ("/api/tags", "/metrics")] == [401, 401]
        assert {cluster.anonymous.get(path).status_code for path in ("/", "/health", "/ready", "/ui/")} == {200}
        assert cluster.http.get("/api/tags", headers={"origin": "http://pages.example"}).status_code == 403
        assert cluster.http.get("/api/tags", headers={"host": "rebound.example"}).status_code == 403
        assert cluster.http.get("/", headers={"x-request-id": "mine"}).headers["x-request-id"] == "mine"

    def test_a_second_command_leaves_the_first_alone(self, site, cluster):
        process, log, _ = command(site, TEXT, "--cpus", "1")
        assert (process.wait(PATIENCE_S), "Serve is already running" in log.read_text()) == (1, True)
        assert cluster.replicas(TEXT) == 3

    def test_a_conversation_stays_where_it_is_cached(self, cluster):
        for topic in "rivers", "planets", "cheeses":
            messages, before = [], 0
            for turn in range(3):
                messages.append({"role": "user", "content": f"Name {turn + 2} {topic}."})
                body = {"model": TEXT, "messages": messages, "options": GREEDY, "stream": False}
                reply = cluster.http.post("/api/chat", json=body).json()
                assert reply.get("prompt_eval_cached_count", 0) >= before
                messages.append(reply["message"])
                before = reply["prompt_eval_count"]

    def test_a_request_can_change_neither_the_threads_nor_how_long_a_model_stays(self, cluster):
        loads = cluster.metric("loads_total", model=TEXT)
        cluster.ollama.chat(TEXT, HELLO, options={**GREEDY, "num_thread": 7}, keep_alive=0)
        assert (cluster.metric("loads_total", model=TEXT), cluster.replicas(TEXT)) == (loads, 3)

    @pytest.mark.parametrize("stream", [True, False])
    def test_a_client_that_leaves_cancels_its_request(self, cluster, stream):
        def cancelled():
            return sum(cluster.metric("requests_total", model=TEXT, outcome="cancelled").values())

        before = cancelled()
        options = ENDLESS
        body = json.dumps({"model": TEXT, "prompt": "Once", "stream": stream, "options": options}).encode()
        head = f"POST /api/generate HTTP/1.1\r\nHost: localhost\r\nx-api-key: {KEY}\r\nContent-Length: {len(body)}"
        with socket.create_connection(("127.0.0.1", httpx.URL(cluster.url).port)) as connection:
            connection.sendall(f"{head}\r\n\r\n".encode() + body)
            eventually(lambda: cluster.metric("active_requests", model=TEXT))
        eventually(lambda: cancelled() == before + 1)
        assert not cluster.metric("active_requests", model=TEXT)

    def test_killing_a_replica_fails_only_its_running_requests_and_it_comes_back(self, cluster):
        def active():
            return cluster.metric("active_requests", model=TEXT)

        def failure(lines):
            return next((json.loads(line)["error"] for line in lines if '"error"' in line), None)

        streams, readers = [], ThreadPoolExecutor(16)
        try:
            while len(before := active()) < 3:
                assert len(streams) < 12, before
                streams.append(cluster.endless(TEXT, f"Story {len(streams)}:"))
            endings = [readers.submit(failure, lines) for _, lines in streams]
            victim = replica_processes(TEXT)[0]
            (worker,) = victim.children()
            victim.send_signal(signal.SIGKILL)
            # These are sent before Ray's controller can know, so some may be offered to the dead replica.
            with ThreadPoolExecutor(6) as threads:
                replies = threads.map(lambda n: cluster.ollama.generate(TEXT, f"{n}+1=", options=GREEDY), range(6))
                assert all(reply.done for reply in replies)
            eventually(lambda: has_ended(worker.pid) and cluster.replicas(TEXT) == 3)
            after = eventually(active)
            (lost,) = before.keys() - after.keys()
            assert after == {replica: count for replica, count in before.items() if replica != lost}
            eventually(lambda: sum(ending.done() for ending in endings) >= before[lost])
            message = f"the replica of {TEXT} that had this request has died; try again"
            assert [ending.result() for ending in endings if ending.done()] == [message] * int(before[lost])
        finally:
            # Closing a socket would not wake the thread that reads it.
            for response, _ in streams:
                with suppress(OSError):
                    response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
            readers.shutdown()


def test_a_serve_config_scales_a_model_from_none_to_two_and_bounds_its_queue(site):
    port, log = free_port(), site.folder / "serve.log"
    quickly = {"upscale_delay_s": 0, "downscale_delay_s": 5, "metrics_interval_s": 0.5, "look_back_period_s": 2}
    scaling = {"min_replicas": 0, "initial_replicas": 1, "max_replicas": 2, "target_ongoing_requests": 1, **quickly}
    variables = {"OLLAMA_NATIVE_API_KEY": KEY, "OLLAMA_NUM_PARALLEL": "1", "OLLAMA_MAX_QUEUE": "1"}
    application = {
        "name": "team",
        "import_path": "ollama_native.cluster:app",
        "runtime_env": {"env_vars": variables},
        "args": {"models": [{"model": TEXT, "cpus": 1, "replicas": "0-2", "options": {"num_ctx": 512}}]},
        "deployments": [{"name": "team_text_latest", "autoscaling_config": scaling}],
    }
    http = {"host": "127.0.0.1", "port": port}
    config = site.folder / "serve.yaml"
    config.write_text(json.dumps({"proxy_location": "HeadOnly", "http_options": http, "applications": [application]}))
    process = start("serve", "run", config, env=os.environ, log=log)
    cluster = Clients(f"http://127.0.0.1:{port}")

    def listed():
        assert process.poll() is None, log.read_text()
        with suppress(httpx.HTTPError):
            return cluster.http.get("/api/tags").raise_for_status().json()["models"]

    try:
        eventually(listed)
        assert cluster.anonymous.get("/api/tags").status_code == 401
        eventually(lambda: not replica_processes(TEXT))
        assert (len(listed()), cluster.replicas(TEXT), replica_processes(TEXT)) == (1, 0, [])

        first = cluster.endless(TEXT, "One")
        assert cluster.ollama.ps().models[0].context_length == 512
        second = cluster.endless(TEXT, "Two")  # It waits for the new replica, and not behind the first.
        assert list(cluster.metric("active_requests", model=TEXT).values()) == [1, 1]

        with ThreadPoolExecutor(2) as threads:
            body = {"model": TEXT, "prompt": "Hi", "stream": False, "options": GREEDY}
            waiting = [threads.submit(cluster.http.post, "/api/generate", json=body) for _ in range(2)]
            eventually(lambda: any(future.done() for future in waiting))
            first[0].close()
            second[0].close()
        served, refused = sorted((future.result() for future in waiting), key=lambda reply: reply.status_code)
        assert (served.status_code, refused.status_code) == (200, 503)
        assert "maximum pending requests exceeded" in refused.json()["error"]
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(PATIENCE_S)
        finally:
            process.kill()


@pytest.mark.parametrize("column", ["vector", "reply"])
def test_the_ray_data_recipe_gives_each_line_its_result(site, tmp_path, text_gguf, embedding_gguf, column):
    from pyarrow import parquet

    texts = [f"What is {number} plus one?" for number in range(300 if column == "vector" else 4)]
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    weights, log = embedding_gguf if column == "vector" else text_gguf, tmp_path / "log"
    words = weights, tmp_path / "texts.txt", tmp_path / "results", "--workers", "2", "--tokens", "8"
    with start("python", ROOT / "examples" / "ray_data.py", *words, env=os.environ, log=log) as process:
        assert process.wait(PATIENCE_S) == 0, log.read_text()
    results = {row["text"]: row[column] for row in parquet.read_table(tmp_path / "results").to_pylist()}
    assert sorted(results) == sorted(texts)
    if column == "reply":
        assert all(results.values())
        return
    with Model(weights, num_thread=1) as model:
        np.testing.assert_allclose([results[text] for text in texts], model.embed(texts), atol=1e-3)
