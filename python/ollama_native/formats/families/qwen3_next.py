"""Qwen3-Next: gated delta nets, with gated attention in every few layers, and experts beside a shared one."""

from collections.abc import Iterator

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.delta_hybrid import DeltaHybrid
from ollama_native.formats.families.family import Rows, Weight


class Qwen3Next(DeltaHybrid):
    name = "qwen3next"
    architectures = ("Qwen3NextForCausalLM",)
    has_experts = True

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.require("decoder_sparse_step", 1)

    def delta_inputs(self, target: str, source: str) -> Iterator[Weight]:
        # The checkpoint has the queries, keys, values and gates of one key head together.
        fused = Rows(f"{source}.in_proj_qkvz.weight", (self.channels + self.inner_width, self.width))
        keys, values = self.state_width, self.inner_width // self.key_heads
        *mixed, gates = fused.split(self.key_heads, keys, keys, values, values)
        in_turn = Rows(fused.name, fused.shape, [run for part in mixed for run in part.runs])
        yield Weight(f"{target}.attn_qkv.weight", in_turn, (self.channels, self.width))
        yield Weight(f"{target}.attn_gate.weight", gates, (self.inner_width, self.width))
        yield Weight(f"{target}.ssm_ba.weight", f"{source}.in_proj_ba.weight", (2 * self.value_heads, self.width))
