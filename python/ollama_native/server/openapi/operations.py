"""What each route takes and gives."""

from typing import Any, NamedTuple

from ollama_native.server.anthropic.bodies import CountBody, MessagesBody
from ollama_native.server.anthropic.routes import ANTHROPIC
from ollama_native.server.endpoint import OLLAMA, Dialect
from ollama_native.server.openai import OPENAI
from ollama_native.server.openai.chat import ChatCompletionBody
from ollama_native.server.openai.completions import CompletionBody
from ollama_native.server.openai.embeddings import EmbeddingsBody
from ollama_native.server.openai.rerank import RankingBody
from ollama_native.server.openapi import anthropic, ollama, openai, responses
from ollama_native.server.responses.bodies import ResponseBody
from ollama_native.server.responses.routes import RESPONSES
from ollama_native.wire import bodies, store_bodies
from ollama_native.wire import responses as wire
from ollama_native.wire.replies import Json


class Operation(NamedTuple):
    method: str
    path: str
    summary: str
    body: Any = None
    reply: Any = None
    part: Any = None
    """Of a stream."""
    statuses: tuple[int, ...] = (200,)


class Api(NamedTuple):
    name: str
    dialect: Dialect
    operations: list[Operation]
    error: Any
    late_error: Any = None
    """In a stream, if it is not the same."""


def _post(path: str, summary: str, body: Any, reply: Any = None, part: Any = None) -> Operation:
    return Operation("POST", path, summary, body, reply, part)


def _get(path: str, summary: str, reply: Any) -> Operation:
    return Operation("GET", path, summary, reply=reply)


def _job(path: str, summary: str, body: Any) -> Operation:
    return _post(path, summary, body, wire.ProgressResponse, wire.ProgressResponse)


def _refused(method: str, path: str, reason: str = "this is a service of Ollama's cloud") -> Operation:
    return Operation(method, path, f"Always refused: {reason}", statuses=())


_OLLAMA = [
    _post("/api/generate", "Complete a prompt", bodies.GenerateBody, ollama.Generate, ollama.Generate),
    _post("/api/chat", "Answer a conversation", bodies.ChatBody, ollama.Chat, ollama.Chat),
    _post("/api/embed", "Embed texts", bodies.EmbedBody, wire.EmbedResponse),
    _post("/api/embeddings", "Embed one text, unnormalised", bodies.OneEmbeddingBody, wire.EmbeddingsResponse),
    _post("/api/rerank", "Rank documents for a query", bodies.RerankBody, wire.RerankResponse),
    _post("/api/tokenize", "Turn text into tokens", bodies.TokenizeBody, wire.TokenizeResponse),
    _post("/api/detokenize", "Turn tokens into text", bodies.DetokenizeBody, wire.DetokenizeResponse),
    _get("/api/tags", "List the stored models", ollama.Tags),
    _get("/api/ps", "List the loaded models", wire.ProcessResponse),
    _post("/api/show", "Describe a model", store_bodies.ShowBody, ollama.Show),
    _post("/api/copy", "Give a model a second name", store_bodies.CopyBody),
    Operation("DELETE", "/api/delete", "Remove a model", store_bodies.NamedBody),
    _job("/api/pull", "Download a model", store_bodies.TransferBody),
    _job("/api/push", "Upload a model", store_bodies.TransferBody),
    _job("/api/create", "Make a model", store_bodies.CreateBody),
    Operation("HEAD", "/api/blobs/{digest}", "Ask whether a file is stored"),
    Operation("POST", "/api/blobs/{digest}", "Store a file for a later create", bytes, statuses=(200, 201)),
    _get("/api/version", "Name the releases", ollama.Version),
    _get("/api/status", "Say that there is no cloud", ollama.Status),
    _post("/api/me", "Say that there is no account", None, ollama.Me),
    *(_refused("POST", f"/api/{name}") for name in ("signout", "experimental/web_search", "experimental/web_fetch")),
    _refused("GET", "/api/experimental/model-recommendations"),
    _refused("DELETE", "/api/user/keys/{key}"),
]
_OPENAI = [
    _post("/v1/chat/completions", "Answer a conversation", ChatCompletionBody, openai.Chat, openai.ChatChunk),
    _post("/v1/completions", "Complete prompts", CompletionBody, openai.Completion, openai.Completion),
    _post("/v1/embeddings", "Embed texts", EmbeddingsBody, openai.Embeddings),
    _post("/v1/rerank", "Rank documents for a query", RankingBody, openai.Ranking),
    _get("/v1/models", "List the stored models", openai.Models),
    _get("/v1/models/{name}", "Describe a model", openai.Model),
    *(_refused("POST", f"/v1/images/{name}", "no images are made") for name in ("generations", "edits", "variations")),
]
_RESPONSES = [
    _post("/v1/responses", "Answer a conversation", ResponseBody, responses.Response, responses.Event),
    _post("/v1/responses/input_tokens", "Count a prompt's tokens", ResponseBody, responses.Count),
]
_ANTHROPIC = [
    _post("/v1/messages", "Answer a conversation", MessagesBody, anthropic.Message, anthropic.Event),
    _post("/v1/messages/count_tokens", "Count a prompt's tokens", CountBody, anthropic.Count),
]
_SERVER = [
    _get("/", "Greet, as Ollama does", str),
    _get("/health", "Succeed while the server answers", ollama.Health),
    _get("/ready", "Succeed until the server is told to stop", ollama.Health),
    _get("/metrics", "Give the metrics in Prometheus's text format", str),
    _get("/openapi.json", "Give this document", Json),
]

APIS = (
    Api("Ollama", OLLAMA, _OLLAMA, ollama.Error),
    Api("OpenAI", OPENAI, _OPENAI, openai.Error),
    Api("Responses", RESPONSES, _RESPONSES, openai.Error, responses.ErrorEvent),
    Api("Anthropic", ANTHROPIC, _ANTHROPIC, anthropic.Error),
    Api("Server", OLLAMA, _SERVER, ollama.Error),
)
