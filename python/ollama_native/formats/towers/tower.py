"""What a vision tower tells the converter. It becomes a projector: a GGUF file of llama.cpp's `clip` architecture."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.family import Family, Part
from ollama_native.formats.gguf_writer import Value

_MAX_LAYERS = 512
_CHANNELS = 3


class Tower(Part):
    """Its `name` is llama.cpp's type of projector, and its settings are those of `vision_config`."""

    ignored = "(?!)"
    size_keys: ClassVar[tuple[str, str]] = ("num_hidden_layers", "num_attention_heads")
    """What `vision_config` calls the numbers of layers and of heads."""
    borrowed: ClassVar[tuple[str, ...]] = ()
    """Tensors of the text model that it needs too."""
    preprocessor_defaults: ClassVar[Mapping[str, Any]] = {"image_mean": 0.5, "image_std": 0.5}
    """What the image processor assumes where its file is silent or absent."""

    def __init__(self, checkpoint: Checkpoint, text: Family) -> None:
        super().__init__(checkpoint, checkpoint.config["vision_config"] or {})
        self.text = text
        self.layers, self.heads = map(self.count, self.size_keys)
        self.width = self.count("hidden_size")
        self.hidden_width = self.count("intermediate_size")
        self.patch_size = self.count("patch_size")
        if self.layers > _MAX_LAYERS or self.width % self.heads:
            raise checkpoint.error(f"{self.layers:,} layers with {self.heads:,} heads in {self.width:,} cannot be run")
        self.require("num_channels", _CHANNELS)
        for step in "do_resize", "do_rescale", "do_normalize":
            self.require_preprocessing(step, True)
        if not math.isclose(factor := self.preprocessing("rescale_factor", 1 / 255), 1 / 255, rel_tol=1e-6):
            raise checkpoint.error(f"rescale_factor {factor} of its image processor is not supported")

    def metadata(self) -> dict[str, Value]:
        """With whole keys. A subclass adds at least `clip.vision.image_size`, the norms' epsilon and the activation."""
        return {
            "general.architecture": "clip",
            "general.type": "mmproj",
            "clip.has_vision_encoder": True,
            "clip.projector_type": self.name,
            "clip.vision.projection_dim": self.text.width,
            "clip.vision.patch_size": self.patch_size,
            "clip.vision.embedding_length": self.width,
            "clip.vision.feed_forward_length": self.hidden_width,
            "clip.vision.block_count": self.layers,
            "clip.vision.attention.head_count": self.heads,
            "clip.vision.image_mean": self._by_channel("image_mean"),
            "clip.vision.image_std": self._by_channel("image_std"),
        }

    def source_name(self, stored_name: str) -> str:
        return stored_name.removeprefix("model.")

    def preprocessing(self, key: str, default: Any = None) -> Any:
        """A setting of the image processor."""
        values = self.checkpoint.preprocessor.get(key), self.preprocessor_defaults.get(key)
        return next((value for value in values if value is not None), default)

    def require_preprocessing(self, key: str, *supported: Any) -> None:
        if (value := self.preprocessing(key, supported[0])) not in supported:
            raise self.checkpoint.error(f"{key} {value!r:.40} of its image processor is not supported")

    def refuse_square_feed_forward(self) -> None:
        """In its older towers, llama.cpp takes one for that of an old file, whose matrices have each other's names."""
        if self.hidden_width == self.width:
            raise self.checkpoint.error("an intermediate_size that equals hidden_size is not supported")

    def _by_channel(self, key: str) -> list[float]:
        stated = self.preprocessing(key)
        values = [float(value) for value in (stated if isinstance(stated, list | tuple) else [stated] * _CHANNELS)]
        if len(values) != _CHANNELS or not all(map(math.isfinite, values)) or (key == "image_std" and 0 in values):
            raise self.checkpoint.error(f"{key} {stated!r:.40} of its image processor is not supported")
        return values
