"""EmbeddingGemma: Gemma 3 with attention in both directions, and two dense layers after pooling."""

from collections.abc import Iterator

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.family import Weight
from ollama_native.formats.families.gemma3 import Gemma3
from ollama_native.formats.gguf_values import MEAN
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.pooling import read_dense


class EmbeddingGemma(Gemma3):
    name = "gemma-embedding"
    has_dense_layers = True
    embedding_type = "BF16"  # Its activations can overflow F16.

    @classmethod
    def covers(cls, checkpoint: Checkpoint, architecture: str) -> bool:
        both_ways = checkpoint.text_config.get("use_bidirectional_attention")
        return Gemma3.covers(checkpoint, architecture) and bool(both_ways)

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.pooling = self.pooling or MEAN
        self._dense = read_dense(checkpoint)
        shapes = [layer.shape for layer in self._dense]
        if shapes and shapes != [(shapes[0][0], self.width), (self.width, shapes[0][0])]:
            raise checkpoint.error(f"its Dense modules must be two, which lead from and back to {self.width} values")

    def hyperparameters(self) -> dict[str, Value]:
        values = super().hyperparameters() | {"attention.causal": False}
        for number, layer in enumerate(self._dense, 2):
            values[f"dense_{number}_feat_out"], values[f"dense_{number}_feat_in"] = layer.shape
        return values

    def weights(self) -> Iterator[Weight]:
        yield from super().weights()
        for number, layer in enumerate(self._dense, 2):
            yield Weight(f"dense_{number}.weight", f"{layer.folder}/linear.weight", layer.shape)
