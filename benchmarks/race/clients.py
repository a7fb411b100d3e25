"""The HTTP dialects of the contestants, behind one interface and one clock."""

import http.client
import json
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from benchmarks.race.errors import RaceError

Json: TypeAlias = Mapping[str, Any]

# Ollama's defaults, spelled out because each server has its own.
_SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "min_p": 0.0, "repeat_penalty": 1.0}
_TIMEOUT_S = 1800


@dataclass(frozen=True)
class Ask:
    """One request for text."""

    prompt: str
    limit: int
    stream: bool = False
    greedy: bool = False
    schema: Json | None = None

    def sampling(self) -> Json:
        # With one seed for all, replies to similar prompts would start alike and be drafted from one another.
        seed = zlib.crc32(self.prompt.encode()) >> 1
        return {**_SAMPLING, "seed": seed, **({"temperature": 0.0} if self.greedy else {})}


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
    ended_at: float
    text: str = ""
    text_at: tuple[float, ...] = ()
    """When each piece of the text came."""


class Client(ABC):
    """Threads may share one: every request has its own connection."""

    ready_path: str
    """Answers a GET with 200 once the server takes requests."""

    def __init__(self, port: int) -> None:
        self.port = port

    def complete(self, ask: Ask, on_first_line: Callable[[], object] | None = None) -> Reply:
        sent_at, chunks = self._post(*self._completion(ask), on_first_line)
        ended_at, last = chunks[-1]
        pieces = [(at, text) for at, chunk in chunks if (text := self._text(chunk))]
        text = "".join(text for _, text in pieces)
        return Reply(self._counts(last, ask), sent_at, ended_at, text, tuple(at for at, _ in pieces))

    def embed(self, texts: Sequence[str]) -> Reply:
        sent_at, [(ended_at, body)] = self._post(*self._embedding(texts))
        vectors, tokens = self._embedded(body)
        if vectors != len(texts):
            raise RaceError(f"returned {vectors} vectors for {len(texts)} texts")
        return Reply(Counts(tokens), sent_at, ended_at)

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
    def _completion(self, ask: Ask) -> tuple[str, Json]:
        """The path and body of a request."""

    @abstractmethod
    def _text(self, chunk: Json) -> str:
        """The piece of the reply that a chunk carries."""

    @abstractmethod
    def _counts(self, last: Json, ask: Ask) -> Counts:
        """What the last chunk says about the work done."""

    def _embedding(self, texts: Sequence[str]) -> tuple[str, Json]:
        return "/v1/embeddings", {"input": texts}

    def _embedded(self, body: Json) -> tuple[int, int]:
        """The numbers of vectors and of tokens."""
        return len(body["data"]), body["usage"]["prompt_tokens"]

    def _post(
        self, path: str, body: Json, on_first_line: Callable[[], object] | None = None
    ) -> tuple[float, list[tuple[float, Json]]]:
        """When the request left, and each JSON object of the reply with the time of its arrival."""
        payload = json.dumps(body).encode()
        # The client shares its cores with the server, so it is the lightest there is, and parses only afterwards.
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=_TIMEOUT_S)
        try:
            sent_at = time.perf_counter()
            connection.request("POST", path, payload, {"Content-Type": "application/json"})
            response = connection.getresponse()
            first = response.readline()
            lines = [(time.perf_counter(), first)]
            if on_first_line:
                on_first_line()
            lines += [(time.perf_counter(), line) for line in response]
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

    def get(self, path: str) -> Any:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=_TIMEOUT_S)
        try:
            connection.request("GET", path)
            return json.load(connection.getresponse())
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise RaceError(f"{path} failed: {error!r}") from error
        finally:
            connection.close()

    def _completion(self, ask: Ask) -> tuple[str, Json]:
        options = {**self._load_options, **ask.sampling(), "num_predict": ask.limit}
        body = {"model": self._model, "prompt": ask.prompt, "raw": True, "stream": ask.stream, "options": options}
        return "/api/generate", body | ({"format": ask.schema} if ask.schema else {})

    def _text(self, chunk: Json) -> str:
        return str(chunk.get("response", ""))

    def _counts(self, last: Json, ask: Ask) -> Counts:
        return Counts(*(last.get(key, 0) for key in ("prompt_eval_count", "eval_count", "prompt_eval_cached_count")))

    def _embedding(self, texts: Sequence[str]) -> tuple[str, Json]:
        return "/api/embed", {"model": self._model, "input": texts, "options": self._load_options}

    def _embedded(self, body: Json) -> tuple[int, int]:
        return len(body["embeddings"]), body["prompt_eval_count"]


class LlamaServerClient(Client):
    ready_path = "/health"

    def _completion(self, ask: Ask) -> tuple[str, Json]:
        body = {"prompt": ask.prompt, "n_predict": ask.limit, "stream": ask.stream, **ask.sampling()}
        return "/completion", body | ({"json_schema": ask.schema} if ask.schema else {})

    def _text(self, chunk: Json) -> str:
        return str(chunk.get("content", ""))

    def _counts(self, last: Json, ask: Ask) -> Counts:
        return Counts(last["tokens_evaluated"], last["tokens_predicted"], last["timings"]["cache_n"])


class LlamaCppPythonClient(Client):
    ready_path = "/v1/models"

    def __init__(self, port: int, grammar: Callable[[str], str]) -> None:
        """Its route for raw prompts takes no schema, so `grammar` turns one into GBNF."""
        super().__init__(port)
        self._grammar = grammar

    def _completion(self, ask: Ask) -> tuple[str, Json]:
        body = {"prompt": ask.prompt, "max_tokens": ask.limit, "stream": ask.stream, **ask.sampling()}
        return "/v1/completions", body | ({"grammar": self._grammar(json.dumps(ask.schema))} if ask.schema else {})

    def _text(self, chunk: Json) -> str:
        return str(chunk["choices"][0]["text"])

    def _counts(self, last: Json, ask: Ask) -> Counts:
        if usage := last.get("usage"):
            return Counts(usage["prompt_tokens"], usage["completion_tokens"])
        # Its streams carry no counts. The clock has stopped by now, so asking costs it nothing.
        _, [(_, counted)] = self._post("/extras/tokenize/count", {"input": ask.prompt})
        return Counts(counted["count"], ask.limit if last["choices"][0]["finish_reason"] == "length" else 0)
