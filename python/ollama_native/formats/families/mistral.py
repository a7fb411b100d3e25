"""Mistral, which has Llama's layout, and Mistral 3, which scales its queries up late in a long text."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.llama import Llama
from ollama_native.formats.gguf_writer import Value


class Mistral(Llama):
    architectures: ClassVar[tuple[str, ...]] = ("MistralForCausalLM", "MistralModel")
    defaults: ClassVar[Mapping[str, Any]] = {"num_key_value_heads": 8, "sliding_window": 4096}

    def hyperparameters(self) -> dict[str, Value]:
        values = super().hyperparameters()
        # llama.cpp has no window for this family. In a context that is no longer, a window changes nothing.
        if self.setting("sliding_window", self.positions) < self.positions:
            values["context_length"] = self.count("sliding_window")
        return values


class Mistral3(Mistral):
    name = "mistral3"
    architectures = ("Mistral3ForConditionalGeneration", "Ministral3ForCausalLM")
    defaults: ClassVar[Mapping[str, Any]] = {"num_key_value_heads": 8}

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.require("model_type", "mistral", "mistral3", "ministral3")

    def hyperparameters(self) -> dict[str, Value]:
        values = super().hyperparameters()
        if scale := self.setting("rope_parameters", {}).get("llama_4_scaling_beta"):
            values["attention.temperature_scale"] = float(scale)
            values["rope.scaling.original_context_length"] = self.rope.original_positions
        return values
