"""The text model of SmolVLM and Idefics3, which is a Llama."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.llama import Llama


class SmolVlm(Llama):
    architectures: ClassVar[tuple[str, ...]] = ("SmolVLMForConditionalGeneration", "Idefics3ForConditionalGeneration")
    # Some published checkpoints state only what differs from these.
    defaults: ClassVar[Mapping[str, Any]] = {
        "vocab_size": 32_000,
        "hidden_size": 4096,
        "intermediate_size": 11_008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "max_position_embeddings": 2048,
    }

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.require("model_type", "llama", "smolvlm", "idefics3")

    def source_name(self, stored_name: str) -> str:
        return super().source_name(stored_name).removeprefix("text_model.")
