"""Qwen3-VL and Qwen3.5: learned positions, stretched to the image. Qwen3-VL also makes tokens of some inner layers."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.family import Family, Weight
from ollama_native.formats.families.qwen3_5 import Qwen35, Qwen35Moe
from ollama_native.formats.families.qwen3_vl import Qwen3Vl, Qwen3VlMoe, deepstack_layers
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.towers.qwen import QwenTower


class Qwen3VlTower(QwenTower):
    name = "qwen3vl_merger"
    architectures = tuple(name for text in (Qwen3Vl, Qwen3VlMoe, Qwen35, Qwen35Moe) for name in text.architectures)
    defaults: ClassVar[Mapping[str, Any]] = {
        "depth": 27,
        "num_heads": 16,
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "patch_size": 16,
    }

    def __init__(self, checkpoint: Checkpoint, text: Family) -> None:
        super().__init__(checkpoint, text)
        self.require("hidden_act", "gelu_pytorch_tanh")
        self._positions = self.count("num_position_embeddings", 2304)
        if math.isqrt(self._positions) ** 2 != self._positions:
            raise checkpoint.error(f"num_position_embeddings {self._positions} in config.json must be a square")
        stated = deepstack_layers(checkpoint) if isinstance(text, Qwen3Vl) else []
        # transformers gives the mergers to the layers in the order of the list, and llama.cpp emits them as it goes.
        self._deepstack = [layer for layer in range(self.layers) if layer in stated]
        if self._deepstack != stated:
            raise checkpoint.error(f"deepstack_visual_indexes {stated!r:.40} in config.json must be layers, in order")

    def metadata(self) -> dict[str, Value]:
        side = math.isqrt(self._positions) * self.patch_size
        return super().metadata() | {"clip.use_gelu": True, "clip.vision.image_size": side}

    def weights(self) -> Iterator[Weight]:
        yield from super().weights()
        width, merged = self.width, self.merged_width
        yield Weight("v.patch_embd.bias", "visual.patch_embed.proj.bias", (width,))
        yield Weight("v.position_embd.weight", "visual.pos_embed.weight", (self._positions, width), keep_f32=True)
        for layer in range(self.layers):
            for ours, theirs, shape in (
                ("ln1", "norm1", (width,)),
                ("attn_qkv", "attn.qkv", (3 * width, width)),
                ("attn_out", "attn.proj", (width, width)),
                ("ln2", "norm2", (width,)),
                ("ffn_up", "mlp.linear_fc1", (self.hidden_width, width)),
                ("ffn_down", "mlp.linear_fc2", (width, self.hidden_width)),
            ):
                yield from self.biased(f"v.blk.{layer}.{ours}", f"visual.blocks.{layer}.{theirs}", *shape)
        for index, layer in enumerate(self._deepstack):
            targets = (f"v.deepstack.{layer}.{name}" for name in ("norm", "fc1", "fc2"))
            yield from self._merger(f"visual.deepstack_merger_list.{index}", merged, *targets)
        yield from self._merger("visual.merger", width, "v.post_ln", "mm.0", "mm.2")

    def _merger(self, source: str, norm_width: int, *targets: str) -> Iterator[Weight]:
        norm, first, second = targets
        yield from self.biased(norm, f"{source}.norm", norm_width)
        yield from self.biased(first, f"{source}.linear_fc1", self.merged_width, self.merged_width)
        yield from self.biased(second, f"{source}.linear_fc2", self.text.width, self.merged_width)
