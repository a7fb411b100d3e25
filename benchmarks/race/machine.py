"""Describes the machine that a race ran on, and how quiet it was."""

import os
import platform
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

_INSTRUCTIONS = {
    "avx2": "AVX2",
    "avx_vnni": "AVX-VNNI",
    "avx512bw": "AVX-512",
    "avx512_vnni": "AVX-512 VNNI",
    "amx_int8": "AMX",
}


def cpu_name() -> str:
    """With the instruction sets that decide int8 speed: virtual machines often hide the model."""
    with suppress(OSError):
        info = Path("/proc/cpuinfo").read_text()
        if name := re.search(r"^model name\s*: (.+)", info, re.MULTILINE):
            found = [title for flag, title in _INSTRUCTIONS.items() if re.search(rf"\b{flag}\b", info)]
            return f"{name[1]} ({', '.join(found)})" if found else name[1]
    return _ask("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()


def cores() -> int:
    """The physical cores that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(psutil.cpu_count(logical=False) or allowed, allowed)


class OtherLoad:
    """Measures the CPU that goes to anything but this process and the servers under it, a hypervisor included."""

    def __init__(self) -> None:
        self._started_at = time.monotonic()
        self._used_s = self._others_s()

    def cores(self) -> float:
        """On average since this was made."""
        return max(0.0, self._others_s() - self._used_s) / (time.monotonic() - self._started_at)

    @staticmethod
    def _others_s() -> float:
        system = psutil.cpu_times()
        seconds = system.user + system.nice + system.system + float(getattr(system, "steal", 0))
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                ours = process.cpu_times()
                seconds -= ours.user + ours.system + ours.children_user + ours.children_system
        return seconds


def _ask(*command: str) -> str:
    try:
        answer = subprocess.run(command, capture_output=True, text=True)
    except OSError:
        return ""
    return "" if answer.returncode else answer.stdout.strip()
