"""`/metrics`, as Prometheus's parser reads it, and the routes of health."""

import asyncio
import json
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families

from ollama_native.errors import WorkerError
from ollama_native.events import Done, Text
from ollama_native.server.metrics import MOST_MODELS, OTHER, Metrics
from ollama_native.store.store import Store
from ollama_native.wire.calls import Call
from tests.models import ROOT
from tests.processes import PATIENCE_S, wait_until
from tests.server.blocks.scripted import Scripted
from tests.server.running import Server
from tests.store.stores import LIBRARY, write_model

TEXT = "text:latest"


@pytest.fixture(scope="module")
def server(tiny_models):
    write_model(Store(Path(tiny_models["OLLAMA_MODELS"])), f"{LIBRARY}/damaged/latest", model=b"GGUF and no more")
    with Server(**tiny_models) as server:
        yield server


class Scrape:
    def __init__(self, text):
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def __call__(self, name, **labels):
        wanted = (s for s in self.samples if s.name == f"ollama_native_{name}" and labels.items() <= s.labels.items())
        return sum(sample.value for sample in wanted)

    def labels(self, name):
        return {sample.labels[name] for sample in self.samples if name in sample.labels}


def scrape(server):
    """A request is counted just after its last words are sent."""
    wait_until(lambda: not Scrape(server.http.get("/metrics").text)("active_requests"))
    return Scrape(server.http.get("/metrics").text)


def growth(server):
    before = scrape(server)
    return lambda name, **labels: scrape(server)(name, **labels) - before(name, **labels)


def test_the_figures_are_those_of_the_replies(server):
    grown = growth(server)
    asked = {"prompt": "Count these words, and then again.", "options": {"logit_bias": {"2": -100}}}
    replies = [server.post("/api/generate", model="text", **asked, stream=False).json()]
    replies.append(server.lines("/api/generate", model="TEXT:latest", **asked)[-1])

    def total(field):
        return sum(reply.get(field, 0) for reply in replies)

    for name, field in ("prompt", "prompt_eval"), ("cached", "prompt_eval_cached"), ("generated", "eval"):
        assert grown(f"{name}_tokens_total", model=TEXT) == total(f"{field}_count") > 0
    assert grown("requests_total", model=TEXT, outcome="ok") == 2
    kinds = ("request_duration", "time_to_first_token", "queue", "time_per_token")
    assert [grown(f"{kind}_seconds_count", model=TEXT) for kind in kinds] == [2] * 4
    whole, first, queue, step = (grown(f"{kind}_seconds_sum", model=TEXT) * 1e9 for kind in kinds)
    assert total("load_duration") < queue < first < whole <= total("total_duration")
    assert (whole - first, first - queue) == pytest.approx((total("eval_duration"), total("prompt_eval_duration")))
    assert step == pytest.approx(sum(reply["eval_duration"] / (reply["eval_count"] - 1) for reply in replies))


def test_every_dialect_and_every_choice_counts(server):
    grown = growth(server)
    chat = {"model": "text", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 3}
    tokens = server.openai.chat.completions.create(**chat, n=3).usage.completion_tokens
    tokens += server.post("/v1/messages", **chat).json()["usage"]["output_tokens"]
    tokens += server.openai.responses.create(model="text", input="Hi").usage.output_tokens
    assert (grown("generated_tokens_total", model=TEXT), grown("requests_total", model=TEXT)) == (tokens, 5)


def test_memory_comes_and_goes_with_a_model(server):
    grown, model = growth(server), "embedder:latest"
    reply = server.post("/api/embed", model=model, input=["a", "bc"]).json()
    (listed,) = (each for each in server.http.get("/api/ps").json()["models"] if each["name"] == model)
    now = scrape(server)
    assert (now("memory_bytes", model=model), now("memory_bytes", model=model, device="gpu")) == (listed["size"], 0)
    assert now("peak_memory_bytes", model=model) == reply["peak_memory"]
    assert now("available_memory_bytes") > 0
    assert grown("prompt_tokens_total", model=model) == reply["prompt_eval_count"]
    assert grown("loads_total", model=model, outcome="ok") == grown("load_duration_seconds_count", model=model) == 1
    server.post("/api/generate", model=model, keep_alive=0)
    assert scrape(server)("memory_bytes", model=model) == scrape(server)("peak_memory_bytes", model=model) == 0


def test_guesses_are_counted(server):
    """The model can only repeat one letter, so every guess from its own text is right."""
    grown = growth(server)
    options = {"logit_bias": {str(3 + ord("a")): 100}, "temperature": 0, "num_predict": 24}
    asked = {"model": "text", "prompt": "a" * 40, "raw": True, "stream": False}
    server.post("/api/generate", **asked, options=options | {"draft_num_predict": 0})
    assert grown("draft_tokens_total") == 0
    # Whether a step checks guesses depends on how long earlier steps took.
    wait_until(lambda: server.post("/api/generate", **asked, options=options) and grown("draft_tokens_total"))
    assert grown("accepted_draft_tokens_total", model=TEXT) == grown("draft_tokens_total", model=TEXT)


