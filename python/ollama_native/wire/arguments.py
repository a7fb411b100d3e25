"""Python arguments as the JSON that the `ollama` package would send for them."""

import os
import re
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from pydantic import BaseModel

from ollama_native.request import check_format
from ollama_native.wire.function_tools import as_tool
from ollama_native.wire.images import ImageSource, as_base64


def as_body(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that shares nothing with the caller. It reads no file, and so leaves images to `encode_images`."""
    body = {name.rstrip("_"): _plain(value) for name, value in arguments.items() if value is not None}
    if isinstance(body.get("tools"), list):
        body["tools"] = [as_tool(tool) if callable(tool) else _with_types(tool) for tool in body["tools"]]
    if isinstance(pattern := body.get("format"), re.Pattern):
        check_format(pattern)
        body["format"] = {"type": "regex", "pattern": pattern.pattern}
    if isinstance(body.get("model"), os.PathLike):
        body["model"] = os.fspath(body["model"])
    return body


def image_lists(body: Mapping[str, Any]) -> list[list[Any]]:
    messages = body.get("messages")
    holders = [body, *(messages if isinstance(messages, list) else [])]
    lists = (holder.get("images") for holder in holders if isinstance(holder, dict))
    return [images for images in lists if images and isinstance(images, list)]


def encode_images(body: Mapping[str, Any]) -> None:
    """In place. What is no image at all stays, for the route to refuse by the name of its field."""
    for images in image_lists(body):
        sources = (image.get("value") if isinstance(image, dict) else image for image in images)
        images[:] = [as_base64(source) if isinstance(source, ImageSource) else source for source in sources]


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, str | bytes | bytearray | memoryview):
        return value
    if isinstance(value, BaseModel):
        # Not `model_dump`, which would read an image's file.
        aliases = {name: field.alias for name, field in type(value).model_fields.items()}
        # A schema's own keywords may be null, as `const` and `default` often are.
        given = ((name, item) for name, item in value if item is not None or name not in aliases)
        return {aliases.get(name) or name: _plain(item) for name, item in given}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if callable(value):
        return value
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, Iterable) else value


def _with_types(tool: Any) -> Any:
    """The `ollama` package fills these in, and templates print them."""
    if not isinstance(tool, dict):
        return tool
    function = tool.get("function")
    if isinstance(function, dict) and isinstance(function.get("parameters"), dict):
        function["parameters"] = _typed(function["parameters"], "object")
    return _typed(tool, "function")


def _typed(fields: dict[str, Any], kind: str) -> dict[str, Any]:
    return fields if "type" in fields else {"type": kind, **fields}
