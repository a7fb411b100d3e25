"""What Qwen3-Next and Qwen3.5 share: most layers are recurrent gated delta nets, and the others gated attention."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.decoder import Decoder
from ollama_native.formats.families.experts import Experts
from ollama_native.formats.families.family import Floats, Rows, Weight
from ollama_native.formats.gguf_writer import Value

_RECURRENT, _ATTENTION = "linear_attention", "full_attention"


class DeltaHybrid(Decoder):
    ignored = r"mtp\..*"  # The layer that predicts further tokens.
    second_norm = "post_attention_norm"
    defaults: ClassVar[Mapping[str, Any]] = {"head_dim": 256, "partial_rotary_factor": 0.25}
    has_experts: ClassVar[bool] = False

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.require("attention_bias", False)
        self.require("mlp_only_layers", [])
        self.require("norm_topk_prob", True)
        self.experts = Experts(self, self.count("num_experts")) if self.has_experts else None
        share = self.rope.settings.get("partial_rotary_factor") or self.setting("partial_rotary_factor")
        self.rotated_width = int(self.head_width * float(share))
        if self.rotated_width not in range(2, self.head_width + 1, 2):
            raise checkpoint.error(f"partial_rotary_factor {share!r:.40} in config.json is not supported")
        self.state_width, self._taps = self.count("linear_key_head_dim"), self.count("linear_conv_kernel_dim")
        self.require("linear_value_head_dim", self.state_width)
        self.key_heads, self.value_heads = self.count("linear_num_key_heads"), self.count("linear_num_value_heads")
        if self.value_heads % self.key_heads:
            raise checkpoint.error("linear_num_value_heads in config.json must be a multiple of linear_num_key_heads")
        self.inner_width = self.value_heads * self.state_width
        self.channels = 2 * self.key_heads * self.state_width + self.inner_width
        self._interval = self.count("full_attention_interval", 4)
        usual = [_RECURRENT if (layer + 1) % self._interval else _ATTENTION for layer in range(self.layers)]
        self._kinds = self.setting("layer_types", usual)
        if len(self._kinds) != self.layers or not {*self._kinds} <= {_RECURRENT, _ATTENTION}:
            raise checkpoint.error(f"layer_types in config.json must give {_RECURRENT} or {_ATTENTION} for each layer")

    def setting(self, key: str, default: Any = None) -> Any:
        # With experts, the only plain feed-forward is the shared one.
        shared = self.has_experts and key == "intermediate_size"
        return super().setting("shared_expert_intermediate_size" if shared else key, default)

    def hyperparameters(self) -> dict[str, Value]:
        values: dict[str, Value] = {
            **super().hyperparameters(),
            "rope.dimension_count": self.rotated_width,
            "full_attention_interval": self._interval,
            "attention.recurrent_layers": [int(kind == _RECURRENT) for kind in self._kinds],
            "ssm.conv_kernel": self._taps,
            "ssm.state_size": self.state_width,
            "ssm.group_count": self.key_heads,
            "ssm.time_step_rank": self.value_heads,
            "ssm.inner_size": self.inner_width,
        }
        if self.experts:
            values |= {**self.experts.hyperparameters(), "expert_shared_feed_forward_length": self.hidden_width}
        return values

    def weights(self) -> Iterator[Weight]:
        for weight in super().weights():
            # All norms but the delta net's are stored less one.
            centred = weight.target.endswith("_norm.weight") and not weight.target.endswith(".ssm_norm.weight")
            yield replace(weight, transform=lambda scales: scales + 1) if centred else weight

    def attention(self, target: str, source: str) -> Iterator[Weight]:
        if self._kinds[self.layer_of(target)] == _RECURRENT:
            yield from self._delta_net(target, f"{source}.linear_attn")
            return
        queries, *others = super().attention(target, source)
        yield replace(queries, shape=(2 * queries.shape[0], self.width))  # Each head is followed by its gate.
        yield from others
        yield from self.head_norms(target, source)

    def feed_forward(self, target: str, source: str) -> Iterator[Weight]:
        if not self.experts:
            yield from super().feed_forward(target, source)
            return
        yield from self.experts.weights(target, f"{source}.mlp")
        yield from self.experts.shared(target, f"{source}.mlp.shared_expert", self.hidden_width)
        gate = Rows(f"{source}.mlp.shared_expert_gate.weight", (1, self.width))
        yield Weight(f"{target}.ffn_gate_inp_shexp.weight", gate, (self.width,))

    @abstractmethod
    def delta_inputs(self, target: str, source: str) -> Iterator[Weight]:
        """The projections into a delta net."""

    def value_order(self) -> list[int]:
        """The checkpoint's value heads, in the order that llama.cpp wants them."""
        return list(range(self.value_heads))

    def by_value_head(self, name: str, shape: tuple[int, ...], head_rows: int) -> Rows:
        """A tensor whose last rows are `head_rows` for each value head."""
        first = shape[0] - self.value_heads * head_rows
        heads = (range(first + head * head_rows, first + (head + 1) * head_rows) for head in self.value_order())
        return Rows(name, shape, [range(first), *heads])

    def _delta_net(self, target: str, source: str) -> Iterator[Weight]:
        yield from self.delta_inputs(target, source)
        taps = self.by_value_head(f"{source}.conv1d.weight", (self.channels, 1, self._taps), self.state_width)
        yield Weight(f"{target}.ssm_conv1d.weight", taps, (self.channels, self._taps), keep_f32=True)
        heads = (self.value_heads,)
        yield Weight(f"{target}.ssm_dt.bias", self.by_value_head(f"{source}.dt_bias", heads, 1), heads)
        decays = self.by_value_head(f"{source}.A_log", heads, 1)
        yield Weight(f"{target}.ssm_a", decays, heads, transform=lambda logarithms: -np.exp(logarithms))
        yield Weight(f"{target}.ssm_norm.weight", f"{source}.norm.weight", (self.state_width,))
        shape = (self.width, self.inner_width)
        yield Weight(f"{target}.ssm_out.weight", f"{source}.out_proj.weight", shape, transform=self._columns_in_order)

    def _columns_in_order(self, rows: Floats) -> Floats:
        return rows.reshape(len(rows), self.value_heads, -1)[:, self.value_order()]
