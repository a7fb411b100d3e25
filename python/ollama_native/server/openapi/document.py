"""Describes an application's routes in OpenAPI 3.1."""

import re
from collections.abc import Iterable

from starlette.routing import BaseRoute, Route

from ollama_native import __version__
from ollama_native.server.key import is_open
from ollama_native.server.openapi.operations import APIS, Api, Operation
from ollama_native.server.openapi.schemas import Schemas
from ollama_native.wire.replies import Json

_ABOUT = (
    "Ollama's, OpenAI's and Anthropic's APIs, as this server answers them. In a request, keys match in any case, null "
    "means absent, and unknown keys are ignored. The schema of a stream is that of one line, or of one event's data; "
    "once it has begun, an error is its last part. Every GET route also answers HEAD."
)
_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "x-api-key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
}
_JSON = "application/json"


def document(routes: Iterable[BaseRoute], *, has_key: bool) -> Json:
    served = {(method, r.path_format) for r in routes if isinstance(r, Route) for method in r.methods or ()}
    paths: Json = {}
    components: Json = {}
    for api in APIS:
        operations = [operation for operation in api.operations if (operation.method, operation.path) in served]
        bodies = Schemas(api.name, [operation.body for operation in operations], "validation")
        kinds = [kind for operation in operations for kind in (operation.reply, operation.part)]
        replies = Schemas(f"{api.name}Reply", [*kinds, api.error, api.late_error], "serialization")
        components |= bodies.definitions | replies.definitions
        for operation in operations:
            paths.setdefault(operation.path, {})[operation.method.lower()] = {
                "tags": [api.name],
                **_asking(operation, bodies),
                "responses": _responses(operation, api, replies),
            }
    keys: list[Json] = [{name: []} for name in _SCHEMES]
    return {
        "openapi": "3.1.0",
        "info": {"title": "ollama-native", "version": __version__, "description": _ABOUT},
        "tags": [{"name": api.name} for api in APIS],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": _SCHEMES},
        "security": keys if has_key else [{}, *keys],
    }


def _asking(operation: Operation, bodies: Schemas) -> Json:
    asking: Json = {
        "operationId": "_".join([operation.method.lower(), *(re.findall(r"[a-z0-9]+", operation.path) or ["root"])]),
        "summary": operation.summary,
    }
    if names := re.findall(r"{(\w+)}", operation.path):
        asking["parameters"] = [
            {"name": n, "in": "path", "required": True, "schema": {"type": "string"}} for n in names
        ]
    if operation.body:
        kind = "application/octet-stream" if operation.body is bytes else _JSON
        asking["requestBody"] = {"required": True, "content": {kind: {"schema": bodies.of(operation.body)}}}
    if is_open(operation.method, operation.path):
        asking["security"] = []
    return asking


def _responses(operation: Operation, api: Api, replies: Schemas) -> Json:
    content: Json = {}
    if operation.reply:
        content["text/plain" if operation.reply is str else _JSON] = {"schema": replies.of(operation.reply)}
    if operation.part:
        parts = [replies.of(operation.part), replies.of(api.late_error or api.error)]
        content[api.dialect.stream_type.decode()] = {"schema": {"anyOf": parts}}
    success = {"description": "Success", **({"content": content} if content else {})}
    failure = {"description": "A refusal or a failure", "content": {_JSON: {"schema": replies.of(api.error)}}}
    return {**{str(status): success for status in operation.statuses}, "default": failure}
