"""Each of a client's functions, once for both clients: its arguments, its route and the type of its reply."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from pydantic import BaseModel

from ollama_native.client.transport import Json
from ollama_native.wire import responses
from ollama_native.wire.hosted import not_ours
from ollama_native.wire.images import PillowImage
from ollama_native.wire.systemone import SystemOneContent, SystemOneResponse

Reply = TypeVar("Reply")

Fields: TypeAlias = Mapping[str, Any] | BaseModel
"""A dictionary, or one of this package's or the `ollama` package's objects."""
Source: TypeAlias = str | os.PathLike[str]
"""A model's name or, with no host, its path."""
Images: TypeAlias = Sequence[str | bytes | os.PathLike[str] | PillowImage | BaseModel]
Tools: TypeAlias = Sequence[Fields | Callable[..., Any]]
Format: TypeAlias = str | Mapping[str, Any] | re.Pattern[str] | Sequence[str]
"""A JSON schema or "json", a regular expression, or choices."""


@dataclass(frozen=True)
class Ask(Generic[Reply]):
    route: str
    arguments: Mapping[str, Any]
    read: Callable[[Json], Reply]


def chat(
    model: Source = "",
    messages: Sequence[Fields] | None = None,
    *,
    tools: Tools | None = None,
    stream: bool = False,
    think: bool | str | None = None,
    logprobs: bool | None = None,
    top_logprobs: int | None = None,
    format: Format | None = None,
    options: Fields | None = None,
    keep_alive: float | str | None = None,
    tool_choice: str | Mapping[str, Any] | None = None,
    parallel_tool_calls: bool | None = None,
) -> Ask[responses.ChatResponse]:
    """Answer a conversation, whole or as a stream of parts. With no messages, only load the model."""
    return Ask("chat", locals(), responses.ChatResponse.model_validate)


def generate(
    model: Source = "",
    prompt: str | None = None,
    suffix: str | None = None,
    *,
    system: str | None = None,
    template: str | None = None,
    context: Sequence[int] | None = None,
    stream: bool = False,
    think: bool | str | None = None,
    logprobs: bool | None = None,
    top_logprobs: int | None = None,
    raw: bool | None = None,
    format: Format | None = None,
    images: Images | None = None,
    options: Fields | None = None,
    keep_alive: float | str | None = None,
    width: int | None = None,
    height: int | None = None,
    steps: int | None = None,
) -> Ask[responses.GenerateResponse]:
    """Answer a prompt, whole or as a stream of parts. With none, load the model, or with `keep_alive=0` free it."""
    return Ask("generate", locals(), responses.GenerateResponse.model_validate)


def embed(
    model: Source = "",
    input: str | Sequence[str] = "",
    truncate: bool | None = None,
    options: Fields | None = None,
    keep_alive: float | str | None = None,
    dimensions: int | None = None,
) -> Ask[responses.EmbedResponse]:
    """One vector of unit length for each text, in order."""
    return Ask("embed", locals(), responses.EmbedResponse.model_validate)


def embeddings(
    model: Source = "", prompt: str | None = None, options: Fields | None = None, keep_alive: float | str | None = None
) -> Ask[responses.EmbeddingsResponse]:
    """The older form of `embed`, for one text, which it never cuts."""
    return Ask("embeddings", locals(), responses.EmbeddingsResponse.model_validate)


def rerank(
    model: Source,
    query: str,
    documents: Sequence[str],
    *,
    top_n: int | None = None,
    truncate: bool | None = None,
    return_documents: bool | None = None,
    options: Fields | None = None,
    keep_alive: float | str | None = None,
) -> Ask[responses.RerankResponse]:
    """Score each document against the query with a reranking model, and list the `top_n` best first."""
    return Ask("rerank", locals(), responses.RerankResponse.model_validate)


def tokenize(
    model: Source,
    content: str,
    *,
    add_special: bool | None = None,
    options: Fields | None = None,
    keep_alive: float | str | None = None,
) -> Ask[responses.TokenizeResponse]:
    """The tokens of a raw prompt. `add_special=False` leaves out those that the model puts around every text."""
    return Ask("tokenize", locals(), responses.TokenizeResponse.model_validate)


def detokenize(
    model: Source, tokens: Sequence[int], *, options: Fields | None = None, keep_alive: float | str | None = None
) -> Ask[responses.DetokenizeResponse]:
    """The text of some tokens."""
    return Ask("detokenize", locals(), responses.DetokenizeResponse.model_validate)


def pull(model: str, *, insecure: bool = False, stream: bool = False) -> Ask[responses.ProgressResponse]:
    """Download a model into the store. A stream yields each step."""
    return Ask("pull", locals(), responses.ProgressResponse.model_validate)


def push(model: str, *, insecure: bool = False, stream: bool = False) -> Ask[responses.ProgressResponse]:
    """Upload a stored model to the registry in its name. A stream yields each step."""
    return Ask("push", locals(), responses.ProgressResponse.model_validate)


def create(
    model: str,
    quantize: str | None = None,
    from_: str | None = None,
    files: Mapping[str, str] | None = None,
    adapters: Mapping[str, str] | None = None,
    template: str | None = None,
    license: str | Sequence[str] | None = None,
    system: str | None = None,
    parameters: Fields | None = None,
    messages: Sequence[Fields] | None = None,
    *,
    stream: bool = False,
) -> Ask[responses.ProgressResponse]:
    """Store a model made from another, or from `files`, which maps file names to the digests of `create_blob`."""
    return Ask("create", locals(), responses.ProgressResponse.model_validate)


def list() -> Ask[responses.ListResponse]:
    """The stored models, newest first."""
    return Ask("tags", {}, responses.ListResponse.model_validate)


def ps() -> Ask[responses.ProcessResponse]:
    """The loaded models, latest expiry first."""
    return Ask("ps", {}, responses.ProcessResponse.model_validate)


def show(model: str) -> Ask[responses.ShowResponse]:
    """A stored model's Modelfile, metadata and capabilities."""
    return Ask("show", locals(), responses.ShowResponse.model_validate)


def copy(source: str, destination: str) -> Ask[responses.StatusResponse]:
    """Give a stored model a second name, replacing any model of that name."""
    return Ask("copy", locals(), _succeeded)


def delete(model: str) -> Ask[responses.StatusResponse]:
    """Remove a name from the store, and the files that no other model needs."""
    return Ask("delete", locals(), _succeeded)


def systemone(
    model: str,
    state: SystemOneContent,
    questions: Mapping[str, Fields],
    keep_alive: float | str | None = None,
    images: Images | None = None,
) -> Ask[SystemOneResponse]:
    """Put questions to one of Ollama's decision models. The host must be an Ollama server that runs them."""
    return Ask("systemone", locals(), SystemOneResponse.model_validate)


def web_search(query: str, max_results: int = 3) -> Ask[responses.WebSearchResponse]:
    """Always raises `ResponseError`: this is a service that Ollama hosts."""
    raise not_ours("web search")


def web_fetch(url: str) -> Ask[responses.WebFetchResponse]:
    """Always raises `ResponseError`: this is a service that Ollama hosts."""
    raise not_ours("web fetch")


def _succeeded(_: Json) -> responses.StatusResponse:
    return responses.StatusResponse(status="success")
