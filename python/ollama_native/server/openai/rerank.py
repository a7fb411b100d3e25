"""`/v1/rerank`, which is not OpenAI's, but which others have put beside its routes."""

import secrets
from collections.abc import Sequence
from typing import Literal

from ollama_native.api.routes import NOT_PULLED
from ollama_native.events import Event, Ranked
from ollama_native.server.endpoint import Stream, read
from ollama_native.server.openai.embeddings import input_usage
from ollama_native.server.service import Service
from ollama_native.wire.bodies import RerankBody
from ollama_native.wire.decoding import items
from ollama_native.wire.replies import Json, RerankFormat, only


async def rerank(service: Service, body: bytes) -> Json | Stream:
    call = await read(body, lambda data: RankingBody.parse(data).call())
    return await service.answer(call, _RankingFormat(call), NOT_PULLED)


class RankingBody(RerankBody):
    """Jina's clients expect the documents back, and the others ignore them."""

    return_documents: bool = True
    rank_fields: list[Literal["text"]] = items()


class _RankingFormat(RerankFormat):
    """The fields of Cohere's reply, Jina's and llama-server's together."""

    def whole(self, events: Sequence[Event]) -> Json:
        results = super().whole(events)["results"]
        return {
            "id": f"rerank-{secrets.token_hex(12)}",
            "object": "list",
            "model": self._call.model,
            "results": [{**r, "document": {"text": r["document"]}} if "document" in r else r for r in results],
            "usage": input_usage(only(Ranked, events) if events else Ranked((), 0)),
        }
