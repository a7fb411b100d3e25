"""What `doctor` learns, as plain data."""

from dataclasses import dataclass

from ollama_native.backend_kinds import Library


@dataclass(frozen=True)
class Gpu:
    """A device that a back end offers."""

    name: str
    description: str
    backend: str
    bus_id: str = ""
    is_integrated: bool = False
    free_bytes: int = 0
    total_bytes: int = 0
    passed_over: str = ""
    """Why models are not put on it, with the way out."""


@dataclass(frozen=True)
class Module:
    """What the compiled module says, or why it says nothing."""

    libraries: tuple[Library, ...] = ()
    """The CPU's comes first. There are none if the module does not load."""
    gpus: tuple[Gpu, ...] = ()
    build: str = ""
    kernels: str = ""
    kernel_sets: tuple[str, ...] = ()
    failure: str = ""
    """Why no model can run as things are."""


@dataclass(frozen=True)
class Card:
    """A GPU that the operating system knows of."""

    vendor: str
    title: str
    bus_id: str = ""
    obstacles: tuple[str, ...] = ()
    """What would keep any program from using it, each with the way out."""


@dataclass(frozen=True)
class Hardware:
    cards: tuple[Card, ...] = ()
    in_container: bool = False
