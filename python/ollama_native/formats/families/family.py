"""What a family of models tells the converter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.gguf_values import MOST_LAYERS
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.pooling import read_pooling

Floats: TypeAlias = NDArray[np.float32]


@dataclass(frozen=True)
class Stack:
    """The matrices of a layer's experts, in either of the layouts that transformers saves."""

    each: str
    """The name of one expert's matrix, with `{}` for its number."""
    fused: str
    """The name of one tensor for all experts, in which each has `parts` matrices, one after the other."""
    part: int
    parts: int
    telltale: tuple[str, tuple[int, ...]]
    """If this tensor has this shape, `fused` is held column by column, as in the published Qwen3-VL."""


@dataclass(frozen=True)
class Rows:
    """Some or all rows of a stored tensor whose shape or order is not the weight's."""

    name: str
    shape: tuple[int, ...]
    runs: Sequence[range] = ()
    """Along the first axis, in the order wanted. Without any, all rows are taken."""

    def split(self, groups: int, *sizes: int) -> list["Rows"]:
        """The parts of a tensor that has, in each of `groups`, so many rows of one part after another."""
        stride = sum(sizes)
        return [
            Rows(
                self.name, self.shape, [range(stop - size, stop) for stop in range(end, end + groups * stride, stride)]
            )
            for size, end in zip(sizes, accumulate(sizes), strict=True)
        ]


@dataclass(frozen=True)
class Packed:
    """Experts in MXFP4, stored as `name` with `_blocks` and `_scales`. The rows of `parts` matrices alternate there."""

    name: str
    part: int
    parts: int


@dataclass(frozen=True)
class Weight:
    """One tensor of the GGUF file, and where it comes from."""

    target: str
    source: str | Stack | Rows | Packed | Floats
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


class Part(ABC):
    """What becomes one GGUF file: a checkpoint's text model, or its vision tower."""

    name: ClassVar[str]
    """llama.cpp's name for the architecture."""
    architectures: ClassVar[tuple[str, ...]]
    """transformers' names for it."""
    ignored: ClassVar[str]
    """A pattern for the checkpoint's tensors that inference does not need."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """What transformers assumes where config.json is silent."""

    def __init__(self, checkpoint: Checkpoint, config: Mapping[str, Any]) -> None:
        self.checkpoint = checkpoint
        self.config = config

    @abstractmethod
    def weights(self) -> Iterator[Weight]: ...

    @abstractmethod
    def source_name(self, stored_name: str) -> str:
        """The one spelling that `weights` and `ignored` use, of the several that checkpoints have."""

    @staticmethod
    def biased(target: str, source: str, *shape: int) -> Iterator[Weight]:
        """A linear layer or a layer norm."""
        yield Weight(f"{target}.weight", f"{source}.weight", shape)
        yield Weight(f"{target}.bias", f"{source}.bias", shape[:1])

    def setting(self, key: str, default: Any = None) -> Any:
        value = self.config.get(key, self.defaults.get(key))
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


class Family(Part):
    has_dense_layers: ClassVar[bool] = False
    """It converts those that sentence-transformers puts after pooling."""
    embedding_type: ClassVar[str] = "F16"
    """The type of an embedding model's weights, unless another is asked for."""
    quantizations: ClassVar[tuple[str, ...]] = ()
    """transformers' names for the kinds of quantised checkpoint that it converts."""

    @classmethod
    def covers(cls, checkpoint: Checkpoint, architecture: str) -> bool:
        return architecture == cls.name or architecture in cls.architectures

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint, checkpoint.text_config)
        self.quantization = _quantization(checkpoint, self.quantizations)
        self.pooling = read_pooling(checkpoint, allow_dense=self.has_dense_layers)
        self.layers = self.count("num_hidden_layers")
        if self.layers > MOST_LAYERS:
            raise checkpoint.error(f"it has {self.layers:,} layers, and llama.cpp runs at most {MOST_LAYERS}")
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


def _quantization(checkpoint: Checkpoint, supported: Sequence[str]) -> str | None:
    method: str | None = (stated := checkpoint.config.get("quantization_config") or {}).get("quant_method")
    if checkpoint.config.get("quantization") or (stated and method not in supported):
        raise checkpoint.error("its weights are already quantised; use the original model or a GGUF file of it")
    return method
