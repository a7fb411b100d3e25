"""The least that a token asks of the machine, from the sizes of a model's matrices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.race.workloads import Workload
from ollama_native.formats.gguf_file import TensorInfo


@dataclass(frozen=True)
class Costs:
    """Attention and its cache are left out, so shares of a ceiling understate the work on a long prompt."""

    pass_bytes: int = 0
    prompt_weights: int = 0
    """Those that each token of a prompt is multiplied with."""
    reply_weights: int = 0

    @classmethod
    def of(cls, tensors: Sequence[TensorInfo]) -> "Costs":
        """All zero for a mixture of experts, where it depends on the routing."""
        matrices = {tensor.name: tensor for tensor in tensors if len(tensor.shape) == 2}
        layers = [tensor for name, tensor in matrices.items() if name.startswith("blk.")]
        head = matrices.get("output.weight") or matrices.get("token_embd.weight")
        if not layers or not head or any("_exps." in tensor.name for tensor in tensors):
            return cls()
        # llama.cpp runs the last feed-forward block, like the head, only for tokens whose logits are wanted.
        last = max(int(tensor.name.split(".")[1]) for tensor in layers)
        for_prompts = [tensor for tensor in layers if not tensor.name.startswith(f"blk.{last}.ffn_")]
        return cls(sum(tensor.size for tensor in [*layers, head]), _weights(for_prompts), _weights([*layers, head]))

    def per_token(self, workload: Workload) -> tuple[float, float]:
        """Bytes and operations, or zeros for a row that is not plain prefill or decoding."""
        if not workload.tokens_per_pass:
            return 0.0, 0.0
        weights = self.prompt_weights if workload.new_tokens == 1 else self.reply_weights
        return self.pass_bytes / workload.tokens_per_pass, 2.0 * weights


def _weights(tensors: Sequence[TensorInfo]) -> int:
    return sum(math.prod(tensor.shape) for tensor in tensors)
