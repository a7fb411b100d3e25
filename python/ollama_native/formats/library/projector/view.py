"""What the views of all families share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar

from ollama_native.errors import ModelFileError
from ollama_native.formats import gguf_writer
from ollama_native.formats.gguf_file import Header, TensorInfo
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.library.projector.tensors import F32, Tensor
from ollama_native.formats.stream import Stream

Written: TypeAlias = tuple[TensorInfo, Iterable[bytes]]
Tensors: TypeAlias = Iterator[Written]
_Fixed = TypeVar("_Fixed", int, str)

CHANNELS = 3
_LARGEST = 2.0**127
"""Safely within F32."""


class View(ABC):
    """A blob seen as a projector. Each tensor is asked for with its shape, since llama.cpp aborts on a wrong one.

    Ollama's converter writes 0 or an empty list for what a checkpoint does not say, so these count as missing.
    """

    projector_type: ClassVar[str]
    up: ClassVar[str]
    """The blob's name for a block's first feed-forward matrix."""
    activation: ClassVar[str] = "gelu"
    epsilon: ClassVar[float] = 1e-6
    mean: ClassVar[list[float]] = [0.5] * CHANNELS
    std: ClassVar[list[float]] = [0.5] * CHANNELS
    biased: ClassVar[bool] = True
    """Whether the matrices have biases."""
    rms_norms: ClassVar[bool] = False

    def __init__(self, parts: Sequence[Header]) -> None:
        self.header = parts[0]
        self.stored = {info.name: Tensor.of(part, info) for part in parts for info in part.tensors}
        self.blocks = self.count("vision.block_count")
        self.width = self.count("vision.embedding_length")
        self.heads = self.count("vision.attention.head_count")
        self.patch = self.count("vision.patch_size")
        self.text_width = self.count("embedding_length")
        self.hidden = self.tensor(f"v.blk.0.{self.up}.weight", self.width, None).shape[1]
        if self.width % self.heads:
            raise ModelFileError(f"its width, {self.width}, cannot be shared among {self.heads} heads")

    @abstractmethod
    def keys(self) -> dict[str, Value]:
        """The family's own keys, without `clip.vision.`."""

    @abstractmethod
    def outer(self) -> Tensors:
        """The tensors before and after the blocks."""

    @abstractmethod
    def block(self, at: str) -> Tensors:
        """The tensors whose names start with `at`."""

    def stream(self) -> Stream:
        vision: dict[str, Value] = {
            "block_count": self.blocks,
            "embedding_length": self.width,
            "feed_forward_length": self.hidden,
            "projection_dim": self.text_width,
            "patch_size": self.patch,
            "attention.head_count": self.heads,
            "attention.layer_norm_epsilon": self.number("vision.attention.layer_norm_epsilon", self.epsilon),
            "image_mean": self._by_channel("vision.image_mean", self.mean, above=-_LARGEST),
            "image_std": self._by_channel("vision.image_std", self.std, above=0),
        }
        metadata: dict[str, Value] = {
            "general.architecture": "clip",
            "general.type": "mmproj",
            "clip.has_vision_encoder": True,
            "clip.projector_type": self.projector_type,
            f"clip.use_{self.activation}": True,
            **{f"clip.vision.{key}": value for key, value in (vision | self.keys()).items()},
        }
        tensors = [*self.outer(), *(each for index in range(self.blocks) for each in self.block(f"v.blk.{index}."))]
        return gguf_writer.write({key: gguf_writer.encode(value) for key, value in metadata.items()}, tensors)

    def stated(self, key: str, default: Any = None) -> Any:
        if (value := self.header.metadata.get(f"{self.header.architecture}.{key}") or default) is None:
            raise ModelFileError(f"the key {self.header.architecture}.{key} is missing")
        return value

    def wrong(self, key: str, wanted: str) -> ModelFileError:
        return ModelFileError(f"the key {self.header.architecture}.{key} is {self.stated(key, 0)!r:.60}, not {wanted}")

    def count(self, key: str, default: int | None = None) -> int:
        value = self.stated(key, default)
        if type(value) is not int or not 0 < value < 2**31:
            raise self.wrong(key, "a positive whole number")
        return value

    def number(self, key: str, default: float) -> float:
        value = self.stated(key, default)
        if not isinstance(value, int | float) or not 0 < value < _LARGEST:
            raise self.wrong(key, "a positive number")
        return float(value)

    def fixed(self, key: str, value: _Fixed) -> _Fixed:
        """For what llama.cpp does not read from the file."""
        if self.stated(key, value) != value:
            raise self.wrong(key, f"{value}, the only value that is supported")
        return value

    def check_rope(self, base: int = 10_000) -> None:
        """Pairs of a head's values are rotated, half of them by row and half by column."""
        self.fixed("vision.rope.freq_base", base)
        if self.width // self.heads % 4:
            raise self.wrong("vision.attention.head_count", "one that makes a head's width a multiple of 4")

    def tensor(self, name: str, *shape: int | None) -> Tensor:
        if name not in self.stored:
            raise ModelFileError(f"tensor {name} is missing")
        return self.stored[name].checked(shape)

    def copy(self, source: str, target: str, *shape: int | None) -> Written:
        tensor = self.tensor(source, *shape)
        return TensorInfo(target, tensor.shape, tensor.type), tensor.data(tensor.type)

    def floats(self, source: str, target: str, *shape: int | None) -> Written:
        """In F32, which ggml needs of whatever is not multiplied as a matrix."""
        tensor = self.tensor(source, *shape)
        return TensorInfo(target, tensor.shape, F32), tensor.data(F32)

    def patches(self, source: str, target: str = "v.patch_embd.weight") -> Written:
        return self.floats(source, target, self.patch, self.patch, CHANNELS, self.width)

    def linear(self, source: str, target: str, inputs: int, outputs: int, biased: bool | None = None) -> Tensors:
        yield self.copy(f"{source}.weight", f"{target}.weight", inputs, outputs)
        if self.biased if biased is None else biased:
            yield self.floats(f"{source}.bias", f"{target}.bias", outputs)

    def norm(self, source: str, target: str, width: int | None = None) -> Tensors:
        for part in ("weight",) if self.rms_norms else ("weight", "bias"):
            yield self.floats(f"{source}.{part}", f"{target}.{part}", width or self.width)

    def attention(self, at: str, output: str) -> Tensors:
        for name in ("attn_q", "attn_k", "attn_v"):
            yield from self.linear(at + name, at + name, self.width, self.width)
        yield from self.linear(at + output, at + "attn_out", self.width, self.width)

    def feed_forward(self, at: str, down: str, gate: str = "", guessed: bool = False) -> Tensors:
        """For the types that once had up and down mixed up, llama.cpp goes by shape, and so swaps square matrices."""
        names = ["ffn_down", "ffn_up"] if guessed and self.hidden == self.width else ["ffn_up", "ffn_down"]
        yield from self.linear(at + self.up, at + names[0], self.width, self.hidden)
        yield from self.linear(at + down, at + names[1], self.hidden, self.width)
        if gate:
            yield from self.linear(at + gate, at + "ffn_gate", self.width, self.hidden)

    def _by_channel(self, key: str, default: list[float], above: float) -> list[float]:
        values = self.stated(key, default)
        is_list = isinstance(values, list) and len(values) == CHANNELS
        if not is_list or not all(isinstance(value, int | float) and above < value < _LARGEST for value in values):
            raise self.wrong(key, "three numbers" if above else "three positive numbers")
        return [float(value) for value in values]
