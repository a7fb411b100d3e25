"""Requests for every route: a valid body, some more fields from its types, and often one thing spoiled."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote

import zstandard
from anthropic.types.message_count_tokens_params import MessageCountTokensParams
from anthropic.types.message_create_params import MessageCreateParamsBase
from ollama import _types as ollama
from openai.types.chat.completion_create_params import CompletionCreateParamsBase as ChatParams
from openai.types.completion_create_params import CompletionCreateParamsBase as CompletionParams
from openai.types.embedding_create_params import EmbeddingCreateParams
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from ollama_native.server.anthropic.bodies import CountBody, MessagesBody
from ollama_native.server.openai.chat import ChatCompletionBody
from ollama_native.server.openai.completions import CompletionBody
from ollama_native.server.openai.embeddings import EmbeddingsBody
from ollama_native.server.openai.rerank import RankingBody
from ollama_native.server.responses.bodies import ResponseBody
from ollama_native.wire import bodies, store_bodies
from tests.fuzz import headers, schemas, tiny
from tests.fuzz.targets.routes import hints
from tests.fuzz.targets.routes.typed import Values, fields
from tests.store.stores import digest_of


class Asked(NamedTuple):
    method: str
    path: str
    body: bytes = b""
    headers: tuple[tuple[str, bytes], ...] = ()


class Shape(NamedTuple):
    valid: Callable
    """Draws a body that is answered."""
    types: tuple
    hints: dict = hints.HINTS
    weight: int = 2


def _writing(chance):
    return {"model": chance.choice(hints.WRITERS), "stream": chance.one_in(2)}


def _prompt(chance):
    return _writing(chance) | {"prompt": hints.text(chance)}


def _chat(chance):
    body = _writing(chance) | {"messages": [{"role": "user", "content": hints.text(chance)}]}
    if body["model"] == "seer" and chance.one_in(2):
        body["messages"][0]["images"] = [hints.image(chance)]
    return body | ({"tools": schemas.tools(chance)} if chance.one_in(3) else {})


def _ollama(valid):
    return lambda chance: valid(chance) | ({"options": hints.sampling(chance)} if chance.one_in(2) else {})


def _messages(chance):
    body = _chat(chance) | {"max_tokens": 8}
    functions = (tool["function"] for tool in body.get("tools", ()))
    return body | {"tools": [{"name": each["name"], "input_schema": each["parameters"]} for each in functions]}


def _response(chance):
    body = _chat(chance)
    tools = [{"type": "function", **tool["function"]} for tool in body.get("tools", ())]
    return {"input": body.pop("messages"), **body, "tools": tools}


def _embedding(chance):
    return {"model": "embedder", "input": hints.text(chance), "prompt": hints.text(chance)}


def _ranking(chance):
    return {"model": "ranker", "query": hints.text(chance), "documents": [hints.text(chance), ""]}


def _named(chance):
    return {"model": hints.name(chance), "insecure": True}


def _creation(chance):
    made_of = {"from": hints.name(chance)} if chance.randrange(4) else {"files": {"a.gguf": hints.digest(chance)}}
    return {"model": hints.SCRATCH, **made_of}


def _fixed(**body):
    return lambda chance: dict(body)


_OURS = hints.OLLAMA_HINTS
SHAPES = {
    "/api/generate": Shape(_ollama(_prompt), (bodies.GenerateBody, ollama.GenerateRequest), _OURS, 24),
    "/api/chat": Shape(_ollama(_chat), (bodies.ChatBody, ollama.ChatRequest), _OURS, 24),
    "/api/embed": Shape(_embedding, (bodies.EmbedBody, ollama.EmbedRequest), _OURS, 4),
    "/api/embeddings": Shape(_embedding, (bodies.OneEmbeddingBody,), _OURS),
    "/api/rerank": Shape(_ranking, (bodies.RerankBody,), _OURS),
    "/api/tokenize": Shape(_prompt, (bodies.TokenizeBody,), _OURS),
    "/api/detokenize": Shape(_fixed(model="text", tokens=[3, 200]), (bodies.DetokenizeBody,), _OURS),
    "/api/show": Shape(_named, (store_bodies.ShowBody,), _OURS, 4),
    "/api/copy": Shape(lambda c: {"source": hints.name(c), "destination": hints.name(c)}, (store_bodies.CopyBody,)),
    "/api/delete": Shape(_named, (store_bodies.NamedBody,), weight=1),
    "/api/pull": Shape(_named, (store_bodies.TransferBody,), weight=1),
    "/api/push": Shape(_named, (store_bodies.TransferBody,), weight=1),
    "/api/create": Shape(_creation, (store_bodies.CreateBody, ollama.CreateRequest), _OURS, 3),
    "/v1/chat/completions": Shape(_chat, (ChatCompletionBody, ChatParams), weight=24),
    "/v1/completions": Shape(_prompt, (CompletionBody, CompletionParams), weight=12),
    "/v1/embeddings": Shape(_embedding, (EmbeddingsBody, EmbeddingCreateParams)),
    "/v1/rerank": Shape(_ranking, (RankingBody,), _OURS),
    "/v1/messages": Shape(_messages, (MessagesBody, MessageCreateParamsBase), weight=20),
    "/v1/messages/count_tokens": Shape(_messages, (CountBody, MessageCountTokensParams), weight=4),
    "/v1/responses": Shape(_response, (ResponseBody, ResponseCreateParamsBase), hints.RESPONSES_HINTS, 20),
    "/v1/responses/input_tokens": Shape(_response, (ResponseBody, ResponseCreateParamsBase), hints.RESPONSES_HINTS, 4),
}
BLOBS = "/api/blobs/{digest}"
BODILESS = {
    **dict.fromkeys(["/", "/api/version", "/api/status", "/api/tags", "/api/ps", "/v1/models"], "GET"),
    **dict.fromkeys(["/v1/models/{name:ollama_model}", "/api/experimental/model-recommendations"], "GET"),
    **dict.fromkeys(["/health", "/ready", "/metrics", "/openapi.json", "/ui", "/ui/{name:path}"], "GET"),
    **dict.fromkeys(["/api/me", "/api/signout", "/api/experimental/web_search", "/api/experimental/web_fetch"], "POST"),
    **{f"/v1/images/{name}": "POST" for name in ("generations", "edits", "variations")},
    "/api/user/keys/{key:path}": "DELETE",
}
"""The routes that read no body, with their methods."""
ROUTES = [*SHAPES, BLOBS, *BODILESS]
_WEIGHTS = [*(shape.weight for shape in SHAPES.values()), 2, *[0.3] * len(BODILESS)]
_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
_HEADERS = {"Host": "localhost:11434", "Origin": "app://a", "Content-Encoding": "zstd", "Content-Type": "text/plain"}
_HEADERS |= {"Authorization": "Bearer a", "Accept": "text/event-stream", "Expect": "100-continue", "Upgrade": "h2c"}
_HEADER_SCRAPS = ["[", "[::1]", ":", "@", "://", "%"]


def draw(chance):
    first, *others = for_route(chance, chance.choices(ROUTES, _WEIGHTS)[0])
    if chance.one_in(50):
        return [first._replace(method=chance.choice(_METHODS))]
    if chance.one_in(20):
        name, value = chance.choice(list(_HEADERS.items()))
        value = chance.mutated(value, _HEADER_SCRAPS, valid=True) if chance.one_in(2) else value
        first = first._replace(headers=((name, re.sub(r"[\x00-\x1f\x7f]", "", value).strip(" ").encode()),))
    return [first, *others]


def for_route(chance, route):
    """One request, and after one that may have stored a model, some that use it."""
    if route == BLOBS:
        return _upload(chance)
    if route in BODILESS:
        start, is_open, _ = route.partition("{")
        ending = hints.name(chance) if chance.one_in(2) else chance.text()
        path = start + quote(ending, errors="surrogatepass") * bool(is_open) + "/" * chance.one_in(8)
        return [Asked(BODILESS[route], path, json.dumps(chance.json()).encode())]
    asked = Asked("DELETE" if route == "/api/delete" else "POST", route, _body(chance, route))
    return [asked, *_uses(chance)] if route == "/api/create" else [asked]


def _body(chance, route):
    shape = SHAPES[route]
    body, values = shape.valid(chance), Values(chance, shape.hints)
    for _ in range(chance.choice([0, 1, 1, 2, 2, 3, 5])):
        name, (annotation, _) = chance.choice(list(fields(chance.choice(shape.types)).items()))
        body[name] = hints.name(chance) if name in ("model", "from") else values.field(name, annotation)
    if chance.one_in(5):
        body = chance.spoiled(body)
    data = json.dumps(body, ensure_ascii=chance.one_in(2), default=str).encode(errors="surrogatepass")
    if route.startswith("/v1/responses") and chance.one_in(8):
        data = zstandard.compress(data)
    return chance.damaged(data) if chance.one_in(40) else data


def _upload(chance):
    if chance.one_in(2):
        spoiled = headers.spoiled(chance, tiny.OUTLINES[chance.choice(list(tiny.OUTLINES))])
        data = spoiled.header.ljust(spoiled.size, b"\0")
        creation = json.dumps({"model": hints.SCRATCH, "files": {"a.gguf": digest_of(data)}}).encode()
        stored = [Asked("POST", f"/api/blobs/{digest_of(data)}", data), Asked("POST", "/api/create", creation)]
        loading = json.dumps({"model": hints.SCRATCH, "prompt": "a", "keep_alive": 0}).encode()
        return [*stored, *_uses(chance)[:3], Asked("POST", "/api/tokenize", loading)]
    data = chance.randbytes(chance.randrange(3))
    digest = (
        chance.mutated(digest_of(data)) if chance.one_in(2) else chance.choice([digest_of(data), hints.digest(chance)])
    )
    return [Asked(chance.choice(["HEAD", "POST"]), f"/api/blobs/{quote(digest, errors='surrogatepass')}", data)]


def _uses(chance):
    scratch = {"model": hints.SCRATCH}
    return [
        Asked("GET", "/api/tags"),
        Asked("GET", "/v1/models"),
        Asked("POST", "/api/show", json.dumps(scratch | {"verbose": chance.one_in(2)}).encode()),
        Asked("POST", "/api/chat", json.dumps(_chat(chance) | scratch | {"options": {"num_predict": 4}}).encode()),
        Asked("GET", "/api/ps"),
    ]
