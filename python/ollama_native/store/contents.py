"""What the layers of one stored model say. Reading raises `ValueError` or `OSError` if a layer is damaged."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ollama_native import options
from ollama_native.formats.gguf_file import read_header
from ollama_native.request import Message, Preset, ToolCall
from ollama_native.store import manifest as media
from ollama_native.store.manifest import Layer, Manifest
from ollama_native.store.stand_in import is_stand_in

if TYPE_CHECKING:
    from ollama_native.store.store import Store


class Contents:
    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.store = store
        self.manifest = manifest

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.store.json_object(self.manifest.config)

    def setting(self, key: str) -> str:
        value = self.config.get(key)
        return value if isinstance(value, str) else ""

    @property
    def details(self) -> dict[str, Any]:
        return {
            "parent_model": "",
            "format": self.setting("model_format"),
            "family": self.setting("model_family"),
            "families": strings(self.config.get("model_families")) or None,
            "parameter_size": self.setting("model_type"),
            "quantization_level": self.setting("file_type"),
        }

    @property
    def remote(self) -> dict[str, str]:
        """Where a cloud model runs. Empty for any other."""
        return {key: self.setting(key) for key in ("remote_model", "remote_host") if self.setting(key)}

    def layers(self, media_type: str) -> list[Layer]:
        """The parts of a split model come in order, which the manifest need not keep."""
        layers = self.manifest.of_type(media_type)
        if len(layers) > 1 and media_type in (media.MODEL, media.DRAFT):
            layers.sort(key=lambda layer: read_header(self.store.blob_path(layer)).part_number)
        return layers

    def paths(self, media_type: str) -> tuple[Path, ...]:
        return tuple(map(self.store.blob_path, self.layers(media_type)))

    def texts(self, *media_types: str) -> list[str]:
        layers = self.manifest.of_type(*media_types)
        return [self.store.blob_path(layer).read_bytes().decode(errors="replace") for layer in layers]

    @property
    def template(self) -> str:
        text = self._last(media.TEMPLATE, media.OLD_TEMPLATE)
        return "" if is_stand_in(text) else text

    @property
    def system(self) -> str:
        return self._last(media.SYSTEM)

    @property
    def parameters(self) -> dict[str, Any]:
        return merged_parameters(self.paths(media.PARAMS))

    @property
    def preset(self) -> Preset:
        return Preset(
            template=self.template,
            system=self.system,
            messages=self.messages,
            options=options.check(options.within_ranges(self.parameters)),
            renderer=self.setting("renderer"),
            parser=self.setting("parser"),
        )

    @property
    def messages(self) -> tuple[Message, ...]:
        entries = _checked(media.parse_json(self._last(media.MESSAGES) or "[]") or [], list, "messages")
        try:
            return tuple(map(_message, entries))
        except (AttributeError, KeyError, TypeError):
            raise ValueError("its messages have the wrong form") from None

    def _last(self, *media_types: str) -> str:
        texts = self.texts(*media_types)
        return texts[-1] if texts else ""


def strings(value: object) -> list[str]:
    """Of a config's list. Anyone may have written it, so anything else counts as absent."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def merged_parameters(blobs: Iterable[Path]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for path in blobs:
        merged |= _checked(media.parse_json(path.read_bytes().decode(errors="replace")) or {}, dict, "parameters")
    return merged


def _message(entry: dict[str, Any]) -> Message:
    def text(key: str) -> str:
        return str(_checked(entry.get(key) or "", str, "messages"))

    return Message(
        role=text("role").lower(),
        content=text("content"),
        thinking=text("thinking"),
        images=tuple(map(base64.b64decode, entry.get("images") or ())),
        tool_calls=tuple(
            ToolCall(call["function"]["name"], call["function"].get("arguments") or {}, call.get("id", ""))
            for call in entry.get("tool_calls") or ()
        ),
        tool_name=text("tool_name"),
        tool_call_id=text("tool_call_id"),
    )


def _checked(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"its {what} have the wrong form")
    return value
