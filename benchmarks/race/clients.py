"""The HTTP dialects of the contestants, behind one interface and one clock."""

import http.client
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from benchmarks.race.errors import RaceError

Json: TypeAlias = Mapping[str, Any]

# Ollama's defaults, spelled out because each server has its own. Greedy text would fall into loops, which drafting
# runs through at a speed that no real reply sees.
_SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "min_p": 0.0, "repeat_penalty": 1.0, "seed": 1}
_TIMEOUT_S = 1800


@dataclass(frozen=True)
class Counts:
    """Tokens, as the server reports them."""

    prompt: int
    generated: int = 0
    cached: int = 0


@dataclass(frozen=True)
class Reply:
    """The times are readings of `time.perf_counter` in this process."""

    counts: Counts
    sent_at: float
    first_text_at: float
    ended_at: float


class Client(ABC):
    """Threads may share one: every request has its own connection."""

    ready_path: str
    """Answers a GET with 200 once the server takes requests."""

    def __init__(self, port: int) -> None:
        self.port = port

    def complete(self, prompt: str, limit: int, *, stream: bool) -> Reply:
        sent_at, chunks = self._post(*self._completion(prompt, limit, stream))
        ended_at, last = chunks[-1]
        first_text_at = next((at for at, chunk in chunks if self._text(chunk)), ended_at)
        return Reply(self._counts(last, prompt, limit), sent_at, first_text_at, ended_at)

    def embed(self, texts: Sequence[str]) -> Reply:
        sent_at, [(ended_at, body)] = self._post(*self._embedding(texts))
        vectors, tokens = self._embedded(body)
        if vectors != len(texts):
            raise RaceError(f"returned {vectors} vectors for {len(texts)} texts")
        return Reply(Counts(tokens), sent_at, ended_at, ended_at)

    def is_ready(self) -> bool:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)
        try:
            connection.request("GET", self.ready_path)
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    @abstractmethod
    def _completion(self, prompt: str, limit: int, stream: bool) -> tuple[str, Json]:
        """The path and body of a request."""

    @abstractmethod
    def _text(self, chunk: Json) -> str:
        """The piece of the reply that a chunk carries."""

    @abstractmethod
    def _counts(self, last: Json, prompt: str, limit: int) -> Counts:
        """What the last chunk says about the work done."""

    def _embedding(self, texts: Sequence[str]) -> tuple[str, Json]:
        return "/v1/embeddings", {"input": texts}

    def _embedded(self, body: Json) -> tuple[int, int]:
        """The numbers of vectors and of tokens."""
        return len(body["data"]), body["usage"]["prompt_tokens"]

    def _post(self, path: str, body: Json) -> tuple[float, list[tuple[float, Json]]]:
        """When the request left, and each JSON object of the reply with the time of its arrival."""
        payload = json.dumps(body).encode()
        # The client shares its cores with the server, so it is the lightest there is, and parses only afterwards.
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=_TIMEOUT_S)
        try:
            sent_at = time.perf_counter()
            connection.request("POST", path, payload, {"Content-Type": "application/json"})
            response = connection.getresponse()
            lines = [(time.perf_counter(), line) for line in response]
        except (OSError, http.client.HTTPException) as error:
            raise RaceError(f"{path} failed: {error!r}") from error
        finally:
            connection.close()
        # NDJSON, server-sent events and a whole body all have one object a line.
        objects = [(at, line.removeprefix(b"data: ")) for at, line in lines]
        chunks = [(at, json.loads(line)) for at, line in objects if line.startswith(b"{")]
        if response.status != 200 or not chunks or "error" in chunks[-1][1]:
            said = b"".join(line for _, line in lines).strip().rpartition(b"\n")[2].decode(errors="replace")
            raise RaceError(f"{path} answered {response.status}: {said:.300}")
        return sent_at, chunks


class OllamaClient(Client):
    """For Ollama and for us."""

    ready_path = "/api/version"

    def __init__(self, port: int, model: str, load_options: Json) -> None:
        super().__init__(port)
        self._model = model
        self._load_options = load_options

    def _completion(self, prompt: str, limit: int, stream: bool) -> tuple[str, Json]:
        options = {**self._load_options, **_SAMPLING, "num_predict": limit}
        body = {"model": self._model, "prompt": prompt, "raw": True, "stream": stream, "options": options}
        return "/api/generate", body

    def _text(self, chunk: Json) -> str:
        return str(chunk.get("response", ""))

    def _counts(self, last: Json, prompt: str, limit: int) -> Counts:
        return Counts(*(last.get(key, 0) for key in ("prompt_eval_count", "eval_count", "prompt_cached_count")))

    def _embedding(self, texts: Sequence[str]) -> tuple[str, Json]:
        return "/api/embed", {"model": self._model, "input": texts, "options": self._load_options}

    def _embedded(self, body: Json) -> tuple[int, int]:
        return len(body["embeddings"]), body["prompt_eval_count"]


class LlamaServerClient(Client):
    ready_path = "/health"

    def _completion(self, prompt: str, limit: int, stream: bool) -> tuple[str, Json]:
        return "/completion", {"prompt": prompt, "n_predict": limit, "stream": stream, **_SAMPLING}

    def _text(self, chunk: Json) -> str:
        return str(chunk.get("content", ""))

    def _counts(self, last: Json, prompt: str, limit: int) -> Counts:
        return Counts(last["tokens_evaluated"], last["tokens_predicted"], last["timings"]["cache_n"])


class LlamaCppPythonClient(Client):
    ready_path = "/v1/models"

    def _completion(self, prompt: str, limit: int, stream: bool) -> tuple[str, Json]:
        return "/v1/completions", {"prompt": prompt, "max_tokens": limit, "stream": stream, **_SAMPLING}

    def _text(self, chunk: Json) -> str:
        return str(chunk["choices"][0]["text"])

    def _counts(self, last: Json, prompt: str, limit: int) -> Counts:
        if usage := last.get("usage"):
            return Counts(usage["prompt_tokens"], usage["completion_tokens"])
        # Its streams carry no counts. The clock has stopped by now, so asking costs it nothing.
        _, [(_, counted)] = self._post("/extras/tokenize/count", {"input": prompt})
        return Counts(counted["count"], limit if last["choices"][0]["finish_reason"] == "length" else 0)
