"""`/v1/responses` and its count of tokens."""

from ollama_native.api.routes import NOT_FOUND
from ollama_native.server.counting import count_tokens
from ollama_native.server.endpoint import Dialect, Stream, named_event, read
from ollama_native.server.openai.errors import error_body
from ollama_native.server.responses import zstd
from ollama_native.server.responses.bodies import ResponseBody
from ollama_native.server.responses.replies import ResponseFormat
from ollama_native.server.service import Handling, Service
from ollama_native.wire.calls import Call
from ollama_native.wire.replies import Json

RESPONSES = Dialect(error_body, b"text/event-stream", named_event)


def _translate(data: object) -> tuple[Call, ResponseFormat]:
    body = ResponseBody.parse(data)
    toolbox = body.toolbox()
    request = body.request(toolbox)
    call = Call(body.model, request, request.options, stream=body.stream)
    return call, ResponseFormat(call, body.settings(toolbox), toolbox.origins, body.warnings(toolbox))


async def _respond(service: Service, body: bytes) -> Json | Stream:
    call, wording = await _read(body)
    return await service.answer(call, wording, NOT_FOUND, wording.failed)


async def _count(service: Service, body: bytes) -> Json:
    call, _ = await _read(body)
    return {"object": "response.input_tokens", "input_tokens": await count_tokens(service, call)}


async def _read(body: bytes) -> tuple[Call, ResponseFormat]:
    return await read(body, _translate, zstd.unpack if body.startswith(zstd.MAGIC) else None)


ROUTES = {
    "/v1/responses": Handling("POST", _respond),
    "/v1/responses/input_tokens": Handling("POST", _count),
}
