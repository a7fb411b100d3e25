"""A feed-forward that is a mixture of experts."""

from collections.abc import Iterator

from ollama_native.formats.families.family import Family, Stack, Weight
from ollama_native.formats.gguf_writer import Value


class Experts:
    def __init__(self, family: Family, count: int, hidden_width: int | None = None) -> None:
        self._width = family.width
        self.count = count
        self.used = family.count("num_experts_per_tok")
        self.hidden_width = hidden_width or family.count("moe_intermediate_size")
        if self.used > count:
            raise family.checkpoint.error(f"num_experts_per_tok in config.json is {self.used}, of {count} experts")

    def hyperparameters(self) -> dict[str, Value]:
        return {
            "expert_count": self.count,
            "expert_used_count": self.used,
            "expert_feed_forward_length": self.hidden_width,
        }

    def weights(self, target: str, source: str) -> Iterator[Weight]:
        """The router and the experts of the block `target`, from the module `source`."""
        # Rounding the router would send tokens to other experts.
        yield Weight(f"{target}.ffn_gate_inp.weight", f"{source}.gate.weight", (self.count, self._width), keep_f32=True)
        inward, experts = (self.hidden_width, self._width), f"{source}.experts"
        telltale = f"{experts}.down_proj", (self.count, *inward)
        if self.hidden_width == self._width:  # A square matrix does not show which way it lies.
            telltale = f"{experts}.gate_up_proj", (self.count, self._width, 2 * self.hidden_width)
        for name, fused, part, parts, shape in (
            ("gate", "gate_up_proj", 0, 2, inward),
            ("up", "gate_up_proj", 1, 2, inward),
            ("down", "down_proj", 0, 1, inward[::-1]),
        ):
            stack = Stack(f"{experts}.{{}}.{name}_proj.weight", f"{experts}.{fused}", part, parts, telltale)
            yield Weight(f"{target}.ffn_{name}_exps.weight", stack, (self.count, *shape))

    def shared(self, target: str, source: str, hidden_width: int) -> Iterator[Weight]:
        """The expert that every token passes through."""
        inward = (hidden_width, self._width)
        for name, shape in ("gate", inward), ("up", inward), ("down", inward[::-1]):
            yield Weight(f"{target}.ffn_{name}_shexp.weight", f"{source}.{name}_proj.weight", shape)
