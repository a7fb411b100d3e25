"""The peak memory of a process tree, from Linux's `/proc`."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

AVAILABLE = Path("/proc/self/smaps").exists()

_MAPPING = re.compile(r"[0-9a-f]+-[0-9a-f]+ \S+ (?P<offset>\S+) (?P<device>\S+) (?P<inode>\d+)")


@dataclass(frozen=True)
class Footprint:
    """One process, in bytes."""

    peak: int
    files: Counter[tuple[str, ...]]
    """What is resident now of each mapped part of a file, without the pages that the process has made its own."""


def peak_bytes(pid: int) -> int:
    root = psutil.Process(pid)
    footprints = []
    for process in (root, *root.children(recursive=True)):
        # A helper may end while we look.
        with suppress(FileNotFoundError, ProcessLookupError):
            folder = Path("/proc", str(process.pid))
            status, smaps = ((folder / name).read_text(errors="replace") for name in ("status", "smaps"))
            footprints.append(footprint(status, smaps))
    return combined(footprints)


def footprint(status: str, smaps: str) -> Footprint:
    peak = re.search(r"^VmHWM:\s*(\d+) kB", status, re.MULTILINE)
    files: Counter[tuple[str, ...]] = Counter()
    part = None
    for line in smaps.splitlines():
        if mapping := _MAPPING.match(line):
            part = mapping.groups() if mapping["inode"] != "0" else None
        elif part and line.startswith(("Rss:", "Anonymous:")):
            files[part] += int(line.split()[1]) * (1024 if line.startswith("Rss:") else -1024)
    return Footprint(int(peak[1]) * 1024 if peak else 0, files)


def combined(footprints: Sequence[Footprint]) -> int:
    """The sum of the peaks, with each part of a file counted once however many of the processes map it.

    Proportional sizes (`Pss`) would do that too, but they have no peak, and they shrink when a process outside the
    tree, such as the race itself, maps the same libraries.
    """
    largest: Counter[tuple[str, ...]] = Counter()
    for process in footprints:
        largest |= process.files
    return sum(process.peak - process.files.total() for process in footprints) + largest.total()
