"""Dense Qwen3, which trades Qwen2's biases for a norm on each query and key head."""

from collections.abc import Iterator
from typing import ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.family import Weight
from ollama_native.formats.families.qwen2 import Qwen2


class Qwen3(Qwen2):
    name = "qwen3"
    architectures: ClassVar[tuple[str, ...]] = ("Qwen3ForCausalLM", "Qwen3Model")
    default_head_width: ClassVar[int | None] = 128

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.require("attention_bias", False)

    def block(self, target: str, source: str) -> Iterator[Weight]:
        yield from super().block(target, source)
        yield from self.head_norms(target, source)

    def has_bias(self, projection: str) -> bool:
        return False
