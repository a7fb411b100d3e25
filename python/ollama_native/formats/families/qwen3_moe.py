"""Qwen3 with a mixture of experts in every layer."""

from collections.abc import Iterator
from typing import ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.experts import Experts
from ollama_native.formats.families.family import Weight
from ollama_native.formats.families.qwen3 import Qwen3
from ollama_native.formats.gguf_writer import Value


class Qwen3Moe(Qwen3):
    name = "qwen3moe"
    architectures: ClassVar[tuple[str, ...]] = ("Qwen3MoeForCausalLM",)
    default_head_width = None

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.require("use_sliding_window", False)
        self.require("decoder_sparse_step", 1)
        self.require("mlp_only_layers", [])
        if not self.setting("norm_topk_prob"):
            raise checkpoint.error("norm_topk_prob in config.json must be true, as llama.cpp always normalises")
        self.experts = Experts(self, self.count("num_experts", self.setting("num_local_experts")))

    def hyperparameters(self) -> dict[str, Value]:
        return super().hyperparameters() | self.experts.hyperparameters()

    def feed_forward(self, target: str, source: str) -> Iterator[Weight]:
        return self.experts.weights(target, f"{source}.mlp")
