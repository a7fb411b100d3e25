"""Llama 1 to 3, and the many models that use its layout."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import ClassVar

from ollama_native.formats.families.decoder import Decoder
from ollama_native.formats.families.family import Floats, Weight


class Llama(Decoder):
    name = "llama"
    architectures: ClassVar[tuple[str, ...]] = ("LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel")
    rope_kinds = (*Decoder.rope_kinds, "llama3")

    def weights(self) -> Iterator[Weight]:
        if self.rope.kind == "llama3":
            divisors = self.rope.llama3_divisors(self.head_width)
            yield Weight("rope_freqs.weight", divisors, divisors.shape)
        reorder = partial(pair_up, head_width=self.head_width)
        for weight in super().weights():
            rotated = ".attn_q." in weight.target or ".attn_k." in weight.target
            yield replace(weight, transform=reorder, row_group=self.head_width) if rotated else weight

    def has_bias(self, projection: str) -> bool:
        return bool(self.setting("attention_bias" if projection.startswith("attn") else "mlp_bias"))


def pair_up(rows: Floats, head_width: int) -> Floats:
    """transformers rotates row i of a head with row i + half. For Llama, llama.cpp rotates neighbours."""
    return rows.reshape(len(rows) // head_width, 2, head_width // 2, -1).swapaxes(1, 2).reshape(rows.shape)
