"""`/v1/models`. Anthropic's clients ask the same paths, so each reply has their fields too."""

import asyncio

from ollama_native.api.models import stored_name
from ollama_native.server.service import Service
from ollama_native.store.store import StoredModel
from ollama_native.wire.replies import Json


async def list_models(service: Service, body: bytes) -> Json:
    return page(list(map(_model_json, await asyncio.to_thread(service.store.list))))


def page(data: list[Json]) -> Json:
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"object": "list", "data": data, "has_more": False, "first_id": first, "last_id": last}


async def one_model(service: Service, body: bytes, *, name: str) -> Json:
    """As in Ollama, the id is the name as it was sent."""
    model = await asyncio.to_thread(lambda: service.store.describe(stored_name(service.store, name)))
    return _model_json(model) | {"id": name}


def _model_json(model: StoredModel) -> Json:
    parts = model.name.split("/")
    return {
        "id": model.name,
        "object": "model",
        "created": int(model.modified_at.timestamp()),
        "owned_by": parts[-2] if len(parts) > 1 else "library",
        "type": "model",
        "display_name": model.name,
        "created_at": model.modified_at.isoformat(),
        "lifecycle": "active",
    }
