"""What a family of models tells the converter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.pooling import read_pooling

Floats: TypeAlias = NDArray[np.float32]


@dataclass(frozen=True)
class Weight:
    """One tensor of the GGUF file, and where it comes from."""

    target: str
    source: str | Floats
    """Its name in the checkpoint, or its values if the family computes them."""
    shape: tuple[int, ...]
    """In PyTorch's order, as the configuration implies it."""
    optional: bool = False
    keep_f32: bool = False
    transform: Callable[[Floats], Floats] | None = None
    row_group: int = 1
    """`transform` is given whole groups of this many rows."""
    transposed: bool = False
    """The checkpoint holds it column by column."""


class Family(ABC):
    name: ClassVar[str]
    """llama.cpp's name for the architecture."""
    architectures: ClassVar[tuple[str, ...]]
    """transformers' names for it."""
    ignored: ClassVar[str]
    """A pattern for the checkpoint's tensors that inference does not need."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.pooling = read_pooling(checkpoint)
        self.layers = self.count("num_hidden_layers")
        self.width = self.count("hidden_size")
        self.hidden_width = self.count("intermediate_size")
        self.heads = self.count("num_attention_heads")
        self.vocab_size = self.count("vocab_size")
        self.positions = self.count("max_position_embeddings")

    def hyperparameters(self) -> dict[str, Value]:
        """The metadata that goes under the architecture's name."""
        pooling = {} if self.pooling is None else {"pooling_type": self.pooling}
        return {
            "block_count": self.layers,
            "context_length": self.positions,
            "embedding_length": self.width,
            "feed_forward_length": self.hidden_width,
            "attention.head_count": self.heads,
            **pooling,
        }

    @abstractmethod
    def weights(self) -> Iterator[Weight]: ...

    @abstractmethod
    def source_name(self, stored_name: str) -> str:
        """The one spelling that `weights` and `ignored` use, of the several that checkpoints have."""

    def setting(self, key: str, default: Any = None) -> Any:
        value = self.checkpoint.config.get(key)
        return default if value is None else value

    def count(self, key: str, default: int | None = None) -> int:
        value = self.setting(key, default)
        if not isinstance(value, int) or not 0 < value < 2**31:
            raise self.checkpoint.error(f"{key} in config.json must be a positive integer, not {value!r:.40}")
        return value

    def require(self, key: str, *supported: Any) -> None:
        """Refuse a setting that llama.cpp would ignore, as the answers would be wrong without any error."""
        if (value := self.setting(key, supported[0])) not in supported:
            raise self.checkpoint.error(f"{key} {value!r:.40} in config.json is not supported")
