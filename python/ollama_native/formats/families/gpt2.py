"""GPT-2: learned positions, layer norms, and one matrix for queries, keys and values."""

from collections.abc import Iterator
from typing import Any, ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.family import Family, Weight
from ollama_native.formats.gguf_writer import Value

_OWN_KEYS = {
    "num_hidden_layers": "n_layer",
    "hidden_size": "n_embd",
    "intermediate_size": "n_inner",
    "num_attention_heads": "n_head",
    "max_position_embeddings": "n_positions",
}


class Gpt2(Family):
    name = "gpt2"
    architectures: ClassVar[tuple[str, ...]] = ("GPT2LMHeadModel",)
    ignored = r"h\.\d+\.attn\.(masked_)?bias"

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.require("activation_function", "gelu_new", "gelu_pytorch_tanh")
        self.require("scale_attn_weights", True)
        self.require("scale_attn_by_inverse_layer_idx", False)

    def setting(self, key: str, default: Any = None) -> Any:
        if key == "intermediate_size":
            default = 4 * self.width
        return super().setting(_OWN_KEYS.get(key, key), default)

    def source_name(self, stored_name: str) -> str:
        return stored_name.removeprefix("transformer.")

    def hyperparameters(self) -> dict[str, Value]:
        epsilon = float(self.setting("layer_norm_epsilon", 1e-5))
        return {**super().hyperparameters(), "attention.layer_norm_epsilon": epsilon}

    def weights(self) -> Iterator[Weight]:
        table = (self.vocab_size, self.width)
        yield Weight("token_embd.weight", "wte.weight", table)
        yield Weight("position_embd.weight", "wpe.weight", (self.positions, self.width), keep_f32=True)
        for layer in range(self.layers):
            for ours, theirs, shape in (
                ("attn_norm", "ln_1", (self.width,)),
                ("attn_qkv", "attn.c_attn", (3 * self.width, self.width)),
                ("attn_output", "attn.c_proj", (self.width, self.width)),
                ("ffn_norm", "ln_2", (self.width,)),
                ("ffn_up", "mlp.c_fc", (self.hidden_width, self.width)),
                ("ffn_down", "mlp.c_proj", (self.width, self.hidden_width)),
            ):
                yield from _with_bias(f"blk.{layer}.{ours}", f"h.{layer}.{theirs}", shape)
        yield from _with_bias("output_norm", "ln_f", (self.width,))
        yield Weight("output.weight", "lm_head.weight", table, optional=self.setting("tie_word_embeddings", True))


def _with_bias(target: str, source: str, shape: tuple[int, ...]) -> Iterator[Weight]:
    yield Weight(f"{target}.weight", f"{source}.weight", shape, transposed=len(shape) > 1)
    yield Weight(f"{target}.bias", f"{source}.bias", shape[:1])
