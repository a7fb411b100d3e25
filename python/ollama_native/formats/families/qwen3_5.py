"""Qwen3.5, dense or with experts: Qwen3-Next with separate projections, and positions on three axes."""

from collections.abc import Iterator
from typing import ClassVar

from ollama_native.formats.families.delta_hybrid import DeltaHybrid
from ollama_native.formats.families.family import Weight
from ollama_native.formats.gguf_writer import Value


class Qwen35(DeltaHybrid):
    name = "qwen35"
    architectures: ClassVar[tuple[str, ...]] = ("Qwen3_5ForConditionalGeneration", "Qwen3_5ForCausalLM")

    def hyperparameters(self) -> dict[str, Value]:
        return super().hyperparameters() | self.rope.axes(self.rotated_width, [11, 11, 10])

    def value_order(self) -> list[int]:
        """llama.cpp cycles through the key heads here, where the checkpoint keeps each one's value heads together."""
        group = self.value_heads // self.key_heads
        return [head for member in range(group) for head in range(member, self.value_heads, group)]

    def delta_inputs(self, target: str, source: str) -> Iterator[Weight]:
        for ours, theirs, rows, head_rows in (
            ("attn_qkv", "qkv", self.channels, self.state_width),
            ("attn_gate", "z", self.inner_width, self.state_width),
            ("ssm_beta", "b", self.value_heads, 1),
            ("ssm_alpha", "a", self.value_heads, 1),
        ):
            stored = self.by_value_head(f"{source}.in_proj_{theirs}.weight", (rows, self.width), head_rows)
            yield Weight(f"{target}.{ours}.weight", stored, stored.shape)


class Qwen35Moe(Qwen35):
    name = "qwen35moe"
    architectures = ("Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeForCausalLM")
    has_experts = True
