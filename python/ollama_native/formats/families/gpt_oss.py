"""gpt-oss: attention sinks, a window in every other layer, and experts with biases, usually in MXFP4."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.decoder import Decoder
from ollama_native.formats.families.experts import Experts
from ollama_native.formats.families.family import Floats, Packed, Rows, Weight
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.mxfp4 import BLOCK_VALUES


class GptOss(Decoder):
    name = "gpt-oss"
    architectures = ("GptOssForCausalLM",)
    second_norm = "post_attention_norm"
    quantizations = ("mxfp4",)
    defaults: ClassVar[Mapping[str, Any]] = {
        "head_dim": 64,
        "rms_norm_eps": 1e-5,
        "rope_theta": 150000,
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": 32,
            "original_max_position_embeddings": 4096,
            "truncate": False,
        },
    }

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.require("attention_bias", True)
        self.require("swiglu_alpha", 1.702)
        self.require("swiglu_limit", 7)
        self.require("tie_word_embeddings", False)
        self.require("layer_types", [("sliding_attention", "full_attention")[n % 2] for n in range(self.layers)])
        self.experts = Experts(self, self.count("num_local_experts"), self.hidden_width)
        if self.quantization and (self.width % BLOCK_VALUES or self.hidden_width % BLOCK_VALUES):
            raise checkpoint.error(f"MXFP4 needs widths in config.json that are multiples of {BLOCK_VALUES}")
        # Only this family can leave the bounds of YaRN's blend unrounded, by a patch, so `Rope` would refuse it.
        self._truncates = bool(self.rope.settings.get("truncate", True))
        self.rope.settings = {**self.rope.settings, "truncate": True}

    def hyperparameters(self) -> dict[str, Value]:
        return {
            **super().hyperparameters(),
            **self.experts.hyperparameters(),
            "attention.sliding_window": self.count("sliding_window", 128),
            "rope.scaling.yarn_truncate": self._truncates,
        }

    def has_bias(self, projection: str) -> bool:
        return True

    def attention(self, target: str, source: str) -> Iterator[Weight]:
        yield from super().attention(target, source)
        yield Weight(f"{target}.attn_sinks.weight", f"{source}.self_attn.sinks", (self.heads,))

    def feed_forward(self, target: str, source: str) -> Iterator[Weight]:
        count, router = self.experts.count, f"{source}.mlp.router"
        yield Weight(f"{target}.ffn_gate_inp.weight", f"{router}.weight", (count, self.width), keep_f32=True)
        yield Weight(f"{target}.ffn_gate_inp.bias", f"{router}.bias", (count,))
        # The outputs of gate and up alternate in one tensor.
        for ours, theirs, part, parts, (rows, columns) in (
            ("gate", "gate_up_proj", 0, 2, (self.hidden_width, self.width)),
            ("up", "gate_up_proj", 1, 2, (self.hidden_width, self.width)),
            ("down", "down_proj", 0, 1, (self.width, self.hidden_width)),
        ):
            name, stored, shape = f"{target}.ffn_{ours}_exps", f"{source}.mlp.experts.{theirs}", (count, rows, columns)
            outputs = partial(_outputs, wanted=slice(part, None, parts))
            if self.quantization:
                yield Weight(f"{name}.weight", Packed(stored, part, parts), shape)
            else:
                yield Weight(f"{name}.weight", Rows(stored, (count, columns, parts * rows)), shape, transform=outputs)
            biases = Rows(f"{stored}_bias", (count, parts * rows))
            yield Weight(f"{name}.bias", biases, shape[:2], keep_f32=True, transform=outputs)


def _outputs(experts: Floats, wanted: slice) -> Floats:
    """Each expert's `wanted` outputs, which the checkpoint has on its last axis and llama.cpp on its first."""
    return experts[..., wanted].swapaxes(1, -1)
