"""What a server counts, for Prometheus. A request is measured from its last event, so a token costs nothing."""

import asyncio
import collections
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, exposition
from prometheus_client.metrics_core import GaugeMetricFamily

from ollama_native import machine
from ollama_native.errors import Error, as_error
from ollama_native.events import Done, Embedded, Event, Failed, Ranked, Sink, Text
from ollama_native.runtime.leases import Resident
from ollama_native.server import logs
from ollama_native.wire.calls import Call

MOST_MODELS = 200
"""A client that may copy models can make any number of names. Later ones share the label `OTHER`."""
OTHER = "(other)"

_PREFIX = "ollama_native_"
_WAITS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_STEPS_S = (0.001, 0.0025, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5)


class Metrics:
    def __init__(self, loaded: Callable[[], Iterable[Resident]] = tuple) -> None:
        """`loaded` is asked at each scrape."""
        self._loaded = loaded
        self._labels = {""}
        self._labelling = threading.Lock()
        self._peak_bytes: dict[str, int] = {}
        self.registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(_PREFIX + name, meaning, ["model", *labels], registry=registry)

        def seconds(name: str, meaning: str, buckets: Iterable[float] = _WAITS_S) -> Histogram:
            return Histogram(f"{_PREFIX}{name}_seconds", meaning, ["model"], registry=registry, buckets=[*buckets])

        self._requests = counter("requests", "Requests to a model that have ended", "outcome")
        self._errors = counter("errors", "Requests to a model that failed, in mid-stream too", "status")
        self._loads = counter("loads", "Loads that have ended", "outcome")
        self._prompt = counter("prompt_tokens", "Tokens of prompts, and of texts that were embedded or ranked")
        self._cached = counter("cached_tokens", "Tokens of prompts that came from the cache")
        self._generated = counter("generated_tokens", "Tokens of replies")
        self._drafted = counter("draft_tokens", "Guesses that the model checked")
        self._accepted = counter("accepted_draft_tokens", "Guesses that were right")
        self._duration = seconds("request_duration", "From a request's arrival to its last token or its result")
        self._queue = seconds("queue", "From a request's arrival until its prompt is begun, with any load")
        self._first = seconds("time_to_first_token", "From a request's arrival to its first token")
        self._step = seconds("time_per_token", "A reply's mean time for each token after the first", _STEPS_S)
        self._load = seconds("load_duration", "Of loads that succeeded, with any wait for room")
        self._active = Gauge(f"{_PREFIX}active_requests", "Requests that run or wait", ["model"], registry=registry)
        self._replies = Counter(f"{_PREFIX}http_requests", "HTTP requests", ["route", "status"], registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)

    def scrape(self, accept: str) -> tuple[bytes, str]:
        """The body and its type, for a request with that `Accept` header. It reads files, so keep it off the loop."""
        encode, content_type = exposition.choose_encoder(accept)
        return encode(self.registry), content_type

    def count_reply(self, route: str, status: int) -> None:
        self._replies.labels(route, status).inc()

    @contextmanager
    def meter(self, call: Call) -> Iterator["Meter"]:
        """Around all that is done for a call. Until it is named, it counts for the model `""`."""
        meter = Meter(call, self._move)
        self._active.labels("").inc()
        failure = None
        try:
            yield meter
        except Exception as cause:
            failure = as_error(cause).status_code
            raise
        except (GeneratorExit, asyncio.CancelledError):
            meter.cancelled = meter.last is None  # A reader may leave once it has the last event.
            raise
        finally:
            self._end(meter, failure)

    @contextmanager
    def loading(self, name: str) -> Iterator[None]:
        model, started_s, outcome = self._label(name), time.perf_counter(), "cancelled"
        try:
            yield
        except Error:
            outcome = "error"
            raise
        else:
            outcome = "ok"
            self._peak_bytes.pop(model, None)
            self._load.labels(model).observe(time.perf_counter() - started_s)
        finally:
            self._loads.labels(model, outcome).inc()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """For the registry: what is read as it is now, and so goes with an unloaded model."""
        held: collections.Counter[tuple[str, str]] = collections.Counter()
        for resident in self._loaded():
            model = self._label(resident.spec.name)
            held[model, "cpu"] += resident.size_bytes - resident.vram_bytes
            held[model, "gpu"] += resident.vram_bytes
        loaded = {model for model, _ in held}
        peaks = {(model,): size for model in loaded if (size := self._peak_bytes.get(model))}
        yield _gauge("memory_bytes", "What a loaded model is reckoned to take", ["model", "device"], held.items())
        yield _gauge("peak_memory_bytes", "The most that a loaded model has held", ["model"], peaks.items())
        yield _gauge("available_memory_bytes", "What is left for models", [], [((), machine.available_memory())])

    def _label(self, name: str) -> str:
        with self._labelling:
            if len(self._labels) <= MOST_MODELS:
                self._labels.add(name)
            return name if name in self._labels else OTHER

    def _move(self, before: str, after: str) -> None:
        self._active.labels(self._label(before)).dec()
        self._active.labels(self._label(after)).inc()

    def _end(self, meter: "Meter", failure: int | None) -> None:
        model, last = self._label(meter.model), meter.last
        outcome = "error" if failure else "cancelled" if meter.cancelled else "ok"
        self._active.labels(model).dec()
        self._requests.labels(model, outcome).inc()
        if failure:
            self._errors.labels(model, failure).inc()
        if meter.model:
            logs.note(model=meter.model)
        if meter.cancelled:
            logs.note(cancelled=True)
        if isinstance(last, Done | Embedded | Ranked):
            self._duration.labels(model).observe(meter.elapsed_ns / 1e9)
            self._prompt.labels(model).inc(last.prompt_tokens)
            self._peak_bytes[model] = last.peak_memory
            logs.add(prompt_tokens=last.prompt_tokens)
        if isinstance(last, Done):
            self._count_text(model, last, meter.elapsed_ns)
            logs.add(cached_tokens=last.cached_tokens, generated_tokens=last.generated_tokens)

    def _count_text(self, model: str, done: Done, elapsed_ns: int) -> None:
        """The first token's time is worked out, since a reply that is not streamed arrives in hundreds of tokens."""
        first_ns = max(0, elapsed_ns - done.generate_ns)
        self._first.labels(model).observe(first_ns / 1e9)
        self._queue.labels(model).observe(max(0, first_ns - done.prompt_ns) / 1e9)
        if done.generated_tokens > 1:
            self._step.labels(model).observe(done.generate_ns / 1e9 / (done.generated_tokens - 1))
        self._cached.labels(model).inc(done.cached_tokens)
        self._generated.labels(model).inc(done.generated_tokens)
        self._drafted.labels(model).inc(done.draft_tokens)
        self._accepted.labels(model).inc(done.accepted_draft_tokens)


class Meter:
    """What is known of one call."""

    def __init__(self, call: Call, on_name: Callable[[str, str], None]) -> None:
        self.model = ""
        self.last: Event | None = None
        self.elapsed_ns = 0
        self.cancelled = False
        self._call = call
        self._on_name = on_name

    def name(self, model: str) -> None:
        """As the store spells it, and never as a client did, who could then make labels at will."""
        self._on_name(self.model, model)
        self.model = model

    def watching(self, sink: Sink) -> Sink:
        """Sees events as they arrive, so that a slow reader does not count as a slow model."""

        def deliver(event: Event) -> None:
            if not isinstance(event, (Text, Failed)):
                self.last, self.elapsed_ns = event, self._call.elapsed_ns()
            sink(event)

        return deliver


def _gauge(
    name: str, meaning: str, labels: list[str], values: Iterable[tuple[tuple[str, ...], int]]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(_PREFIX + name, meaning, labels=labels)
    for labelled, value in values:
        family.add_metric(labelled, value)
    return family
