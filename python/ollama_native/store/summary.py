"""The header of a GGUF blob as JSON. Walking past a vocabulary is slow, so the rest is remembered on disk."""

from __future__ import annotations

import base64
import math
import struct
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ollama_native.formats.gguf_file import ARRAY, ARRAY_START, SCALARS, Metadata, read_header
from ollama_native.store import derived
from ollama_native.store.manifest import Layer

if TYPE_CHECKING:
    from ollama_native.store.store import Store

_FLOAT32 = struct.Struct("<f")


@dataclass(frozen=True)
class Summary:
    metadata: dict[str, Any]
    tensors: list[dict[str, Any]]
    file_type: str

    @classmethod
    def of(cls, store: Store, layer: Layer, *, arrays: bool = False) -> Summary:
        """Without `arrays`, each array that has items is `None`. Raises as `read_header` does."""
        if arrays:
            return cls(**_read(store.blob_path(layer), arrays=True))
        return cls(**derived.remembered(store, layer, "header", _read, store.blob_path(layer)))

    def own(self, key: str) -> Any:
        """The value of a key that starts with the architecture, or `None`."""
        return self.metadata.get(f"{self.metadata.get('general.architecture')}.{key}")

    @property
    def jinja(self) -> str:
        return str(self.metadata.get("tokenizer.chat_template") or "")


def _read(path: Path, arrays: bool = False) -> dict[str, Any]:
    header = read_header(path)
    return {
        "metadata": {key: _value(header.metadata, key, arrays) for key in header.metadata},
        "tensors": [{"name": t.name, "type": t.type.name, "shape": list(t.shape)} for t in header.tensors],
        "file_type": header.file_type,
    }


def _value(metadata: Metadata, key: str, arrays: bool) -> Any:
    encoded = metadata.encoded[key]
    kind = int.from_bytes(encoded[:4], "little")
    if kind != ARRAY:
        return _plain(metadata[key], SCALARS.get(kind))
    _, kind, count = ARRAY_START.unpack_from(encoded)
    if count and not arrays:
        return None
    code = SCALARS.get(kind)
    if code == "B":  # As Go writes bytes.
        return base64.b64encode(encoded[ARRAY_START.size :]).decode()
    return [_plain(item, code) for item in metadata[key]]


def _plain(value: Any, code: str | None) -> Any:
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):  # JSON has no such numbers.
        return None
    number = _shortest(value) if code == "f" else value
    return int(number) if number.is_integer() and abs(number) < 1e21 else number


@lru_cache(maxsize=64)
def _shortest(value: float) -> float:
    """The decimal that a 32-bit float stands for: 1e-05 rather than 9.999999747378752e-06."""
    bits = _FLOAT32.pack(value)
    for digits in 6, 7, 8:
        number = float(f"{value:.{digits}g}")
        if abs(number) < 3.4e38 and _FLOAT32.pack(number) == bits:
            return number
    return float(f"{value:.9g}")
