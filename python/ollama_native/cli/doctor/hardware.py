"""Finds the machine's GPUs without a back end, and what keeps programs from using them."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ollama_native.cli.doctor.facts import Card, Hardware
from ollama_native.machine import text_of

# Other makers of display controllers, such as a server's remote console or a hypervisor, offer nothing to compute on.
_VENDORS = {"10de": "NVIDIA", "1002": "AMD", "8086": "Intel"}
_DISPLAY_CLASS = "0x03"
_ACCELERATOR_CLASS = "0x12"
"""AMD's Instinct cards are of this class. So are Intel's neural processors, which are no GPUs."""
_TIMEOUT_S = 20
_WINDOWS_QUERY = (
    "Get-CimInstance Win32_VideoController | "
    "ForEach-Object { $_.PNPDeviceID, $_.ConfigManagerErrorCode, $_.Name -join '|' }"
)


def find(root: Path = Path("/"), system: str = sys.platform) -> Hardware:
    if system == "darwin":
        return Hardware(tuple(_on_a_mac()))
    if system == "win32":
        return Hardware(tuple(_on_windows()))
    in_container = _is_container(root)
    cards = list(_on_the_bus(root, in_container))
    if (root / "etc/nv_tegra_release").exists():
        return Hardware((*cards, Card("NVIDIA", "NVIDIA Jetson")), in_container)
    return Hardware(tuple(_with_nvidias_word(cards)), in_container)


def cpu_name(root: Path = Path("/")) -> str:
    if named := re.search(r"^model name\s*: (.+)", text_of(root / "proc/cpuinfo"), re.MULTILINE):
        return named[1]
    named_by_mac = _run("sysctl", "-n", "machdep.cpu.brand_string")[1] if sys.platform == "darwin" else ""
    return named_by_mac or platform.processor() or platform.machine()


def cpu_features(root: Path = Path("/")) -> list[str]:
    """Those that decide the speed of a model. Only Linux tells."""
    listed = re.search(r"^(?:flags|Features)\s*: (.+)", text_of(root / "proc/cpuinfo"), re.MULTILINE)
    wanted = "avx avx2 fma f16c avx_vnni avx512f avx512bw avx512_vnni avx512_bf16 amx_int8 asimd asimddp i8mm sve sme"
    return [name for name in wanted.split() if listed and name in listed[1].split()]


def _is_container(root: Path) -> bool:
    marked = any((root / name).exists() for name in (".dockerenv", "run/.containerenv"))
    return marked or "KUBERNETES_SERVICE_HOST" in os.environ


def _on_the_bus(root: Path, in_container: bool) -> Iterator[Card]:
    """A container sees the bus of its host, whichever devices it was given."""
    for folder in sorted((root / "sys/bus/pci/devices").glob("*")):
        maker, product = (text_of(folder / name).removeprefix("0x") for name in ("vendor", "device"))
        vendor, kind = _VENDORS.get(maker), text_of(folder / "class")[:4]
        if vendor and (kind == _DISPLAY_CLASS or (kind, vendor) == (_ACCELERATOR_CLASS, "AMD")):
            driver = (folder / "driver").resolve().name if (folder / "driver").exists() else ""
            blocked = _wrong_driver(vendor, driver)
            obstacles = (blocked,) if blocked else tuple(_closed_files(root, folder, vendor, in_container))
            yield Card(vendor, f"{vendor} GPU {maker}:{product}", folder.name, obstacles)


def _wrong_driver(vendor: str, driver: str) -> str:
    if not driver:
        package = "NVIDIA's driver" if vendor == "NVIDIA" else "a newer kernel and its firmware"
        return f"no kernel driver has taken it; install {package} and restart"
    return {
        "nouveau": "its driver is nouveau, which has no CUDA; install NVIDIA's driver and restart",
        "radeon": "its driver is radeon, which has neither ROCm nor Vulkan; switch to amdgpu if it supports this GPU",
        "vfio-pci": "vfio-pci keeps it for a virtual machine; run ollama-native there, or unbind it",
    }.get(driver, "")


def _closed_files(root: Path, card: Path, vendor: str, in_container: bool) -> Iterator[str]:
    render = [f"/dev/dri/{node.name}" for node in card.glob("drm/renderD*")]
    files, flags = {
        "NVIDIA": (["/dev/nvidiactl"], "--gpus all, which needs NVIDIA's Container Toolkit on the host"),
        "AMD": (["/dev/kfd", *render], "--device /dev/kfd --device /dev/dri"),
        "Intel": (render, "--device /dev/dri"),
    }[vendor]
    absent = [name for name in files if not (root / name[1:]).exists()]
    if absent and in_container:
        yield f"this container lacks {' and '.join(absent)}; start it with {flags}"
    for name in files:
        if name not in absent and not os.access(path := root / name[1:], os.R_OK | os.W_OK):
            yield f"this user may not open {name}; {_joining(path, in_container)}"


def _joining(file: Path, in_container: bool) -> str:
    group = str(file.stat().st_gid)
    if in_container:
        return f"start the container with --group-add {group}"
    if sys.platform != "win32":
        with suppress(KeyError):
            group = file.group()
    return f"run `sudo usermod -aG {group} $USER` and log in again"


def _with_nvidias_word(cards: list[Card]) -> list[Card]:
    """nvidia-smi knows the names, a driver that is half updated, and the GPUs that WSL keeps off the bus."""
    status, said = _run("nvidia-smi", "--query-gpu=pci.bus_id,name,driver_version", "--format=csv,noheader")
    if status:
        complaint = said.partition("\n")[0].rstrip(".")
        failing = (f"nvidia-smi fails too ({complaint:.200}); restart the machine, or install NVIDIA's driver again",)
        return [
            replace(card, obstacles=card.obstacles or failing) if card.vendor == "NVIDIA" else card for card in cards
        ]
    found = {card.bus_id: card for card in cards}
    for bus_id, name, driver in re.findall(r"^\w*?(\w{4}:\w\w:\w\w\.\w), (.+), (.+)$", said, re.MULTILINE):
        found[bus_id.lower()] = Card("NVIDIA", f"{name}, driver {driver}", bus_id.lower())
    return list(found.values())


def _on_a_mac() -> Iterator[Card]:
    # Under Rosetta, `platform` takes the machine for an Intel one.
    if _run("sysctl", "-n", "hw.optional.arm64") == (0, "1"):
        emulated = "this Python is built for Intel and runs under Rosetta; install one for arm64, then ollama-native"
        yield Card("Apple", "Apple silicon's GPU", obstacles=() if platform.machine() == "arm64" else (emulated,))


def _on_windows() -> Iterator[Card]:
    _, said = _run("powershell", "-NoProfile", "-NonInteractive", "-Command", _WINDOWS_QUERY)
    for maker, code, name in re.findall(r"^PCI\\VEN_(\w{4}).*\|(\d*)\|(.+)$", said, re.MULTILINE):
        if vendor := _VENDORS.get(maker.lower()):
            stopped = f"Device Manager shows code {code} for it; enable it, or install {vendor}'s driver"
            yield Card(vendor, name.strip(), obstacles=(stopped,) if code.strip("0") else ())


def _run(*command: str) -> tuple[int, str]:
    """The status and the output. A program that is not installed has nothing to say."""
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=_TIMEOUT_S)
    except OSError:
        return 0, ""
    except subprocess.TimeoutExpired:
        return 1, f"no answer in {_TIMEOUT_S} s"
    return done.returncode, (done.stdout or done.stderr).strip()
