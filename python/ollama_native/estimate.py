"""What a model will take of each device's memory, as known before it is loaded."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from ollama_native.errors import NotEnoughMemoryError
from ollama_native.printable import harmless

CPU = "CPU"
SMALLEST_WINDOW_TOKENS = 4


@dataclass(frozen=True)
class Need:
    """Bytes on one device."""

    weights: int = 0
    """With those of adapters and projectors."""
    cache: int = 0
    """Keys, values and recurrent states, saved ones included."""
    working: int = 0
    """Compute buffers, logits, the vocabulary and the process itself."""

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.working

    def __add__(self, other: "Need") -> "Need":
        return Need(self.weights + other.weights, self.cache + other.cache, self.working + other.working)


@dataclass(frozen=True)
class Window:
    """How a model reads the option `num_ctx`."""

    default_tokens: int
    trained_tokens: int = 0

    def tokens(self, num_ctx: int) -> int:
        wanted = max(SMALLEST_WINDOW_TOKENS, num_ctx or self.default_tokens)
        return min(wanted, self.trained_tokens or wanted)


@dataclass(frozen=True)
class Estimate:
    name: str
    window: Window
    num_ctx: int
    needs: Mapping[str, Need]
    """By device."""
    free: Mapping[str, int]
    """By device, when the estimate was made. The CPU's includes cached files, even those that a model has mapped."""
    swap_bytes: int = 0
    offloaded: bool = False
    """Whether every layer is on a GPU."""
    remedies: tuple[str, ...] = ()
    """What would make it smaller, besides a shorter window or a smaller model."""
    omissions: tuple[str, ...] = ()
    """The parts of the model that will not be loaded, each with the reason."""

    @property
    def vram_bytes(self) -> int:
        return sum(need.total for device, need in self.needs.items() if device != CPU)

    @property
    def size_bytes(self) -> int:
        """Equal to `vram_bytes` for an offloaded model, which is how Ollama's clients tell that it is one."""
        return self.vram_bytes if self.offloaded else sum(need.total for need in self.needs.values())

    def on(self, device: str) -> int:
        return self.needs.get(device, Need()).total

    def check(self, available: Mapping[str, int] | None = None) -> None:
        """Raise `NotEnoughMemoryError` unless it fits on each device of `available`, or else of `free`, with swap."""
        for device, free in (available or self.free).items():
            room = max(0, free) + self.swap_bytes * (device == CPU)
            if self.on(device) > room:
                raise NotEnoughMemoryError(self._shortage(device, room))

    def log_omissions(self) -> None:
        for omission in self.omissions:
            logging.getLogger(__package__).warning("%s", harmless(omission))

    def _shortage(self, device: str, room: int) -> str:
        need = self.needs[device]
        ways = ["lower num_ctx"] * (need.weights < room) + ["lower num_gpu"] * (device != CPU)
        return (
            f"{self.name} needs {_size(need.total)} of {device} memory ({_size(need.weights)} for weights, "
            f"{_size(need.cache)} for the cache at num_ctx {self.num_ctx}, {_size(need.working)} to work in) "
            f"but {_size(room)} is available; " + " or ".join([*ways, *self.remedies, "use a smaller model or type"])
        )


MakeRoom: TypeAlias = Callable[[Estimate], None]
"""Called once, before a model takes its memory. An exception from it ends the load."""


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
