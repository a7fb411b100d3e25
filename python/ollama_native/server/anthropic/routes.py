"""`/v1/messages` and its count of tokens."""

from ollama_native.api.routes import NOT_FOUND
from ollama_native.server.anthropic.bodies import CountBody, MessagesBody
from ollama_native.server.anthropic.replies import MessageFormat, error
from ollama_native.server.counting import count_tokens
from ollama_native.server.endpoint import Dialect, Stream, named_event, read
from ollama_native.server.service import Handling, Service
from ollama_native.wire.calls import Call
from ollama_native.wire.replies import Json

ANTHROPIC = Dialect(error, b"text/event-stream", named_event)


def _translate(data: object) -> tuple[Call, MessageFormat]:
    body = MessagesBody.parse(data)
    warnings: list[str] = []
    request = body.request(warnings)
    call = Call(body.model, request, request.options, stream=body.stream)
    return call, MessageFormat(call, body, warnings)


async def _messages(service: Service, body: bytes) -> Json | Stream:
    call, wording = await read(body, _translate)
    return await service.answer(call, wording, NOT_FOUND)


async def _count(service: Service, body: bytes) -> Json:
    call = await read(body, lambda data: Call((parsed := CountBody.parse(data)).model, parsed.request([])))
    return {"input_tokens": await count_tokens(service, call)}


ROUTES = {
    "/v1/messages": Handling("POST", _messages),
    "/v1/messages/count_tokens": Handling("POST", _count),
}
