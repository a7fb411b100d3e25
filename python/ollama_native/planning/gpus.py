"""Which of the devices that the back ends report are used for models, and why the others are not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ollama_native import settings

if TYPE_CHECKING:
    from ollama_native.native import core

IGPU_ENABLE = "OLLAMA_IGPU_ENABLE"
_METAL = "MTL"
# Of AMD's integrated GPUs, the ROCm builds have code for these alone (gfx1151).
_FAST_RADEON = re.compile(r"Radeon.* 80[456]0S")


@dataclass(frozen=True)
class Gpu:
    name: str
    free_bytes: int
    """Less `OLLAMA_GPU_OVERHEAD`, as is the total. It may be negative."""
    total_bytes: int
    backend: str = ""
    description: str = ""
    is_integrated: bool = False
    shares_memory: bool = False
    """Whether what it takes is lost to the CPU."""


def explain_fault(device: "core.Device") -> str:
    return f"this build has no code for it ({device.fault}); update the driver, or build for this card or Vulkan"


def passed_over(devices: Sequence["core.Device"], *, forced: bool = False) -> dict[str, str]:
    """The reason, by name, for each GPU that gets no layers. `forced` is whether `num_gpu` demands some."""
    gpus = [device for device in devices if device.is_gpu]
    reasons: dict[str, str] = {}
    for index, device in enumerate(gpus):
        if device.fault:
            reasons[device.name] = explain_fault(device)
        # Back ends are loaded in order of preference.
        elif twin := next((other for other in gpus[:index] if not other.fault and _are_one_card(device, other)), None):
            reasons[device.name] = f"it is the same card as {twin.name}"
        elif device.is_integrated and not settings.flag(IGPU_ENABLE, default=_beats_its_cpu(device)):
            reasons[device.name] = f"it is an integrated GPU; set {IGPU_ENABLE}=1 to use it"
    silent = [device.name for device in gpus if not device.total_bytes and device.name not in reasons]
    if not forced or len(silent) + len(reasons) < len(gpus):
        reasons |= dict.fromkeys(silent, "it does not report its memory, and may be full; set num_gpu to try it")
    return reasons


def usable(devices: Sequence["core.Device"], memory_bytes: int, *, forced: bool = False) -> list[Gpu]:
    """In the order that `main_gpu` counts. `memory_bytes` is all that the CPU has."""
    reasons, overhead = passed_over(devices, forced=forced), settings.gpu_overhead_bytes()
    return [
        Gpu(
            device.name,
            free_bytes=(device.free_bytes if device.total_bytes else memory_bytes) - overhead,
            total_bytes=(device.total_bytes or memory_bytes) - overhead,
            backend=device.backend,
            description=device.description,
            is_integrated=device.is_integrated,
            # One that has more than the system was given its memory by the firmware.
            shares_memory=(device.is_integrated or device.backend == _METAL) and device.total_bytes <= memory_bytes,
        )
        for device in devices
        if device.is_gpu and device.name not in reasons
    ]


def _are_one_card(first: "core.Device", second: "core.Device") -> bool:
    if first.backend == second.backend:
        return False
    return first.bus_id == second.bus_id if first.bus_id and second.bus_id else first.description == second.description


def _beats_its_cpu(device: "core.Device") -> bool:
    return device.backend == "CUDA" or (device.backend == "ROCm" and bool(_FAST_RADEON.search(device.description)))
