"""Python arguments as the JSON that the `ollama` package would send for them. Everything is copied."""

import base64
import inspect
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from ollama_native.errors import InvalidRequestError

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


def as_body(arguments: Mapping[str, Any]) -> dict[str, Any]:
    body: dict[str, Any] = _plain(arguments)
    messages = body.get("messages")
    for holder in [body, *(messages if isinstance(messages, list) else [])]:
        if isinstance(holder, dict) and isinstance(holder.get("images"), list):
            holder["images"] = [_image(image) for image in holder["images"]]
    if isinstance(body.get("tools"), list):
        body["tools"] = [_tool(tool) if callable(tool) else tool for tool in body["tools"]]
    if isinstance(body["model"], os.PathLike):
        body["model"] = os.fspath(body["model"])
    return body


def _plain(value: Any) -> Any:
    if isinstance(value, str | bytes | bytearray | memoryview | type):
        return value
    if isinstance(value, BaseModel):
        return _plain(value.model_dump(exclude_none=True, by_alias=True))
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, Iterable) else value


def _image(image: object) -> object:
    """Bytes or a file as base64. Any other string is taken to be base64 already."""
    if isinstance(image, str) and (os.path.isfile(image) or image.lower().endswith(_IMAGE_SUFFIXES)):
        image = Path(image)
    if isinstance(image, os.PathLike):
        try:
            image = Path(image).read_bytes()
        except OSError as cause:
            raise InvalidRequestError(f"images: cannot read {cause.filename}: {cause.strerror}") from None
    return base64.b64encode(image).decode() if isinstance(image, bytes | bytearray | memoryview) else image


def _tool(function: Any) -> dict[str, Any]:
    parameters = TypeAdapter(function).json_schema()
    description = inspect.getdoc(function) or ""
    return {
        "type": "function",
        "function": {"name": function.__name__, "description": description, "parameters": parameters},
    }
