"""`/v1/embeddings`."""

import base64
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from ollama_native.api.routes import NOT_PULLED
from ollama_native.errors import InvalidRequestError
from ollama_native.events import Embedded, Event, Ranked
from ollama_native.server.endpoint import Stream, read
from ollama_native.server.service import Service
from ollama_native.wire.bodies import EmbedBody
from ollama_native.wire.calls import Call
from ollama_native.wire.decoding import Body, Texts
from ollama_native.wire.lists import listed
from ollama_native.wire.replies import Format, Json, only


async def embeddings(service: Service, body: bytes) -> Json | Stream:
    request, call = await read(body, lambda data: (parsed := EmbeddingsBody.parse(data), parsed.call()))
    return await service.answer(call, _EmbeddingsFormat(call, request), NOT_PULLED)


class EmbeddingsBody(Body):
    model: str = Field(min_length=1)
    input: Texts = ""
    dimensions: int = Field(0, ge=0)
    encoding_format: Literal["float", "base64", ""] = "float"

    def call(self) -> Call:
        call = EmbedBody(model=self.model, input=self.input, dimensions=self.dimensions).call()
        if call.request is None:
            raise InvalidRequestError("invalid input: input must not be empty")
        return call


class _EmbeddingsFormat(Format):
    def __init__(self, call: Call, request: EmbeddingsBody) -> None:
        super().__init__(call)
        self._packed = request.encoding_format == "base64"

    def whole(self, events: Sequence[Event]) -> Json:
        embedded = only(Embedded, events)

        def entry(index: int) -> Json:
            row = embedded.vectors[index]
            vector = base64.b64encode(row.astype("<f4").tobytes()).decode() if self._packed else row.tolist()
            return {"object": "embedding", "embedding": vector, "index": index}

        return {
            "object": "list",
            "data": listed(entry, range(len(embedded.vectors))),
            "model": self._call.model,
            "usage": input_usage(embedded),
        }


def input_usage(last: Embedded | Ranked) -> Json:
    cut = {"prompt_tokens_details": {"truncated_tokens": last.truncated_tokens}} if last.truncated_tokens else {}
    return {"prompt_tokens": last.prompt_tokens, "total_tokens": last.prompt_tokens, **cut}
