"""Sets what the operating system sees against what the back ends offer."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from ollama_native.backend_kinds import KINDS, Library
from ollama_native.cli.doctor.facts import Card, Gpu, Hardware, Module


class Finding(NamedTuple):
    subject: str
    reasons: tuple[str, ...]
    """Why it is not in use, each with the way out."""


class _Vendor(NamedTuple):
    backends: tuple[str, ...]
    words: tuple[str, ...]
    """One of them is in the description of each of its GPUs."""
    if_overlooked: str = "update its driver"


_VENDORS = {
    "NVIDIA": _Vendor(("cuda", "vulkan"), ("nvidia", "tesla", "quadro", "orin", "xavier")),
    "AMD": _Vendor(("hip", "vulkan"), ("amd", "radeon"), "if ROCm does not support it, install the Vulkan build"),
    "Intel": _Vendor(("vulkan",), ("intel",), "install Intel's Vulkan driver"),
    "Apple": _Vendor(("metal",), ("apple",)),
}


def selectors(backend: str) -> tuple[str, ...]:
    """The variables that can hide its GPUs: its own, and the one that NVIDIA's Container Toolkit reads."""
    return KINDS[backend].selectors + ("NVIDIA_VISIBLE_DEVICES",) * (backend == "cuda")


def findings(module: Module, hardware: Hardware) -> list[Finding]:
    """One for each GPU that models will not run on."""
    found = [
        Finding(f"{gpu.name} ({gpu.description})", (gpu.passed_over,))
        for gpu in module.gpus
        if gpu.passed_over and not _runs_under_another_name(gpu, module)
    ]
    for card in hardware.cards:
        if not any(_are_one(card, gpu, hardware) for gpu in module.gpus):
            subject = card.title + (f" at {card.bus_id}" if card.bus_id else "")
            found.append(Finding(subject, (*card.obstacles, *_reasons(card, module))))
    return found


def without_gpus(module: Module, hardware: Hardware) -> str:
    """For a machine on which neither side sees one."""
    if hardware.in_container:
        return "No GPU was found. If the host has one, start the container with --gpus all or --device /dev/dri."
    return "No GPU was found." + " Each back end above says why." * (len(module.libraries) > 1)


def _runs_under_another_name(gpu: Gpu, module: Module) -> bool:
    used = (other for other in module.gpus if not other.passed_over and other.backend != gpu.backend)
    return any((other.bus_id or other.description) == (gpu.bus_id or gpu.description) for other in used)


def _are_one(card: Card, gpu: Gpu, hardware: Hardware) -> bool:
    if any(other.bus_id and other.bus_id == gpu.bus_id.lower() for other in hardware.cards):
        return card.bus_id == gpu.bus_id.lower()
    return any(word in gpu.description.lower() for word in _VENDORS[card.vendor].words)


def _reasons(card: Card, module: Module) -> Iterator[str]:
    if module.failure:
        return  # That is reason enough, and the back ends may not have been asked.
    vendor = _VENDORS[card.vendor]
    suited = [library for library in module.libraries if library.name in vendor.backends]
    if not suited:
        builds = " or ".join(KINDS[name].title for name in vendor.backends)
        yield f"this installation has no back end for it; install one with {builds}, as docs/install.md shows"
    elif not card.obstacles or any(library.is_turned_off for library in suited):
        # Behind an obstacle, a back end can only guess why it found nothing.
        yield from (_reason(library, vendor) for library in suited if library.is_turned_off or not card.obstacles)


def _reason(library: Library, vendor: _Vendor) -> str:
    if library.problem:
        return f"{library.name}: {library.problem}"
    for name in selectors(library.name):
        if os.environ.get(name, "all") != "all":
            return f"{library.name}: {name} is {os.environ[name]!r:.40}, which leaves it out; add it, or unset that"
    return f"{library.name}: it finds other GPUs, but not this one; {vendor.if_overlooked}"
