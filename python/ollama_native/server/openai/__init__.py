"""OpenAI's dialect, and the reranking that others added to it."""

from starlette.convertors import PathConvertor, register_url_convertor

from ollama_native.errors import InvalidRequestError
from ollama_native.refusals import IMAGE_GENERATION
from ollama_native.server.endpoint import Dialect, data_event
from ollama_native.server.openai import chat, completions, embeddings, models, rerank
from ollama_native.server.openai.errors import error_body
from ollama_native.server.service import Handling, Service
from ollama_native.wire.replies import Json

__all__ = ["OPENAI", "ROUTES"]


class _ModelName(PathConvertor):
    """It may hold slashes, but not be empty: `/v1/models/` leads to the list."""

    regex = ".+"


async def _draw(service: Service, body: bytes) -> Json:
    raise InvalidRequestError(IMAGE_GENERATION)


register_url_convertor("ollama_model", _ModelName())

OPENAI = Dialect(error_body, b"text/event-stream", data_event, b"data: [DONE]\n\n")
ROUTES = {
    "/v1/chat/completions": Handling("POST", chat.chat_completions),
    "/v1/completions": Handling("POST", completions.completions),
    "/v1/embeddings": Handling("POST", embeddings.embeddings),
    "/v1/rerank": Handling("POST", rerank.rerank),
    "/v1/models": Handling("GET", models.list_models),
    "/v1/models/{name:ollama_model}": Handling("GET", models.one_model),
    **{f"/v1/images/{name}": Handling("POST", _draw) for name in ("generations", "edits", "variations")},
}
