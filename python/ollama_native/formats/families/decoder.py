"""What Llama and its descendants share: RMS norms, rotary attention with grouped keys, a gated feed-forward."""

import re
from collections.abc import Iterator
from typing import ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.family import Family, Weight
from ollama_native.formats.families.rope import Rope
from ollama_native.formats.gguf_writer import Value


class Decoder(Family):
    ignored = r".*\.rotary_emb\.inv_freq"
    # Dynamic scaling changes nothing within the trained context.
    rope_kinds: ClassVar[tuple[str, ...]] = ("default", "dynamic", "linear", "yarn")
    default_head_width: ClassVar[int | None] = None
    second_norm: ClassVar[str] = "ffn_norm"
    """llama.cpp's name for the norm before the feed-forward."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.require("hidden_act", "silu", "swish")
        self.kv_heads = self.count("num_key_value_heads", self.heads)
        self.head_width = self.count("head_dim", self.default_head_width or self.width // self.heads)
        self.rope = Rope(self)
        if self.rope.kind not in self.rope_kinds:
            raise checkpoint.error(f'rope scaling of type "{self.rope.kind}" is not supported')

    def source_name(self, stored_name: str) -> str:
        return re.sub(r"^((language_)?model\.)+", "", stored_name)

    def hyperparameters(self) -> dict[str, Value]:
        return {
            **super().hyperparameters(),
            "vocab_size": self.vocab_size,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_width,
            "attention.value_length": self.head_width,
            "attention.layer_norm_rms_epsilon": float(self.setting("rms_norm_eps", 1e-6)),
            "rope.dimension_count": self.head_width,
            **self.rope.hyperparameters(),
            **({} if self.setting("is_causal", True) else {"attention.causal": False}),
        }

    def weights(self) -> Iterator[Weight]:
        table = (self.vocab_size, self.width)
        yield Weight("token_embd.weight", "embed_tokens.weight", table)
        for layer in range(self.layers):
            yield from self.block(f"blk.{layer}", f"layers.{layer}")
        yield Weight("output_norm.weight", "norm.weight", (self.width,))
        # Without this tensor llama.cpp uses the embedding table, which is right only for tied models.
        unneeded = bool(self.setting("tie_word_embeddings")) or self.pooling is not None
        yield Weight("output.weight", "lm_head.weight", table, optional=unneeded)

    def block(self, target: str, source: str) -> Iterator[Weight]:
        yield from self.norms(target, source)
        yield from self.attention(target, source)
        yield from self.feed_forward(target, source)

    def norms(self, target: str, source: str) -> Iterator[Weight]:
        yield Weight(f"{target}.attn_norm.weight", f"{source}.input_layernorm.weight", (self.width,))
        yield Weight(f"{target}.{self.second_norm}.weight", f"{source}.post_attention_layernorm.weight", (self.width,))

    def attention(self, target: str, source: str) -> Iterator[Weight]:
        queries, keys = self.heads * self.head_width, self.kv_heads * self.head_width
        return self.projections(
            target,
            source,
            ("attn_q", "self_attn.q_proj", (queries, self.width)),
            ("attn_k", "self_attn.k_proj", (keys, self.width)),
            ("attn_v", "self_attn.v_proj", (keys, self.width)),
            ("attn_output", "self_attn.o_proj", (self.width, queries)),
        )

    def feed_forward(self, target: str, source: str) -> Iterator[Weight]:
        return self.projections(
            target,
            source,
            ("ffn_gate", "mlp.gate_proj", (self.hidden_width, self.width)),
            ("ffn_up", "mlp.up_proj", (self.hidden_width, self.width)),
            ("ffn_down", "mlp.down_proj", (self.width, self.hidden_width)),
        )

    def projections(self, target: str, source: str, *matrices: tuple[str, str, tuple[int, int]]) -> Iterator[Weight]:
        for ours, theirs, shape in matrices:
            yield Weight(f"{target}.{ours}.weight", f"{source}.{theirs}.weight", shape)
            if self.has_bias(ours):
                yield Weight(f"{target}.{ours}.bias", f"{source}.{theirs}.bias", shape[:1])

    def head_norms(self, target: str, source: str) -> Iterator[Weight]:
        for side in "qk":
            name = f"{side}_norm.weight"
            yield Weight(f"{target}.attn_{name}", f"{source}.self_attn.{name}", (self.head_width,))

    @staticmethod
    def layer_of(target: str) -> int:
        return int(target.removeprefix("blk."))

    def has_bias(self, projection: str) -> bool:
        return False
