"""Qwen2.5-VL: RMS norms and a gated feed-forward. In most layers a patch sees only its own window."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.family import Family, Rows, Weight
from ollama_native.formats.families.qwen2_5_vl import Qwen25Vl
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.towers.qwen import MERGED_SIDE, QwenTower

_WINDOW_PIXELS = 112


class Qwen25VlTower(QwenTower):
    name = "qwen2.5vl_merger"
    architectures = Qwen25Vl.architectures
    defaults: ClassVar[Mapping[str, Any]] = {
        "depth": 32,
        "num_heads": 16,
        "hidden_size": 3584,
        "intermediate_size": 3420,
        "patch_size": 14,
    }

    def __init__(self, checkpoint: Checkpoint, text: Family) -> None:
        super().__init__(checkpoint, text)
        self.require("hidden_act", "silu", "swish")
        self.require("window_size", _WINDOW_PIXELS)
        if self.patch_size * MERGED_SIDE > _WINDOW_PIXELS:
            raise checkpoint.error(f"patch_size {self.patch_size} in config.json is too large for a window")
        self.refuse_square_feed_forward()

    def metadata(self) -> dict[str, Value]:
        stated = self.setting("fullatt_block_indexes", (7, 15, 23, 31))
        unwindowed = [layer for layer in range(self.layers) if layer in stated]
        interval = min(unwindowed, default=self.layers) + 1
        if unwindowed != list(range(interval - 1, self.layers, interval)):
            raise self.checkpoint.error(f"fullatt_block_indexes {stated!r:.40} in config.json must be evenly spaced")
        return super().metadata() | {
            "clip.use_silu": True,
            "clip.vision.image_size": 560,  # The loader needs the key, and this tower has no use for it.
            "clip.vision.n_wa_pattern": interval,
        }

    def weights(self) -> Iterator[Weight]:
        yield from super().weights()
        for layer in range(self.layers):
            yield from self._block(f"v.blk.{layer}", f"visual.blocks.{layer}")
        yield Weight("v.post_ln.weight", "visual.merger.ln_q.weight", (self.width,))
        yield from self.biased("mm.0", "visual.merger.mlp.0", self.merged_width, self.merged_width)
        yield from self.biased("mm.2", "visual.merger.mlp.2", self.text.width, self.merged_width)

    def _block(self, target: str, source: str) -> Iterator[Weight]:
        width = self.width
        for number in 1, 2:
            yield Weight(f"{target}.ln{number}.weight", f"{source}.norm{number}.weight", (width,))
        for kind, row in ("weight", (width,)), ("bias", ()):
            parts = Rows(f"{source}.attn.qkv.{kind}", (3 * width, *row)).split(1, width, width, width)
            for role, part in zip("qkv", parts, strict=True):
                yield Weight(f"{target}.attn_{role}.{kind}", part, (width, *row))
        yield from self.biased(f"{target}.attn_out", f"{source}.attn.proj", width, width)
        inward = (self.hidden_width, width)
        for role, shape in ("gate", inward), ("up", inward), ("down", inward[::-1]):
            yield from self.biased(f"{target}.ffn_{role}", f"{source}.mlp.{role}_proj", *shape)
