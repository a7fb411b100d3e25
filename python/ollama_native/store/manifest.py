"""The JSON that lists a model's blobs."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_IMAGE = "application/vnd.ollama.image."
MODEL = _IMAGE + "model"
PROJECTOR = _IMAGE + "projector"
ADAPTER = _IMAGE + "adapter"
DRAFT = _IMAGE + "draft"
TENSOR = _IMAGE + "tensor"
JSON = _IMAGE + "json"
TEMPLATE = _IMAGE + "template"
OLD_TEMPLATE = _IMAGE + "prompt"
SYSTEM = _IMAGE + "system"
PARAMS = _IMAGE + "params"
MESSAGES = _IMAGE + "messages"
LICENSE = _IMAGE + "license"
CONFIG = "application/vnd.docker.container.image.v1+json"
MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"

DIGEST = re.compile(r"sha256[:-][0-9a-fA-F]{64}")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Layer:
    media_type: str
    digest: str
    size: int
    parent: str = ""
    """The model that it was inherited from."""
    name: str = ""
    """The tensor or file that it holds, in a safetensors model."""

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> "Layer":
        # The digest becomes a file name.
        if not DIGEST.fullmatch(entry["digest"]):
            raise ValueError("invalid digest")
        parent, name = str(entry.get("from") or ""), str(entry.get("name") or "")
        return cls(str(entry["mediaType"]), entry["digest"], int(entry["size"]), parent, name)

    @classmethod
    def of_blob(cls, path: Path) -> "Layer":
        """As a file in `blobs` is named and sized. Raises `OSError` if it is not there."""
        return cls("", path.name.replace("-", ":"), path.stat().st_size)

    @property
    def sha256(self) -> str:
        """The hexadecimal digits of the digest, however it was spelt."""
        return self.digest[len("sha256:") :].lower()

    @property
    def file_name(self) -> str:
        return self.digest.replace(":", "-")

    def to_json(self) -> dict[str, Any]:
        entry = {"mediaType": self.media_type, "digest": self.digest, "size": self.size}
        return entry | {key: value for key, value in (("from", self.parent), ("name", self.name)) if value}


@dataclass(frozen=True)
class Manifest:
    config: Layer
    layers: tuple[Layer, ...]

    @classmethod
    def decode(cls, data: bytes) -> "Manifest":
        """Raises `ValueError` if `data` is not a manifest."""
        try:
            manifest = parse_json(data)
            return cls(Layer.from_json(manifest["config"]), tuple(map(Layer.from_json, manifest["layers"] or ())))
        except (KeyError, TypeError, OverflowError) as error:
            raise ValueError("not a manifest") from error

    def encode(self) -> bytes:
        layers = [layer.to_json() for layer in self.layers]
        return compact({"schemaVersion": 2, "mediaType": MANIFEST, "config": self.config.to_json(), "layers": layers})

    @property
    def blobs(self) -> tuple[Layer, ...]:
        """The layers and the config."""
        return *self.layers, self.config

    def of_type(self, *media_types: str) -> list[Layer]:
        return [layer for layer in self.layers if layer.media_type in media_types]


def parse_json(data: bytes | str) -> Any:
    """As Go reads it: half a surrogate pair, which no reply could hold, becomes U+FFFD. Raises `ValueError`."""
    try:
        value = json.loads(data)
        text, replaced = _SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
        return json.loads(text) if replaced else value
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None


def compact(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
