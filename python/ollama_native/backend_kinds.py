"""The GPU back ends that there are, and what can become of a library. `doctor` reads this without native code."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

_WINDOWS = sys.platform == "win32"


@dataclass(frozen=True)
class Kind:
    title: str
    driver: str
    """What to install so that it finds a device."""
    driver_library: str = ""
    roots: tuple[str, ...] = ()
    """Where its vendor's libraries may be, besides the system's folders."""
    selectors: tuple[str, ...] = ()
    """The variables that can hide its devices."""


# In order of preference, for a device that several of them drive.
KINDS = {
    "cuda": Kind(
        "CUDA",
        "NVIDIA's driver",
        "nvcuda.dll" if _WINDOWS else "libcuda.so.1",
        ("$CUDA_PATH", "/usr/local/cuda"),
        ("CUDA_VISIBLE_DEVICES",),
    ),
    "hip": Kind(
        "ROCm",
        "AMD's driver and ROCm",
        roots=("$ROCM_PATH", "$HIP_PATH", "/opt/rocm"),
        selectors=("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    ),
    "metal": Kind("Metal", "a newer macOS"),
    "vulkan": Kind(
        "Vulkan",
        "the GPU's Vulkan driver",
        "vulkan-1.dll" if _WINDOWS else "libvulkan.so.1" if sys.platform == "linux" else "",
        selectors=("GGML_VK_VISIBLE_DEVICES",),
    ),
}


@dataclass(frozen=True)
class Library:
    """A back end of this installation, and what became of it."""

    name: str
    features: Mapping[str, str] = field(default_factory=dict)
    devices: int = 0
    problem: str = ""
    """Why it gives no device, with the way out."""
    is_turned_off: bool = False
    """Whether that is the user's own choice."""
