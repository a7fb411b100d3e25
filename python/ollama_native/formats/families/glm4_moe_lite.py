"""GLM-4.7 Flash, which is built as DeepSeek V3 is: keys and values from one low-rank latent, and sigmoid routing."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.decoder import Decoder
from ollama_native.formats.families.experts import Experts
from ollama_native.formats.families.family import Floats, Rows, Weight
from ollama_native.formats.gguf_values import SIGMOID_GATING
from ollama_native.formats.gguf_writer import Value


class Glm4MoeLite(Decoder):
    name = "deepseek2"
    architectures = ("Glm4MoeLiteForCausalLM",)
    ignored = r"mtp\..*"
    rope_kinds = ("default",)
    defaults: ClassVar[Mapping[str, Any]] = {"rms_norm_eps": 1e-5}

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.require("attention_bias", False)
        self.require("rope_interleave", True)
        self.require("partial_rotary_factor", 1)
        self.require("n_group", 1)
        self._query_rank, self._latent = self.count("q_lora_rank"), self.count("kv_lora_rank")
        self._plain, self._rotated = self.count("qk_nope_head_dim"), self.count("qk_rope_head_dim")
        self._value_width = self.count("v_head_dim")
        self.experts = Experts(self, self.count("n_routed_experts"))
        self._shared = self.count("n_shared_experts", 1)
        kinds = self.setting("mlp_layer_types")
        self._dense: int = kinds.count("dense") if kinds else self.setting("first_k_dense_replace", 1)
        self.require("mlp_layer_types", ["dense"] * self._dense + ["sparse"] * (self.layers - self._dense))

    def source_name(self, stored_name: str) -> str:
        """The layer that predicts further tokens is stored as one more after the last."""
        name = super().source_name(stored_name)
        predicts = self.setting("num_nextn_predict_layers") and name.startswith(f"layers.{self.layers}.")
        return f"mtp.{name}" if predicts else name

    def hyperparameters(self) -> dict[str, Value]:
        return {
            **super().hyperparameters(),
            **self.experts.hyperparameters(),
            # The cache holds only the latent, which all heads share.
            "attention.head_count_kv": 1,
            "attention.key_length": self._latent + self._rotated,
            "attention.value_length": self._latent,
            "attention.key_length_mla": self._plain + self._rotated,
            "attention.value_length_mla": self._value_width,
            "attention.q_lora_rank": self._query_rank,
            "attention.kv_lora_rank": self._latent,
            "rope.dimension_count": self._rotated,
            "leading_dense_block_count": self._dense,
            "expert_shared_count": self._shared,
            "expert_gating_func": SIGMOID_GATING,
            "expert_weights_scale": float(self.setting("routed_scaling_factor", 1.8)),
            "expert_weights_norm": bool(self.setting("norm_topk_prob", True)),
        }

    def attention(self, target: str, source: str) -> Iterator[Weight]:
        heads, latent, plain, values = self.heads, self._latent, self._plain, self._value_width
        yield from self.projections(
            target,
            source,
            ("attn_q_a", "self_attn.q_a_proj", (self._query_rank, self.width)),
            ("attn_q_b", "self_attn.q_b_proj", (heads * (plain + self._rotated), self._query_rank)),
            ("attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa", (latent + self._rotated, self.width)),
            ("attn_output", "self_attn.o_proj", (self.width, heads * values)),
        )
        for side, rank in ("q", self._query_rank), ("kv", latent):
            yield Weight(
                f"{target}.attn_{side}_a_norm.weight", f"{source}.self_attn.{side}_a_layernorm.weight", (rank,)
            )
        # Each head has rows for its keys and then for its values. llama.cpp applies the former to queries instead.
        both = Rows(f"{source}.self_attn.kv_b_proj.weight", (heads * (plain + values), latent))
        keys, rest = both.split(heads, plain, values)
        yield Weight(f"{target}.attn_k_b.weight", keys, (heads, latent, plain), transform=_transposed, row_group=plain)
        yield Weight(f"{target}.attn_v_b.weight", rest, (heads, values, latent))

    def feed_forward(self, target: str, source: str) -> Iterator[Weight]:
        if self.layer_of(target) < self._dense:
            yield from super().feed_forward(target, source)
            return
        mlp = f"{source}.mlp"
        yield from self.experts.weights(target, mlp)
        yield from self.experts.shared(target, f"{mlp}.shared_experts", self._shared * self.experts.hidden_width)
        yield Weight(f"{target}.exp_probs_b.bias", f"{mlp}.gate.e_score_correction_bias", (self.experts.count,))


def _transposed(head: Floats) -> Floats:
    return head.T