def test_errors_and_cancellations_are_told_apart(server):
    grown = growth(server)
    assert server.post("/api/embed", model="text", input="a").status_code == 501
    assert server.post("/api/generate", model="damaged").status_code == 400
    with ExitStack() as held:
        for worker in server.workers():
            worker.suspend()
            held.callback(worker.resume)
        with server.send("/api/generate", model="text", prompt="Hi"):
            wait_until(lambda: Scrape(server.http.get("/metrics").text)("active_requests", model=TEXT) == 1)
        scrape(server)
    assert [grown("requests_total", model=TEXT, outcome=each) for each in ("ok", "error", "cancelled")] == [0, 1, 1]
    assert grown("errors_total", model=TEXT, status="501") == grown("errors_total", model=TEXT) == 1
    assert grown("errors_total", model="damaged:latest", status="400") == 1
    assert grown("loads_total", model="damaged:latest", outcome="error") == 1


def test_a_client_cannot_make_labels(server):
    grown = growth(server)
    for number in range(5):
        assert server.post("/api/chat", model=f"invented{number}").status_code == 404
        assert server.http.get(f"/v1/models/invented{number}").status_code == 404
        assert server.http.get(f"/invented{number}").status_code == 404
    assert "invented" not in server.http.get("/metrics").text
    assert grown("errors_total", model="", status="404") == 5
    for route in "/api/chat", "/v1/models/{name}", "":
        assert grown("http_requests_total", route=route, status="404") == 5


def test_even_stored_names_are_bounded():
    metrics = Metrics()
    for number in range(MOST_MODELS + 50):
        with metrics.meter(Call("m", None)) as meter:
            meter.name(f"copy{number}")
    now = Scrape(metrics.scrape("")[0].decode())
    assert (len(now.labels("model") - {"", OTHER}), now("requests_total", model=OTHER)) == (MOST_MODELS, 50)
    assert not any(sample.value for sample in now.samples if sample.name.endswith("active_requests"))


@pytest.mark.parametrize(
    ("events", "ending", "outcome"),
    [
        ([Text("a")], WorkerError("it died"), "error"),
        ([Text("a")], asyncio.CancelledError(), "cancelled"),
        ([Done("stop", 1, 0, 1, 1, 1)], GeneratorExit(), "ok"),
    ],
)
def test_a_stream_counts_by_how_it_ended(events, ending, outcome):
    def answer():
        with metrics.meter(Call("m", None)) as meter:
            list(map(meter.watching(lambda _: None), events))
            raise ending

    metrics = Metrics()
    with pytest.raises(type(ending)):
        answer()
    assert Scrape(metrics.scrape("")[0].decode()).labels("outcome") == {outcome}


def test_prometheus_gets_the_format_that_it_prefers_and_the_manual_lists_each_metric(server):
    reply = server.http.get("/metrics", headers={"Accept": "application/openmetrics-text;version=1.0.0"})
    names = [family.name for family in openmetrics.text_string_to_metric_families(reply.text)]
    manual = (ROOT / "docs/team.md").read_text()
    ours = [name.removeprefix("ollama_native_") for name in names if not name.startswith("process_")]
    assert ours
    assert [name for name in ours if f"`{name}`" not in manual and f"`{name}_total`" not in manual] == []


def test_a_server_that_is_stopping_is_alive_but_not_ready():
    service = Scripted()
    for service.draining, statuses in (False, [200, 200]), (True, [200, 503]):
        assert [service.http.get(path).status_code for path in ("/health", "/ready")] == statuses


def test_readiness_fails_from_the_signal_until_the_last_reply(start_server, tiny_models):
    server = start_server(**tiny_models, OLLAMA_NATIVE_DRAIN_TIMEOUT="-1")
    assert server.http.get("/ready").json() == {"status": "ok"}
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE_S) as unfinished:
        unfinished.sendall(b"GET /ready HTTP/1.1\r\nHost: localhost\r\n")
        unfinished.sendall(b"Content-Length: 1\r\nExpect: 100-continue\r\n\r\n")
        assert b"100 Continue" in unfinished.recv(100)
        server.process.terminate()
        wait_until(server.refuses_connections)
        unfinished.sendall(b" ")
        head, _, body = unfinished.makefile("rb").read().partition(b"\r\n\r\n")
    assert (head.split()[1], json.loads(body)) == (b"503", {"error": "shutting down"})
    assert server.log() == ""
