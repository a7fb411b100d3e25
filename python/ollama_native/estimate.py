"""What a model will take of each device's memory, as known before it is loaded."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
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
    """Whether all of it is on GPUs."""
    remedies: tuple[str, ...] = ()
    """What would make it smaller, besides a shorter window or a smaller model."""
    omissions: tuple[str, ...] = ()
    """What will not be loaded, or not onto a GPU, each with the reason."""
    capacity: Mapping[str, int] = field(default_factory=dict)
    """By GPU, the most that could be free."""
    shared: tuple[str, ...] = ()
    """The GPUs whose memory is the CPU's."""
    is_cramped: bool = False
    """Whether more memory on the GPUs would be put to use."""
    silent: tuple[str, ...] = ()
    """The GPUs that it would use if they told their memory. A full one cannot."""

    @property
    def vram_bytes(self) -> int:
        return sum(need.total for device, need in self.needs.items() if device != CPU)

    @property
    def size_bytes(self) -> int:
        """Equal to `vram_bytes` for an offloaded model, which is how Ollama's clients tell that it is one."""
        return self.vram_bytes if self.offloaded else sum(need.total for need in self.needs.values())

    def on(self, device: str) -> int:
        return self._need(device).total

    def check(self, available: Mapping[str, int] | None = None) -> None:
        """Raise `NotEnoughMemoryError` unless it fits on each device of `available`, or else of `free`, with swap."""
        for device, free in (available or self.free).items():
            room = max(0, free) + self.swap_bytes * (device == CPU)
            if self.on(device) > room:
                raise NotEnoughMemoryError(self._shortage(device, room))

    def log_omissions(self) -> None:
        for omission in self.omissions:
            logging.getLogger(__package__).warning("%s", harmless(omission))

    def _need(self, device: str) -> Need:
        devices = (device, *self.shared) if device == CPU else (device,)
        return sum((self.needs.get(each, Need()) for each in devices), Need())

    def _shortage(self, device: str, room: int) -> str:
        need = self._need(device)
        ways = ["lower num_ctx"] * (need.weights < room) + ["lower num_gpu"] * (device != CPU)
        return (
            f"{self.name} needs {_size(need.total)} of {device} memory ({_size(need.weights)} for weights, "
            f"{_size(need.cache)} for the cache at num_ctx {self.num_ctx}, {_size(need.working)} to work in) "
            f"but {_size(room)} is available; " + " or ".join([*ways, *self.remedies, "use a smaller model or type"])
        )


Claims: TypeAlias = Sequence[Mapping[str, int]]
"""What each other model holds of each GPU, in the order in which they would give way."""

MakeRoom: TypeAlias = Callable[[Estimate], Claims | None]
"""Called before a model takes its memory, and again if that fails. An exception from it ends the load.

`None` is leave to go on. Otherwise the load must make a new estimate, which may count on the memory of those claims.
"""


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
