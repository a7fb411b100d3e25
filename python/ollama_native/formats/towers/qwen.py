"""What Qwen's towers share: an image keeps its shape, and each square of four patches becomes a token."""

from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.family import Family, Rows, Weight
from ollama_native.formats.gguf_values import CLIP_MEAN, CLIP_STD
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.towers.tower import Tower

_BICUBIC = 3
_FRAMES = 2  # A patch spans two frames of a video, and an image stands for both.
MERGED_SIDE = 2


class QwenTower(Tower):
    size_keys = ("depth", "num_heads")
    preprocessor_defaults: ClassVar[Mapping[str, Any]] = {"image_mean": CLIP_MEAN, "image_std": CLIP_STD}

    def __init__(self, checkpoint: Checkpoint, text: Family) -> None:
        super().__init__(checkpoint, text)
        self.merged_width = self.width * MERGED_SIDE**2
        self.require("in_channels", 3)
        self.require("temporal_patch_size", _FRAMES)
        self.require("spatial_merge_size", MERGED_SIDE)
        self.require("out_hidden_size", text.width)
        self.require("rope_parameters", {"rope_type": "axial", "rope_theta": 10_000}, {})
        if self.width // self.heads % 4:
            raise checkpoint.error(f"heads of {self.width // self.heads} values do not divide into pairs for two axes")
        self.require_preprocessing("resample", _BICUBIC)
        self.require_preprocessing("patch_size", self.patch_size)
        self.require_preprocessing("merge_size", MERGED_SIDE)

    def metadata(self) -> dict[str, Value]:
        fewest = self._pixels("min_pixels", "shortest_edge", 56 * 56)
        most = self._pixels("max_pixels", "longest_edge", 28 * 28 * 1280)
        if not 0 < fewest <= most < 2**31:
            raise self.checkpoint.error(f"its image processor asks for {fewest:,} to {most:,} pixels")
        return super().metadata() | {
            "clip.vision.attention.layer_norm_epsilon": 1e-6,
            "clip.vision.spatial_merge_size": MERGED_SIDE,
            "clip.vision.image_min_pixels": fewest,
            "clip.vision.image_max_pixels": most,
        }

    def weights(self) -> Iterator[Weight]:
        patch = (self.patch_size, self.patch_size)
        kernels = Rows("visual.patch_embed.proj.weight", (self.width, 3, _FRAMES, *patch))
        for frame, target in enumerate(("v.patch_embd.weight", "v.patch_embd.weight.1")):
            yield Weight(
                target, kernels, (self.width, 3, *patch), keep_f32=True, transform=itemgetter(np.s_[:, :, frame])
            )

    def _pixels(self, key: str, edge: str, default: int) -> int:
        """The older key wins, as in transformers. Despite their names, the edges in `size` are areas too."""
        size = self.preprocessing("size", {})
        return int(self.preprocessing(key, size.get(edge, size.get(key, default))))
