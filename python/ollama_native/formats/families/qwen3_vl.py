"""The text model of Qwen3-VL, dense or with experts: Qwen3 with positions on three axes, which take turns."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.qwen3 import Qwen3
from ollama_native.formats.families.qwen3_moe import Qwen3Moe
from ollama_native.formats.gguf_writer import Value


def deepstack_layers(checkpoint: Checkpoint) -> list[int]:
    """The tower's layers whose outputs are added to those of the text model's first layers, one to each."""
    return list((checkpoint.config.get("vision_config") or {}).get("deepstack_visual_indexes", (8, 16, 24)))


class Qwen3Vl(Qwen3):
    name = "qwen3vl"
    architectures: ClassVar[tuple[str, ...]] = ("Qwen3VLForConditionalGeneration", "qwen3_vl")
    defaults: ClassVar[Mapping[str, Any]] = {"rope_theta": 5e5, "norm_topk_prob": True}

    def hyperparameters(self) -> dict[str, Value]:
        axes = self.rope.axes(self.head_width, [24, 20, 20])
        return {**super().hyperparameters(), **axes, "n_deepstack_layers": len(deepstack_layers(self.checkpoint))}


class Qwen3VlMoe(Qwen3Vl, Qwen3Moe):
    name = "qwen3vlmoe"
    architectures = ("Qwen3VLMoeForConditionalGeneration", "qwen3_vl_moe")
