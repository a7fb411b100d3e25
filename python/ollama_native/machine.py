"""The cores, memory and files that this process may really use, inside a container too."""

import math
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from ollama_native.platforms import performance_cores


def cores(root: Path = Path("/")) -> int:
    """Physical cores within the affinity mask and the CPU quota. Compute threads spin, so one more only slows them."""
    if hasattr(os, "sched_getaffinity"):
        topology = root / "sys/devices/system/cpu"
        allowed = os.sched_getaffinity(0)
        count = len({text_of(topology / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in allowed})
    else:
        count = performance_cores() or psutil.cpu_count(logical=False) or os.cpu_count() or 1
    for group in _control_groups(root, "cpu"):
        old = f"{text_of(group / 'cpu.cfs_quota_us')} {text_of(group / 'cpu.cfs_period_us')}"
        quota, _, period = (text_of(group / "cpu.max") or old).partition(" ")
        if quota.isdigit() and period.isdigit():
            count = min(count, math.floor(int(quota) / int(period)))
    return max(1, count)


def available_memory(root: Path = Path("/")) -> int:
    """Bytes that can be taken without anything being swapped out or killed."""
    return max(0, min([psutil.virtual_memory().available, *_left_in_groups(root)]))


def total_memory() -> int:
    """Of the whole machine."""
    return int(psutil.virtual_memory().total)


def spare_swap(root: Path = Path("/")) -> int:
    """Bytes beyond `available_memory` that can be taken without anything being killed."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # psutil warns of counters that some sandboxes lack, and that we do not read.
        swap = psutil.swap_memory().free
    unused = psutil.virtual_memory().available
    return max(0, min([swap, *(left - unused for left in _left_in_groups(root))]))


def private_memory(pid: int | None = None) -> int:
    """What a process, or this one, has taken out of `available_memory`. Nothing, once it has ended."""
    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    # Linux counts the pages of a mapped file as available even while they are in use.
    return int(memory.rss - getattr(memory, "shared", 0))


def progress_mark(pid: int) -> tuple[int, int] | None:
    """Something that keeps changing while a process reads or computes, and not while it only waits."""
    try:
        process = psutil.Process(pid)
        return process.memory_info().rss // 2**20, int(sum(process.cpu_times()[:2]))
    except psutil.Error:
        return None


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    # Linux's `ru_maxrss` starts from that of the parent process.
    if peak := re.search(r"^VmHWM:\s*(\d+) kB", text_of(Path("/proc/self/status")), re.MULTILINE):
        return int(peak[1]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _left_in_groups(root: Path) -> Iterator[int]:
    for group in _control_groups(root, "memory"):
        limit = text_of(group / "memory.max") or text_of(group / "memory.limit_in_bytes")
        if limit.isdigit():
            # The group's usage includes cached files, which give way. Those of a memory file system do not.
            stat = dict(line.split() for line in text_of(group / "memory.stat").splitlines())
            held = ("anon", "shmem") if "anon" in stat else ("total_rss", "total_shmem")
            yield int(limit) - sum(int(stat.get(name, 0)) for name in held)


def allow_many_files() -> None:
    """Each client takes a descriptor, and a shell's usual limit of 256 or 1,024 is less than a busy server needs."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (hard, 10240):  # macOS refuses more than the second.
            if 0 <= soft < wanted:
                with suppress(ValueError, OSError):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                    return


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's control group and its ancestors, of either version. A limit on any of them binds."""
    for line in text_of(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / group for group in (own, *own.parents))


def text_of(path: Path) -> str:
    """Of a file in which the system describes itself. Empty if this system has none."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
