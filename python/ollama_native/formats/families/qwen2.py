"""Qwen2 and Qwen2.5."""

from typing import ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.decoder import Decoder


class Qwen2(Decoder):
    name = "qwen2"
    architectures: ClassVar[tuple[str, ...]] = ("Qwen2ForCausalLM", "Qwen2Model")

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        # Only layers from `max_window_layers` on would slide, and llama.cpp has no window for this family.
        slides = self.setting("max_window_layers", 28) < self.layers
        if slides and self.setting("sliding_window", self.positions) < self.positions:
            self.require("use_sliding_window", False)

    def has_bias(self, projection: str) -> bool:
        return projection in ("attn_q", "attn_k", "attn_v")
